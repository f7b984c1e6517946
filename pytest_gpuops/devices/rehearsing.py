"""Keeps count of the GPU launches that were rehearsed on the emulator, and notes why the others were not."""

from collections.abc import Iterator
from contextlib import contextmanager

from .. import run_notes
from ..errors import Abandoned, CheckFailure, CompileError, Unsupported


@contextmanager
def rehearsing(name: str, *, may_hang: bool = True, abandons: bool = False) -> Iterator[None]:
    """A fault in the block goes on to the caller. If the emulator cannot tell, the block just ends.

    With `may_hang`, a hang is left for the GPU to confirm. With `abandons`, an example that cannot be rehearsed must
    not run at all.
    """
    __tracebackhide__ = True
    try:
        yield
    except (CheckFailure, Unsupported, CompileError) as error:
        if isinstance(error, CheckFailure) and not (may_hang and error.kind == "hang"):
            run_notes.count("launches rehearsed")
            raise
        reason = "it did not finish there, so the GPU decided" if isinstance(error, CheckFailure) else str(error)
        if abandons:
            raise Abandoned(reason) from None
        run_notes.count("launches not rehearsed")
        run_notes.note(f"{name} was not rehearsed on the emulator: {reason.splitlines()[0]}")
    else:
        run_notes.count("launches rehearsed")
