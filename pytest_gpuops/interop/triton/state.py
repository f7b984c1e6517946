"""What the parts of this package share: the target, and the session that is open."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...devices import Device
from ...settings import settings

# The newest target for which Triton makes no asynchronous code, whose emulation is slower. It has every dtype.
DEFAULT_CAPABILITY = 89


def target_capability() -> int:
    """Triton's target on the emulator, such as 80: the newest of `gpuops_archs` up to sm_90, as for CUDA sources."""
    wanted = sorted(int(re.sub(r"\D", "", arch)) for arch in settings.archs)
    return max((each for each in wanted if each <= 90), default=wanted[0] if wanted else DEFAULT_CAPABILITY)


@dataclass
class Session:
    """One call of the op under a check, or the whole run on PyTorch's emulated `cuda` device."""

    device: Device
    in_check: bool
    launches: int = 0
    # If an input's rows lie 2**31 elements apart in all, their number.
    far_rows: int = 0
    # And which of the call's tensors that is, counted from 1.
    far_input: int = 0
    # Where the garbage came from that kernels have stored in tensors.
    garbage_origins: list[str] = field(default_factory=list)


# The innermost comes last. Not a context variable, since autograd runs a backward pass on a thread of its own.
open_sessions: list[Session] = []


Change = tuple[Any, str, object]
"""An object or a dict, one of its attributes or keys, and the new value."""
_ABSENT = object()


class Replaced:
    """Makes the changes for a `with` block. Each call of an op enters several, so this does little else."""

    def __init__(self, changes: Sequence[Change]) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        self._before = [
            (owner, name, (owner if type(owner) is dict else vars(owner)).get(name, _ABSENT))
            for owner, name, _ in self._changes
        ]
        _apply(self._changes)

    def __exit__(self, *_: object) -> None:
        _apply(self._before)


def _apply(changes: Sequence[Change]) -> None:
    for owner, name, value in changes:
        if type(owner) is not dict:
            delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
        elif value is _ABSENT:
            owner.pop(name, None)
        else:
            owner[name] = value
