"""Shows a check the kernels that it launches, and what they compare."""

import dataclasses
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

from . import jit, launch_hooks
from .allocation import space
from .comparisons import Comparisons
from .kernel import LoadedKernel

_comparisons: WeakKeyDictionary[LoadedKernel, Comparisons] = WeakKeyDictionary()


class Observed(NamedTuple):
    """A kernel's first launch in some stretch of time."""

    parameters: bytes
    # The offsets in `parameters` at which there is a pointer to an array.
    pointers: frozenset[int]


@contextmanager
def observed_launches() -> Iterator[dict[LoadedKernel, Observed]]:
    found: dict[LoadedKernel, Observed] = {}

    def observe(kernel: LoadedKernel, parameters: bytes) -> None:
        if kernel not in found:
            words = enumerate(struct.unpack_from(f"{len(parameters) // 8}Q", parameters))
            pointers = [8 * place for place, word in words if word >> 32 and space.owner(word)]
            found[kernel] = Observed(parameters, frozenset(pointers))

    launch_hooks.observers.append(observe)
    try:
        yield found
    finally:
        launch_hooks.observers.remove(observe)


def comparisons_of(kernel: LoadedKernel) -> Comparisons:
    def build() -> bytes:
        from .analysis.comparisons import find_comparisons  # A warm cache need not import the analyses.
        from .translation.inlining import with_calls_inlined

        return json.dumps(dataclasses.asdict(find_comparisons(with_calls_inlined(kernel.linkage)))).encode()

    if kernel not in _comparisons:
        stored = jit.cached_for_host([kernel.ptx, kernel.linkage.kernel.name, "comparisons"], build)
        _comparisons[kernel] = Comparisons(**json.loads(stored))
    return _comparisons[kernel]
