"""Memory on a GPU: pooled for speed, or poisoned and fenced by guard bands for a check."""

import itertools
import weakref
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from ...errors import CheckFailure
from ...host_bytes import Bytes
from .. import guards
from .context import Context, stream_object
from .settings import settings

GUARD_BYTES = 4096
_guard_numbers = itertools.count()


class GpuMemory:
    __slots__ = ("__weakref__", "address", "context", "exported", "guard", "nbytes", "owner", "shadow")

    def __init__(self, context: Context, address: int, nbytes: int, owner: object) -> None:
        self.context = context
        self.address = address
        self.nbytes = nbytes
        self.owner = owner
        self.exported = False
        self.guard: np.unsignedinteger[Any] | None = None
        self.shadow: Any = None
        """The emulator's `Allocation` that stands for this memory, as long as every write to it is rehearsed."""

    def read(self, start: int, stop: int) -> Bytes:
        __tracebackhide__ = True
        self.context.wait()
        data = np.empty(stop - start, np.uint8)
        if data.size:
            self._copy(driver.cuMemcpyDtoHAsync, data.ctypes.data, self.address + start, data.size)
        return data

    def write(self, data: Bytes) -> None:
        __tracebackhide__ = True
        self.context.wait()  # Otherwise the copy would wait, with no time limit.
        if data.size:
            self._copy(driver.cuMemcpyHtoDAsync, self.address, data.ctypes.data, data.size)
        if self.shadow is not None:
            self.shadow.mark_initialised()

    def clear(self) -> None:
        self.fill(0, self.nbytes, np.uint8(0))
        if self.shadow is not None:
            self.shadow.mark_initialised()

    def export(self) -> int:
        self.exported = True
        self.shadow = None
        return self.address

    def fill(self, start: int, stop: int, word: np.unsignedinteger[Any]) -> None:
        # Every 8-byte pattern of ours is a 4-byte one twice.
        size = min(word.itemsize, 4)
        memset = {1: driver.cuMemsetD8Async, 2: driver.cuMemsetD16Async, 4: driver.cuMemsetD32Async}[size]
        if stop > start:
            stream = stream_object(self.context.stream)
            self.context.call(memset, self.address + start, int(word) % 2**32, (stop - start) // size, stream)

    def check_guards(self, culprit: str, name: str) -> None:
        __tracebackhide__ = True
        if self.guard is None:
            return
        if overrun := guards.overrun(self.read, self.nbytes, GUARD_BYTES, self.guard, name):
            advice = "For the source line, run without --gpu, or with --gpuops-sanitize."
            raise CheckFailure("out-of-bounds", f"{culprit} {overrun}. {advice}")

    def _copy(self, memcpy: Any, destination: int, source: int, nbytes: int) -> None:
        stream = stream_object(self.context.stream)
        self.context.call(memcpy, destination, source, nbytes, stream)
        self.context.call(driver.cuStreamSynchronize, stream)


class _ExactAllocation:
    def __init__(self, context: Context, nbytes: int) -> None:
        self.ptr = int(context.call(driver.cuMemAlloc, max(nbytes, 1)))
        weakref.finalize(self, _free, context, self.ptr).atexit = False


def _free(context: Context, pointer: int) -> None:
    if not context.lost:
        with context.current():
            driver.cuMemFree(pointer)


def allocate(context: Context, nbytes: int, skew: int, margin: int = 0) -> GpuMemory:
    if settings.exact_allocations:
        block: Any = _ExactAllocation(context, skew + nbytes + 2 * margin)
    else:
        with context.current():
            block = cupy.cuda.alloc(skew + nbytes + 2 * margin)
    return GpuMemory(context, block.ptr + margin + skew, nbytes, block)


def allocate_guarded(context: Context, nbytes: int, dtype: np.dtype[Any], skew: int) -> GpuMemory:
    if settings.exact_allocations:
        return allocate(context, nbytes, skew)
    memory = allocate(context, nbytes, skew, GUARD_BYTES)
    memory.guard = guards.guard_word(dtype, next(_guard_numbers))
    memory.fill(-GUARD_BYTES, 0, memory.guard)
    memory.fill(nbytes, nbytes + GUARD_BYTES, memory.guard)
    return memory
