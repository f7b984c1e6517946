"""Part of an allocation that something else made in the emulator, such as a tensor on the emulated cuda device."""

import numpy as np
from numpy.typing import NDArray

from .. import emulator
from ..emulator.allocation import space
from ..host_bytes import Bytes, address_of


class EmulatedPart:
    """Both the `Memory` and its `Shadow`. A kernel's bounds are those of the whole allocation."""

    def __init__(self, allocation: emulator.Allocation, address: int, nbytes: int, owner: object) -> None:
        self.address = address
        self.nbytes = nbytes
        self._allocation = allocation
        self._owner = owner
        self._start = address - allocation.address
        self._range = slice(self._start, self._start + nbytes)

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
        whole = self._allocation.uninitialised()
        return whole[self._range] if whole is not None and whole[self._range].any() else None

    def origin(self, byte: int) -> str | None:
        return self._allocation.origin(self._start + byte)

    def read(self, start: int, stop: int) -> Bytes:
        return self._allocation.data[self._range][start:stop].copy()

    def write(self, data: Bytes) -> None:
        self._allocation.data[self._range] = data
        self._allocation.mark_part_initialised(self._range)

    def clear(self) -> None:
        self.write(np.zeros(self.nbytes, np.uint8))

    def export(self) -> int:
        self._allocation.mark_part_initialised(self._range)
        return address_of(self._allocation.data) + self._start
