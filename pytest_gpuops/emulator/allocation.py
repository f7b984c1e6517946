"""The emulator's address space: a table of regions, each of which maps an array of the host's."""

import ctypes
import mmap
import struct
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Unsupported
from ..host_bytes import ALIGNMENT, Bytes, address_of, array_at
from .runtime.layout import layout

# A process's own addresses end at 2^48. No array lies in their slots, so a host pointer in a kernel is always a fault.
HOST_SLOTS = 256
# A freed slot rests for a while, so that a stale pointer finds nothing rather than another array.
_RESTING_SLOTS = 4096
# A whole `Region`: its start, size, data, shadow, writable and has_undefined, and zeros for the rest.
_REGION = struct.Struct(f"=4Q2I{ctypes.sizeof(layout.Region) - layout.Region.written_in.offset}x")


class _Claim(weakref.ref["Allocation"]):
    """Who holds a slot. It keeps the slot's memory until that is unmapped."""

    __slots__ = ("memory", "slot")
    memory: tuple[Bytes, Bytes]
    slot: int


class AddressSpace:
    def __init__(self) -> None:
        self._table = mmap.mmap(-1, layout.SLOTS * _REGION.size, flags=mmap.MAP_PRIVATE)
        self.regions = (layout.Region * layout.SLOTS).from_buffer(self._table)
        self.machine = layout.Machine(regions=ctypes.addressof(self.regions))
        # Held while a kernel runs. No region is unmapped meanwhile.
        self.lock = threading.Lock()
        self._owners: dict[int, _Claim] = {}
        # The stand-in for the CUDA runtime fills the upper half of the table, and the slots of host addresses.
        self._unused = iter(range(HOST_SLOTS, layout.SLOTS // 2))
        self.foreign_generation: Callable[[int], int] = lambda _: 0
        """Counts the allocations that the stand-in has made in a slot."""
        self.describe: Callable[[int], str | None] = lambda _: None
        """What host code calls the array at an address, or where it allocated it, even if it has been freed."""
        self._foreign: dict[int, tuple[int, Allocation]] = {}
        self._free: deque[int] = deque()
        self._retired: deque[_Claim] = deque()

    def map(self, owner: "Allocation", data: Bytes, shadow: Bytes, has_undefined: bool) -> tuple[int, Any]:
        """Give `data` an address and a `Region`, for as long as `owner` lives."""
        slot = None if len(self._free) > _RESTING_SLOTS else next(self._unused, None)
        try:
            slot = self._free.popleft() if slot is None else slot
        except IndexError:
            raise Unsupported(f"The emulator cannot hold more than {len(self._owners)} arrays at once.") from None
        claim = self._owners[slot] = _Claim(owner, self._retire)
        claim.slot, claim.memory = slot, (data, shadow)
        pointer = address_of(data)
        address = (slot << layout.SLOT_SHIFT) + layout.SLOT_MIDDLE + pointer % ALIGNMENT
        fields = address, data.size, pointer, address_of(shadow), data.flags.writeable, has_undefined
        _REGION.pack_into(self._table, slot * _REGION.size, *fields)
        return address, self.regions[slot]

    def owner(self, address: int) -> "Allocation | None":
        slot = address >> layout.SLOT_SHIFT
        if reference := self._owners.get(slot):
            return reference()
        if not 0 <= slot < layout.SLOTS or not self.regions[slot].size:
            return None
        generation = self.foreign_generation(slot)
        if slot not in self._foreign or self._foreign[slot][0] != generation:
            self._foreign[slot] = generation, _ForeignAllocation(self.regions[slot])
        return self._foreign[slot][1]

    def _retire(self, claim: _Claim) -> None:
        """Unmap a slot, at once unless a kernel is running."""
        self._retired.append(claim)
        self.unmap_retired()

    def unmap_retired(self) -> None:
        while self._retired and self.lock.acquire(blocking=False):
            try:
                if self._retired:
                    slot = self._retired.popleft().slot
                    self.regions[slot].size = 0
                    del self._owners[slot]
                    self._free.append(slot)
            finally:
                self.lock.release()


space = AddressSpace()


class Allocation:
    """Host bytes mapped into the emulator's address space for as long as this object lives."""

    def __init__(self, data: Bytes, *, initialised: bool) -> None:
        if data.dtype != np.uint8 or data.ndim != 1 or not data.flags.c_contiguous:
            raise ValueError(f"An allocation needs contiguous bytes, not a {data.dtype} array of shape {data.shape}.")
        self.data = data
        # Pages of zeros cost nothing until they are written.
        self._shadow = (np.zeros if initialised else np.empty)(data.size, np.uint8)
        if not initialised:
            self._shadow.fill(layout.INHERITED)
        self._origins: list[str | None] = [None]
        self.address, self.region = space.map(self, data, self._shadow, not initialised)

    def uninitialised(self) -> NDArray[np.bool_] | None:
        """Which bytes were never written, or were computed from such memory? None if there are none."""
        if self.region.has_undefined and np.count_nonzero(self._shadow):
            return np.not_equal(self._shadow, 0)
        self.region.has_undefined = False
        return None

    def origin(self, byte: int) -> str | None:
        """Where an uninitialised byte's garbage came from, or None if the byte was never written."""
        return self.numbered_origin(int(self._shadow[byte]) % layout.INHERITED)

    def numbered_origin(self, number: int) -> str | None:
        return self._origins[number] if number < len(self._origins) else None

    def mark_initialised(self) -> None:
        """Note that the host has filled `data`."""
        if self.region.has_undefined:
            self._shadow.fill(0)
            self._origins = [None]
            self.region.has_undefined = False

    def mark_part_initialised(self, part: slice) -> None:
        self._shadow[part] = 0

    @property
    def shadow(self) -> Bytes:
        """Whoever marks garbage in it must set `region.has_undefined`."""
        return self._shadow

    def numbered_garbage(self, shadows: Bytes) -> tuple[Bytes, list[str | None]] | None:
        """For a part of `shadow`: 0 for each byte with a value, else 1 plus its origin's place in the list."""
        if not np.count_nonzero(shadows):
            return None
        numbers = np.where(shadows, shadows % np.uint8(layout.INHERITED) + np.uint8(1), np.uint8(0))
        return numbers, [self.numbered_origin(number) for number in range(int(numbers.max()))]

    def shadows(self, numbers: Bytes, origins: list[str | None]) -> Bytes:
        """The inverse of `numbered_garbage`, whichever allocation that was called on."""
        table = np.array([0, *map(self.shadow_for, origins)], np.uint8)
        return numbers * table[1] if len(origins) == 1 else table[numbers]

    def keep_origins(self, describe: Callable[[int], str]) -> None:
        """Renumber the shadows that a launch has stored here, since their bits mean nothing once it ends."""
        renumbered = np.arange(256, dtype=np.uint8)
        for shadow in np.flatnonzero(np.bincount(self._shadow)[1 : layout.INHERITED]) + 1:
            renumbered[shadow] = self.shadow_for(describe(int(shadow)))
        self._shadow[:] = renumbered[self._shadow]

    def copy_shadow(self, start: int, source: "Allocation", source_start: int, nbytes: int) -> None:
        """Follow a copy of bytes from another allocation, whose origins have numbers of their own."""
        shadows = source._shadow[source_start : source_start + nbytes]
        renumbered = np.arange(256, dtype=np.uint8)
        for number in np.flatnonzero(np.bincount(shadows)[layout.INHERITED :]):
            renumbered[layout.INHERITED + number] = self.shadow_for(source.numbered_origin(int(number)))
        self._shadow[start : start + nbytes] = renumbered[shadows]

    def shadow_for(self, origin: str | None) -> int:
        """The shadow byte that stands, in this allocation, for garbage of that origin."""
        if origin not in self._origins:
            if len(self._origins) == layout.INHERITED - 1:
                origin = "It came from uninitialised memory that an earlier launch read."
            if len(self._origins) < layout.INHERITED:
                self._origins.append(origin)
        number = self._origins.index(origin) if origin in self._origins else len(self._origins) - 1
        return int(layout.INHERITED + number)


class _ForeignAllocation(Allocation):
    """A view of memory that host code has allocated. It is valid only until that code frees it."""

    def __init__(self, region: Any) -> None:
        self.region, self.address, self._origins = region, region.start, [None]
        self.data, self._shadow = array_at(region.data, region.size), array_at(region.shadow, region.size)
