"""`Memory` in the emulator: a whole allocation, or part of one."""

import numpy as np
from numpy.typing import NDArray

from .. import emulator
from ..emulator.allocation import space
from ..host_bytes import Bytes, address_of
from .backend import Shadow


class EmulatedMemory:
    def __init__(self, allocation: emulator.Allocation, *, tracked: bool) -> None:
        self.allocation, self._data = allocation, allocation.data
        self.address, self.nbytes = allocation.address, allocation.data.size
        self._is_tracked = tracked

    @property
    def shadow(self) -> Shadow | None:
        return self.allocation if self._is_tracked else None

    def read(self, start: int, stop: int) -> Bytes:
        return self._data[start:stop].copy()

    def write(self, data: Bytes) -> None:
        self._data[:] = data
        self._mark_initialised()

    def clear(self) -> None:
        self.write(np.zeros(self.nbytes, np.uint8))

    def export(self) -> int:
        self._mark_initialised()
        self._is_tracked = False
        return address_of(self._data)

    def _mark_initialised(self) -> None:
        self.allocation.mark_initialised()


class EmulatedPart(EmulatedMemory):
    """Part of an allocation that something else made, such as a tensor on the emulated cuda device.

    It is its own `Shadow`. A kernel's bounds are those of the whole allocation.
    """

    def __init__(self, allocation: emulator.Allocation, address: int, nbytes: int, owner: object) -> None:
        self._range = slice(start := address - allocation.address, start + nbytes)
        self.allocation, self._data, self._owner = allocation, allocation.data[start:][:nbytes], owner
        self.address, self.nbytes = address, nbytes

    @classmethod
    def at(cls, address: int, nbytes: int, owner: object) -> "EmulatedPart | None":
        """None if that is no address of the emulator's."""
        allocation = space.owner(address)
        is_inside = allocation is not None and 0 <= address - allocation.address <= allocation.data.size
        return cls(allocation, address, nbytes, owner) if allocation and is_inside else None

    @property
    def shadow(self) -> "EmulatedPart":
        return self

    def uninitialised(self) -> NDArray[np.bool_] | None:
        whole = self.allocation.uninitialised()
        return whole[self._range] if whole is not None and whole[self._range].any() else None

    def origin(self, byte: int) -> str | None:
        return self.allocation.origin(self._range.start + byte)

    def _mark_initialised(self) -> None:
        self.allocation.mark_part_initialised(self._range)
