"""How the race checker is to treat each load."""

from collections import defaultdict
from functools import cached_property
from itertools import takewhile

from ...ptx.syntax import Instruction, Variable, registers_in
from .dataflow import DataFlow
from .flow import BasicBlock, closure
from .opcodes import (
    ONLY_LOADING,
    STORES,
    is_barrier,
    is_program,
    is_syncthreads,
    may_order_memory,
    may_write_shared,
    only_computes,
)
from .pointers import shared_array
from .signals import Signals

# The compiler speculates only what is cheap.
_LONGEST_SPECULATION = 12

_Position = tuple[BasicBlock, int]


class Loads:
    def __init__(self, data: DataFlow) -> None:
        self._data = data
        self._flow = data.flow
        self._arrays: dict[object, Variable | None] = {}
        self.signals = Signals(data)

    @cached_property
    def still(self) -> set[Instruction]:
        """The loads that cannot race in shared memory, since nothing writes it between the barriers around them.

        That holds only if all threads are always between the same barriers, as __syncthreads() demands.
        """
        steps = self._flow.instructions
        if any(step.opcode in ("mapa", "wgmma") or "bulk" in step.modifiers for step in steps):
            return set()  # other blocks and asynchronous operations do not stop at this block's barriers
        still = {step for step in steps if step.opcode in ONLY_LOADING and self._data.function.is_kernel}
        if is_program(self._data.function):
            return still  # only Triton's compiler uses shared memory, so no race in it is reported
        if not still or not all(map(is_syncthreads, filter(is_barrier, steps))):
            return set()
        starts = [(self._flow.blocks[0], 0)]
        for block in self._flow.blocks:
            starts += [(block, place + 1) for place, step in enumerate(block.instructions) if is_barrier(step)]
        for start in starts:
            phase = _until_barriers(start)
            written = {self.array(step) if step.opcode in STORES else None for step in phase if may_write_shared(step)}
            loads = still.intersection(phase) if written else ()
            still -= {load for load in loads if any(_may_overlap(self.array(load), array) for array in written)}
        return still

    def array(self, step: Instruction) -> Variable | None:
        """The shared array that an access is meant for, if that is plain to see."""
        if step.address is None or "global" in step.modifiers:
            return None
        if step.address.base not in self._arrays:
            self._arrays[step.address.base] = shared_array(self._data, step.address)
        return self._arrays[step.address.base]

    @cached_property
    def speculated(self) -> set[Instruction]:
        return {load for loads in self.first_uses.values() for load in loads}

    @cached_property
    def first_uses(self) -> dict[Instruction, list[Instruction]]:
        """For each instruction, the loads that count as happening there.

        The compiler moves a load from a fixed address in shared memory out of its `if`, so threads that the
        source keeps away run it too, and drop the value. Such a load can race only where the value is kept.
        """
        uses = defaultdict(list)
        for block in self._flow.blocks:
            for place, load in enumerate(block.instructions):
                if self._may_be_speculated(load):
                    found = self._uses(load, block, place)
                    if found and not found & _after_ordering(load, (block, place + 1)):
                        for use in found:
                            uses[use].append(load)
        return uses

    def _may_be_speculated(self, load: Instruction) -> bool:
        fixed = load.address is not None and isinstance(load.address.base, Variable)
        plain = load.opcode == "ld" and "shared" in load.modifiers and not may_order_memory(load) and not load.guard
        return fixed and plain and load not in self.still and not self.signals.is_read_by(load)

    def _uses(self, load: Instruction, block: BasicBlock, place: int) -> set[Instruction]:
        """The selections and the instructions of later blocks that take the value. Empty if it is always kept."""
        data = self._data
        carrying = set(load.writes)
        uses = set()
        for step in block.instructions[place + 1 :]:
            if not carrying.isdisjoint(registers_in(step.guard)):
                return set()
            if len(carrying) > _LONGEST_SPECULATION:
                return set()
            if carrying.isdisjoint(step.reads):
                continue
            if step.opcode == "selp" and len(carrying.intersection(step.reads)) == 1 and step.reads[-1] not in carrying:
                uses.add(step)
            elif only_computes(step) and step.address is None:
                carrying.update(step.writes)
            else:
                return set()
        if any(len(data.writers[register]) > 1 for register in carrying):
            return set()
        if any(register.bits == 1 and register in data.deciding for register in carrying):
            return set()
        readers = {step for register in carrying for step in data.readers[register]}
        uses |= readers.difference(block.instructions)
        return uses if len(uses) <= _LONGEST_SPECULATION else set()

    def carriers(self, load: Instruction, use: Instruction) -> list[bool]:
        """For each of the two choices of a `selp`, whether it depends on the load."""
        return [not self._data.sources(registers_in(choice)).isdisjoint(load.writes) for choice in use.operands[1:3]]


def _may_overlap(one: Variable | None, other: Variable | None) -> bool:
    return one is None or other is None or one is other or (one.extern and other.extern)


def _until_barriers(start: _Position) -> list[Instruction]:
    def before_barrier(position: _Position) -> list[Instruction]:
        return list(takewhile(lambda step: not is_barrier(step), position[0].instructions[position[1] :]))

    def following(position: _Position) -> list[_Position]:
        block, place = position
        runs_through = place + len(before_barrier(position)) == len(block.instructions)
        return [(successor, 0) for successor in block.successors if runs_through]

    return [step for position in closure([start], following) for step in before_barrier(position)]


def _after_ordering(load: Instruction, start: _Position) -> set[Instruction]:
    """The instructions that can run after the load and then some synchronisation, before the load runs again."""
    found = set()

    def following(state: tuple[_Position, bool]) -> list[tuple[_Position, bool]]:
        (block, place), ordered = state
        for step in block.instructions[place:]:
            if step is load:
                return []
            ordered |= may_order_memory(step)
            if ordered:
                found.add(step)
        return [((successor, 0), ordered) for successor in block.successors]

    closure([(start, False)], following)
    return found
