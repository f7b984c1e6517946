"""A device's arrays while an op is probed at a huge size: the large ones are hollow. See emulator/probing/."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import emulator
from ..emulator.probing import Probe, ProbeStopped
from ..host_bytes import Bytes, address_of, aligned_bytes
from .array import BaseDevice, DeviceArray
from .emulated_memory import EmulatedMemory

HOLLOW_FROM_BYTES = 2**18
# An array that is larger than this fits no GPU with its companions, so a fault at such sizes harms nobody.
MAX_ELEMENTS = 2**33 + 2**29
_MAX_HOST_COPY = 2**27


class TooLarge(ProbeStopped):
    def __init__(self, elements: int) -> None:
        super().__init__(f"the op makes an array of {elements:,} elements")
        self.elements = elements


class ProbeMemory(EmulatedMemory):
    """It is in the emulator's address space even on a GPU, where a probe's launches are only rehearsed."""

    def __init__(self, probe: Probe, allocation: emulator.Allocation, *, is_shareable: bool) -> None:
        super().__init__(allocation, tracked=False)
        self._probe, self._is_shareable, self._pointer = probe, is_shareable, address_of(allocation.data)

    def read(self, start: int, stop: int) -> Bytes:
        self._require_values()
        return super().read(start, stop)

    def write(self, data: Bytes) -> None:
        if self.nbytes > _MAX_HOST_COPY and self._probe.is_running:
            raise ProbeStopped(f"the op copies {self.nbytes:,} bytes from the host")
        self._probe.make_real(self.allocation)
        super().write(data)

    def clear(self) -> None:
        if hollow := self._probe.hollow_at(self._pointer):
            hollow.clear()
        else:
            super().clear()

    def export(self) -> int:
        if not self._is_shareable:
            raise ProbeStopped("the op hands an array to another library")
        self._require_values()
        return super().export()

    def _require_values(self) -> None:
        if not self._probe.has_values(self._pointer, self.nbytes):
            raise ProbeStopped("the op reads on the host what only whole launches over real memory would give")


class ProbeArrays:
    def __init__(self, device: BaseDevice, probe: Probe) -> None:
        self._device = device
        self._probe = probe
        self.total_bytes = 0

    def allocate(self, nbytes: int, dtype: np.dtype[Any], *, zeroed: bool) -> ProbeMemory:
        if nbytes >= HOLLOW_FROM_BYTES:
            memory = self._hollow(nbytes, dtype, None)
            if zeroed:
                memory.clear()
            return memory
        self.total_bytes += nbytes
        return self._wrap(emulator.Allocation(aligned_bytes(nbytes, 0, zeroed=True), initialised=zeroed))

    def patterned(self, shape: tuple[int, ...], dtype: np.dtype[Any], bands: Bytes) -> DeviceArray:
        """A hollow array whose contents are `bands`, as `HollowArray` describes them."""
        nbytes = int(np.prod(shape, dtype=object)) * dtype.itemsize
        return DeviceArray(self._device, self._hollow(nbytes, dtype, bands), shape, dtype)

    def _hollow(self, nbytes: int, dtype: np.dtype[Any], bands: Bytes | None) -> ProbeMemory:
        if nbytes // dtype.itemsize > MAX_ELEMENTS:
            raise TooLarge(nbytes // dtype.itemsize)
        self.total_bytes += nbytes
        allocation = self._probe.hollow_array(nbytes, dtype.itemsize, bands).allocation()
        self._probe.adopt(allocation)
        return self._wrap(allocation)

    def _wrap(self, allocation: emulator.Allocation) -> ProbeMemory:
        return ProbeMemory(self._probe, allocation, is_shareable=self._device.info.emulated)


@contextmanager
def probing(device: BaseDevice, probe: Probe) -> Iterator[ProbeArrays]:
    """Meanwhile the device's new arrays are the probe's, and its launches run only in part."""
    arrays, launches = ProbeArrays(device, probe), device.launches
    device.probe_allocator = arrays.allocate
    try:
        with probe.running(), device.checking():
            yield arrays
    finally:
        device.probe_allocator, device.launches = None, launches
