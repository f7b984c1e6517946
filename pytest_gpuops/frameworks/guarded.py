"""Runs a job during a check. A framework's memory has no poison and no guard bands, so the job gets ours instead."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..devices import DeviceArray, poison
from ..devices.backend import ALIGNMENT
from ..devices.emulated import aligned_bytes
from ..errors import CheckFailure

if TYPE_CHECKING:
    from .plan import Job

_GUARD_BYTES = 4096


def run(job: "Job", arrays: Sequence[Any], stream: int | None) -> None:
    __tracebackhide__ = True
    stage = job.stage
    outer = job.runner.enter(stream)
    try:
        copy = _DeviceCopy if isinstance(arrays[0], DeviceArray) else _HostCopy
        copies = [copy(array, filled=name in stage.reads) for name, array in zip(job.names, arrays, strict=True)]
        job.run([each.array for each in copies], stream)
        for name, each in zip(job.names, copies, strict=True):
            _inspect(job, name, each)
            if name in stage.writes:
                each.copy_back()
    finally:
        job.runner.leave(outer)


def _inspect(job: "Job", name: str, copy: "_DeviceCopy | _HostCopy") -> None:
    __tracebackhide__ = True
    stage, schema = job.stage, job.stage.definition.schema
    culprit = f"The {'CPU ' if isinstance(copy, _HostCopy) else ''}{stage.directions[-1]} of {schema.name}"
    if isinstance(copy, _HostCopy) and not copy.guards_intact():
        raise CheckFailure("out-of-bounds", f"{culprit} wrote outside {name}, of shape {copy.array.shape}.")
    if name in stage.reads and np.asarray(copy.array).tobytes() != np.asarray(copy.original).tobytes():
        raise CheckFailure("input-modified", f"{culprit} changed {name}, which it may only read.")
    if name in stage.writes and name not in schema.saved and (unwritten := copy.unwritten()) is not None:
        first = tuple(map(int, np.argwhere(unwritten)[0]))
        raise CheckFailure(
            "uninitialised",
            f"{culprit} left {unwritten.sum()} of the {unwritten.size} elements of {name} unwritten, "
            f"or computed them from uninitialised memory. The first is at {first}.",
        )


class _DeviceCopy:
    def __init__(self, original: DeviceArray, *, filled: bool) -> None:
        self.original = original
        device = original.device
        self.array = device.array(original.numpy()) if filled else device.empty(original.shape, original.dtype)

    def unwritten(self) -> NDArray[np.bool_] | None:
        return self.array.unwritten() if self.array.unwritten_is_certain else None

    def copy_back(self) -> None:
        self.original.memory.write(self.array.memory.read(0, self.array.nbytes))


class _HostCopy:
    def __init__(self, original: NDArray[Any], *, filled: bool) -> None:
        self.original = original
        word = poison.pattern(original.dtype)
        # Guards differ from the poison and from each other, or one array's overrun could copy another's guard.
        self._guard = word ^ word.dtype.type(1 + filled)
        padded = aligned_bytes(original.nbytes + 2 * _GUARD_BYTES, original.ctypes.data % ALIGNMENT)
        self._guards = [part.view(word.dtype) for part in (padded[:_GUARD_BYTES], padded[-_GUARD_BYTES:])]
        self._bytes = padded[_GUARD_BYTES:-_GUARD_BYTES]
        padded.view(word.dtype).fill(self._guard)
        self._bytes.view(word.dtype).fill(word)
        self.array = self._bytes.view(original.dtype).reshape(original.shape)
        if filled:
            self.array[...] = original

    def guards_intact(self) -> bool:
        return all((words == self._guard).all() for words in self._guards)

    def unwritten(self) -> NDArray[np.bool_] | None:
        if not poison.is_unmistakable(self.array.dtype):
            return None
        mask = poison.intact(self._bytes, self.array.dtype)
        return mask.reshape(self.array.shape) if mask.any() else None

    def copy_back(self) -> None:
        self.original[...] = self.array
