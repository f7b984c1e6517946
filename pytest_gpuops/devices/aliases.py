"""Lets the emulator see that two arguments are the same memory.

Each array of another library gets an allocation of its own, for exact bounds. But races are found within one
allocation, so `shift(x, x)` or `shift(x[1:], x)` needs one allocation for both.
"""

import struct
from collections.abc import Iterable, Iterator

from ..emulator import Allocation
from ..host_bytes import address_of, array_at


def merge_overlapping(packed: bytes, allocations: Iterable[Allocation]) -> tuple[bytes, list[Allocation]]:
    """Return the arguments with their pointers redirected, and the new allocations, which the caller must keep."""
    arguments, merged = bytearray(packed), []
    for group in _overlapping(allocations):
        start = _start(group[0])
        size = max(_start(member) + member.data.size for member in group) - start
        whole = Allocation(array_at(start, size, owner=group), initialised=True)
        merged.append(whole)
        # An emulator's address names its allocation in its top bits, so no number is taken for one by chance.
        for offset in range(0, len(packed) - 7, 8):
            (word,) = struct.unpack_from("Q", packed, offset)
            for member in group:
                if 0 <= (within := word - member.address) <= member.data.size:
                    struct.pack_into("Q", arguments, offset, whole.address + _start(member) - start + within)
    return bytes(arguments), merged


def _overlapping(allocations: Iterable[Allocation]) -> Iterator[list[Allocation]]:
    groups: list[list[Allocation]] = []
    end = 0
    for allocation in sorted({each for each in allocations if each.data.size}, key=_start):
        if _start(allocation) >= end:
            groups.append([])
        groups[-1].append(allocation)
        end = max(end, _start(allocation) + allocation.data.size)
    return (group for group in groups if len(group) > 1)


def _start(allocation: Allocation) -> int:
    return address_of(allocation.data)
