"""Gives a launch copies of its tensors in the emulator's memory, each with exactly its own bounds.

Tensors that share bytes share one copy, so a race between them is seen. A tensor with gaps is copied without them, so
rows that lie gigabytes apart cost nothing.
"""

from collections.abc import Sequence
from typing import Any

from ... import emulator
from ...emulator.views import Footprint, View
from ...errors import Unsupported
from ...host_bytes import ALIGNMENT, Bytes, aligned_bytes
from ...spec.formats import same_bits
from . import garbage
from .state import Session
from .storage import Span, arranged, read_all


class Copy:
    """One allocation of the emulator's, for tensors that overlap or for one alone."""

    def __init__(self, members: Sequence[tuple[Any, Span]], session: Session) -> None:
        self._members = members
        self._session = session
        tensor, first = members[0] if len(members) == 1 else min(members, key=lambda member: member[1].address)
        self._is_alone = len(members) == 1 or len({(span.address, span.footprint) for _, span in members}) == 1
        if self._is_alone:
            self.whole, self._stored = first, first.footprint.compact
        else:
            self._stored = Footprint(max(span.address + span.footprint.extent for _, span in members) - first.address)
            self.whole = Span(tensor, session.device, self._stored)
        # What is too large to copy is used in place, and counts as initialised.
        self.is_in_place = self._stored.extent > garbage.LARGEST_TRACKED
        if self.is_in_place and not session.device.info.emulated:
            raise Unsupported(f"an argument spans {self._stored.extent:,} bytes")
        if self.is_in_place:
            self._stored = self.whole.footprint
            hull = Span(tensor, session.device, Footprint(self._stored.extent))
            self._allocation = emulator.Allocation(hull.read(), initialised=True)
        else:
            data = aligned_bytes(self._stored.extent, first.address % ALIGNMENT, zeroed=True)
            self._allocation = emulator.Allocation(data, initialised=True)
        self._views: list[View] = []
        self._content = arranged(self._allocation.data, 0, self._stored)

    @property
    def data(self) -> Any:
        return self._allocation.data

    def pointer(self, span: Span) -> int:
        if self._is_alone and not span.footprint.counts:
            return self._allocation.address
        self._views.append(View(span.footprint, self._allocation, *self._place(span)))
        return self._views[-1].address

    def _place(self, span: Span) -> tuple[int, Footprint]:
        return span.address - self.whole.address, self._stored if self._is_alone else span.footprint

    def load(self, content: Bytes) -> None:
        """`content` is what `whole` holds."""
        self._before = content
        self.reset()

    def reset(self) -> None:
        """Make the copy what the tensors are."""
        allocation = self._allocation
        self._content[...] = self._before
        allocation.mark_initialised()
        for tensor, span in self._members:
            place = self._place(span)
            data = self._content if self._is_alone else arranged(allocation.data, *place)
            if found := garbage.find(tensor, span, data, self._session):
                arranged(allocation.shadow, *place)[...] = allocation.shadows(*found)
                allocation.region.has_undefined = True

    def finish(self, *, ran_on_gpu: bool) -> None:
        """Give the tensors the results, unless a GPU has, and the garbage that was stored."""
        if self.is_in_place:
            for tensor, span in self._members:
                garbage.keep(tensor, span, None)
            return
        allocation, data = self._allocation, self._allocation.data
        left = allocation.numbered_garbage(allocation.shadow) if allocation.region.has_undefined else None
        stored_origins = [origin for origin in left[1] if origin] if left else []
        if ran_on_gpu and stored_origins:
            self._before = self._content[...] = self.whole.read()
        for tensor, span in self._members:
            found = None
            if left and (numbers := arranged(left[0], *self._place(span))).any():
                found = numbers, left[1]
                garbage.spoil(tensor, arranged(data, *self._place(span)), numbers)
            garbage.keep(tensor, span, found)
        self._session.garbage_origins[:] = [*self._session.garbage_origins[-1:], *stored_origins]
        if (stored_origins or not ran_on_gpu) and not same_bits(self._content, self._before):
            self.whole.write(self._content)


def _overlapping(spans: Sequence[Span]) -> list[list[int]]:
    """The places of the spans, in groups that share no byte with each other."""
    groups: list[list[int]] = []
    # Most tensors lie well apart, and only those before the next gap need a closer look.
    recent, end = 0, 0
    for address, place in sorted([(span.address, place) for place, span in enumerate(spans)]):
        span, group = spans[place], [place]
        if address >= end:
            recent = len(groups)
        else:
            for other in [each for each in groups[recent:] if any(span.overlaps(spans[member]) for member in each)]:
                groups.remove(other)
                group = sorted(group + other)
        groups.append(group)
        end = max(end, address + span.footprint.extent)
    return sorted(groups)


class Memory:
    def __init__(self, tensors: Sequence[Any], session: Session) -> None:
        spans = [Span(tensor, session.device) for tensor in tensors]
        groups = _overlapping(spans)
        self.copies = [Copy([(tensors[place], spans[place]) for place in group], session) for group in groups]
        copied = [copy for copy in self.copies if not copy.is_in_place]
        for copy, content in zip(copied, read_all([copy.whole for copy in copied]), strict=True):
            copy.load(content)
        pointers = {
            place: copy.pointer(spans[place])
            for copy, group in zip(self.copies, groups, strict=True)
            for place in group
        }
        self.pointers = [pointers[place] for place in range(len(tensors))]

    @property
    def can_reset(self) -> bool:
        return not any(copy.is_in_place for copy in self.copies)

    def reset(self) -> None:
        for copy in self.copies:
            copy.reset()

    def contents(self) -> list[bytes]:
        return [copy.data.tobytes() for copy in self.copies]
