"""Arrays with bounds but no memory."""

import ctypes

import numpy as np

from ...host_bytes import Bytes
from ..allocation import Allocation
from ..runtime.layout import layout
from ..untouched import untouched_bytes

PERIOD: int = layout.HOLLOW_PERIOD


class _UntouchedAllocation(Allocation):
    """NumPy may refuse to make a shadow that is larger than the machine's memory, so this one is untouched too."""

    def __init__(self, data: Bytes) -> None:
        super().__init__(data[:1], initialised=True)
        self.data, self._shadow = data, untouched_bytes(data.size)
        self.region.size, self.region.shadow = data.size, self._shadow.ctypes.data


class HollowArray:
    """`data` is a real range of addresses whose pages nobody touches, so other libraries can wrap it too.

    `bands` has rows of PERIOD bytes. The array is cut into up to that many bands, and each reads as its row, repeated.
    The last band has the last row. With no `bands` the array is garbage.
    """

    def __init__(self, nbytes: int, bands: Bytes | None) -> None:
        self.data = untouched_bytes(nbytes)
        rows = np.zeros((1, PERIOD), np.uint8) if bands is None else bands
        shift = max(((nbytes - 1) // len(rows)).bit_length(), PERIOD.bit_length())
        self._pattern = np.ascontiguousarray(rows[-((nbytes - 1 >> shift) + 1) :])
        self.record = layout.Hollow(self.data.ctypes.data, self._pattern.ctypes.data, shift, bands is not None)

    def holds(self, pointer: int) -> bool:
        return bool(0 <= pointer - self.record.start < self.data.size)

    def stand_behind(self, allocation: Allocation) -> None:
        """Make the emulator treat an allocation inside `data` as hollow, until `region.hollow` is cleared."""
        allocation.region.hollow = ctypes.addressof(self.record)

    def allocation(self) -> Allocation:
        """Map the whole array into the emulator's address space."""
        return _UntouchedAllocation(self.data)

    def clear(self) -> None:
        self._pattern = np.zeros_like(self._pattern)
        self.record.pattern, self.record.is_known = self._pattern.ctypes.data, True
