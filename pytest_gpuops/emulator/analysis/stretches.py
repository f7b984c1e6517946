"""Finds runs of instructions that only load and compute. translation/quick_path.py makes them fast."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from ...ptx.syntax import TYPES, Instruction
from .loads import Loads
from .opcodes import may_order_memory

QUICK_SIZES = (1, 2, 4, 8, 16)
# Offsets further apart than this are checked one by one, so that a span always fits 32 bits.
_LONGEST_SPAN = 2**20
# Loads that must be checked for races gain only if they can be checked together.
_FEWEST_WATCHED = 4


@dataclass(eq=False)
class Neighbours:
    """Loads of one size at fixed offsets from one address, as in an unrolled loop. One check of bounds serves all."""

    offset: int
    span: int


@dataclass(frozen=True)
class Stretch:
    positions: range
    neighbours: dict[Instruction, Neighbours]

    @property
    def checks(self) -> int:
        return len(set(self.neighbours.values()))


def stretches(steps: Sequence[Instruction], loads: Loads, computes: Callable[[Instruction], bool]) -> Iterator[Stretch]:
    """Each starts at a load. `computes` says whether an instruction does nothing but set registers."""
    watched = {step for step in steps if _quick_size(step, loads) and _is_shared(step) and step not in loads.still}
    apart = {*loads.first_uses, *(watched if len(watched) < _FEWEST_WATCHED else watched & loads.speculated)}

    def belongs(position: int) -> bool:
        step = steps[position]
        return step not in apart and (bool(_quick_size(step, loads)) or computes(step))

    for is_inside, run in groupby(range(len(steps)), belongs):
        positions = list(run)
        if is_inside and (loading := [place for place in positions if _quick_size(steps[place], loads)]):
            stretch = range(loading[0], positions[-1] + 1)
            yield Stretch(stretch, _neighbours([steps[place] for place in stretch], loads))


def _is_shared(step: Instruction) -> bool:
    return not {"shared", "shared::cta"}.isdisjoint(step.modifiers)


def _quick_size(step: Instruction, loads: Loads) -> int:
    """The bytes that a plain load reads, if it is likely to pass its checks. Otherwise 0."""
    modifiers = set(step.modifiers)
    if step.opcode != "ld" or may_order_memory(step) or modifiers & {"cg", "cv"} or loads.signals.is_read_by(step):
        return 0
    is_known = loads.array(step) if _is_shared(step) else modifiers & {"global", "const"}
    if step.address is None or step.modifiers[-1] not in TYPES or not is_known:
        return 0
    size = TYPES[step.modifiers[-1]].size * next((count for count in (2, 4, 8) if f"v{count}" in modifiers), 1)
    return size if size in QUICK_SIZES else 0


def _neighbours(steps: Sequence[Instruction], loads: Loads) -> dict[Instruction, Neighbours]:
    writes: dict[object, int] = defaultdict(int)
    groups: dict[object, Neighbours] = {}
    found = {}
    for step in steps:
        if (size := _quick_size(step, loads)) and (address := step.address):
            offset = address.offset
            key = (address.base, writes[address.base], _is_shared(step), size, offset % size, offset // _LONGEST_SPAN)
            found[step] = group = groups.setdefault(key, Neighbours(offset, size))
            end = max(group.offset + group.span, offset + size)
            group.offset = min(group.offset, offset)
            group.span = end - group.offset
        for register in step.writes:
            writes[register] += 1
    return found
