"""Gives a tensor bounds of its own, where it has gaps between its rows or shares memory with another."""

import ctypes
import math
import weakref
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ..host_bytes import aligned_bytes
from .allocation import Allocation
from .runtime.layout import layout

_FOOTPRINTS_KEPT = 256


@dataclass(frozen=True)
class Footprint:
    """The bytes that a tensor covers: runs of `run` bytes, repeated `counts` times at `strides` bytes apart.

    The first axis has the largest stride, and each stride is at least the extent of all that follows it.
    """

    run: int
    counts: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @classmethod
    @lru_cache(_FOOTPRINTS_KEPT)
    def of(cls, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> "Footprint":
        """`strides` count elements. Axes that interleave, as after `unfold`, count as one run with no gaps."""
        if 0 in shape:
            return cls(0)
        covered = cls(itemsize)
        for step, count in sorted((step * itemsize, count) for step, count in zip(strides, shape, strict=True)):
            if count == 1 or step == 0:
                continue
            if step < covered.extent or step == covered.run or len(covered.counts) == layout.MAX_VIEW_RANK:
                covered = cls(covered.extent + step * (count - 1))
            else:
                covered = cls(covered.run, (count, *covered.counts), (step, *covered.strides))
        return covered

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """As an array of bytes, with an axis for each of `counts` and a last one for the run."""
        return *self.counts, self.run

    @cached_property
    def byte_strides(self) -> tuple[int, ...]:
        return *self.strides, 1

    @cached_property
    def extent(self) -> int:
        """From the first byte to the last."""
        return self.run + sum((count - 1) * step for count, step in zip(self.counts, self.strides, strict=True))

    @property
    def size(self) -> int:
        return self.run * math.prod(self.counts)

    @cached_property
    def compact(self) -> "Footprint":
        """The same runs with the gaps closed, as far as that keeps the alignment of every access."""
        packed = Footprint(self.run)
        for count, step in zip(self.counts[::-1], self.strides[::-1], strict=True):
            shortest = packed.extent + (step - packed.extent) % layout.MAX_ACCESS_BYTES
            packed = Footprint(self.run, (count, *packed.counts), (shortest, *packed.strides))
        return packed

    def offset_in(self, other: "Footprint", offset: int) -> int | None:
        """Where the byte at `offset` is in another arrangement of the same runs. None if it is in no run."""
        moved = 0
        for count, step, other_step in zip(self.counts, self.strides, other.strides, strict=True):
            index, offset = divmod(offset, step)
            if not 0 <= index < count:
                return None
            moved += index * other_step
        return moved + offset if 0 <= offset < self.run else None


class View(Allocation):
    """Addresses of its own for bytes of `target`, which holds them from `start` on, arranged as `stored`.

    Only the bytes of `footprint` are in bounds. Races are found in the target, so also between two of its views.
    """

    def __init__(self, footprint: Footprint, target: Allocation, start: int, stored: Footprint) -> None:
        super().__init__(aligned_bytes(0, target.address + start), initialised=True)
        self.footprint, self.target, self.start, self.stored = footprint, target, start, stored
        record = layout.View(target.address + start, footprint.run, len(footprint.counts))
        record.counts, record.strides, record.target_strides = footprint.counts, footprint.strides, stored.strides
        self.region.view = ctypes.addressof(record)
        weakref.finalize(self, _detach, self.region, record).atexit = False
        self.region = target.region  # A store through this pointer changes the target.

    def own_address(self, address: int) -> int | None:
        """Undo the runtime's translation of an address. None if this view does not cover it."""
        offset = self.stored.offset_in(self.footprint, address - self.target.address - self.start)
        return None if offset is None else self.address + offset


def _detach(region: Any, _record: object) -> None:
    region.view = None
