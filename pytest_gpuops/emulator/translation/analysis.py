"""What the checks need to know about a function before it runs. Each answer errs on the safe side."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from ..ptx.syntax import Address, Function, Immediate, Instruction, Register, Variable, registers_in
from .flow import BasicBlock, Flow

_MEETINGS = {"bar", "barrier", "shfl", "vote", "match", "redux", "mma", "wmma", "ldmatrix", "stmatrix", "movmatrix"}
_EXCHANGES = {"shfl", "mma", "wmma", "movmatrix"}
_ATOMICS = {"atom", "red"}
_STORES = {"st", *_ATOMICS}
_ONLY_LOADING = {"ld", "ldu", "ldmatrix", "prefetch", "prefetchu"}
_SPACES = {"global", "shared", "local", "param"}
_SCALING = {"mul", "shl", "shr", "div", "rem", "setp"}
_LANDMARK_BITS = 64

# Where a pointer comes from: a kernel's parameter and an offset in it, a variable and 0, or None for anywhere.
Root = tuple[Variable, int] | None


def _closure(seeds: Iterable[Register], neighbours: Callable[[Register], Iterable[Register]]) -> set[Register]:
    found = set(seeds)
    pending = list(found)
    while pending:
        for register in neighbours(pending.pop()):
            if register not in found:
                found.add(register)
                pending.append(register)
    return found


class Analysis:
    def __init__(self, function: Function, flow: Flow) -> None:
        self._function = function
        self._flow = flow
        self._writers: dict[Register, list[Instruction]] = defaultdict(list)
        self._readers: dict[Register, list[Instruction]] = defaultdict(list)
        for step in flow.instructions:
            for register in step.writes:
                self._writers[register].append(step)
            for register in step.reads:
                self._readers[register].append(step)

    def _reads_kernel_parameter(self, step: Instruction) -> bool:
        return self._function.is_kernel and step.address is not None and step.address.base in self._function.parameters

    def _loads(self, step: Instruction) -> bool:
        return step.address is not None and not self._reads_kernel_parameter(step)

    def _sources(self, registers: Iterable[Register]) -> set[Register]:
        return _closure(registers, lambda register: (read for step in self._writers[register] for read in step.reads))

    def is_used(self, register: Register) -> bool:
        return bool(self._readers[register]) or register in self._deciding

    @cached_property
    def may_be_undefined(self) -> set[Register]:
        """The registers that need a shadow."""
        entering = [step for step in self._flow.instructions if self._loads(step) or step.opcode in _EXCHANGES]
        seeds = [*self._flow.unset_registers, *(register for step in entering for register in step.writes)]
        return _closure(seeds, lambda register: (result for step in self._readers[register] for result in step.writes))

    @cached_property
    def _deciding(self) -> set[Register]:
        guards = [register for step in self._flow.instructions for register in registers_in(step.guard)]
        indices = [register for step in self._flow.instructions if step.opcode == "brx" for register in step.reads]
        return self._sources([*guards, *indices])

    @cached_property
    def steered_by_memory(self) -> bool:
        return any(self._loads(step) for register in self._deciding for step in self._writers[register])

    def steering(self, *, through_memory: bool) -> set[Register]:
        """The registers that can decide whether a loop ends."""
        if not through_memory:
            return self._deciding
        looping = [
            step for block in self._flow.blocks if self._flow.reaches(block, block) for step in block.instructions
        ]
        stored = [register for step in looping if step.opcode in _STORES for register in step.reads]
        return self._deciding | self._sources(stored)

    @cached_property
    def _compared(self) -> set[Register]:
        swaps = [step for step in self._flow.instructions if step.opcode == "atom" and "cas" in step.modifiers]
        return self._sources(register for step in swaps for register in registers_in(*step.operands[2:3]))

    @cached_property
    def _last_atomic_lines(self) -> dict[Address | None, int]:
        return {step.address: step.ptx_line for step in self._flow.instructions if step.opcode in _ATOMICS}

    def reads_a_signal(self, load: Instruction) -> bool:
        """Whether a load is meant to see other threads' atomics or volatile stores, in whatever order.

        A volatile load is if it decides a branch; one that only carries data relies on lockstep, which GPUs
        do not promise. A plain load is if it is the first guess of a compare-and-swap, or the test that
        decides whether an atomic on the same address is needed.
        """
        if not self._compared.isdisjoint(load.writes):
            return True
        before_atomic = load.ptx_line < self._last_atomic_lines.get(load.address, 0)
        return ("volatile" in load.modifiers or before_atomic) and not self._deciding.isdisjoint(load.writes)

    @cached_property
    def stored_through(self) -> set[Root]:
        """The pointers that the function may write global memory through."""
        addresses = [
            step.address.base for step in self._flow.instructions if step.address and _may_write(step, "global")
        ]
        registers = _closure(registers_in(*addresses), self._pointer_sources)
        roots: set[Root] = {(base, 0) for base in addresses if isinstance(base, Variable)}
        for step in (step for register in registers for step in self._writers[register]):
            roots |= self._roots(step)
        return roots

    def _pointer_sources(self, register: Register) -> Iterable[Register]:
        for step in self._writers[register]:
            if step.address is None and step.opcode not in _SCALING:
                terms = step.reads[-1:] if step.opcode == "mad" else step.reads
                yield from (term for term in terms if term.bits == 64 or step.opcode == "mov")

    def _roots(self, step: Instruction) -> set[Root]:
        if step.address is None:
            if step.opcode == "shfl":
                return {None}
            return {(operand, 0) for operand in step.operands if isinstance(operand, Variable)}
        if self._reads_kernel_parameter(step) and isinstance(step.address.base, Variable):
            return {(step.address.base, step.address.offset + 8 * place) for place in range(len(step.writes))}
        return {None} if any(register.bits == 64 for register in step.writes) else set()

    @cached_property
    def still_loads(self) -> set[Instruction]:
        """The loads that cannot race in shared memory, since nothing writes it between the barriers around them.

        That holds only if all threads are always between the same barriers, as __syncthreads() demands.
        """
        barriers = [step for step in self._flow.instructions if _is_barrier(step)]
        if not self._function.is_kernel or not all(map(_is_syncthreads, barriers)):
            return set()
        starts = [(self._flow.blocks[0], 0)]
        for block in self._flow.blocks:
            starts += [(block, place + 1) for place, step in enumerate(block.instructions) if _is_barrier(step)]
        still = {step for step in self._flow.instructions if step.opcode in _ONLY_LOADING}
        for start in starts:
            phase = self._until_barriers(*start)
            if any(map(_may_write_shared, phase)):
                still.difference_update(phase)
        return still

    def _until_barriers(self, start: BasicBlock, position: int) -> list[Instruction]:
        found: list[Instruction] = []
        seen: set[BasicBlock] = set()
        pending = [(start, start.instructions[position:])]
        while pending:
            block, steps = pending.pop()
            before = list(itertools.takewhile(lambda step: not _is_barrier(step), steps))
            found += before
            if len(before) == len(steps):
                pending += [(successor, successor.instructions) for successor in set(block.successors) - seen]
                seen.update(block.successors)
        return found

    @cached_property
    def landmarks(self) -> dict[BasicBlock, int]:
        """A bit for each block of a kernel in which threads meet. A device function may be called many times."""
        meeting = [block for block in self._flow.blocks if any(step.opcode in _MEETINGS for step in block.instructions)]
        return {block: 1 << bit for bit, block in enumerate(meeting[:_LANDMARK_BITS]) if self._function.is_kernel}

    def landmarks_behind(self, block: BasicBlock) -> int:
        """The meetings that can come before this block, and never after it."""
        reaches = self._flow.reaches
        return sum(bit for other, bit in self.landmarks.items() if reaches(other, block) and not reaches(block, other))


def _may_write(step: Instruction, space: str) -> bool:
    """For a copy, only the first space that it names is written."""
    if step.address is None or step.opcode in _ONLY_LOADING or "load" in step.modifiers:
        return False
    named = [modifier.partition("::")[0] for modifier in step.modifiers]
    return next((name for name in named if name in _SPACES), space) == space


def _may_write_shared(step: Instruction) -> bool:
    # An asynchronous copy lands when it is waited for.
    return step.opcode in ("call", "cp", "mbarrier") or _may_write(step, "shared")


def _is_barrier(step: Instruction) -> bool:
    return step.opcode in ("bar", "barrier") and "warp" not in step.modifiers


def _is_syncthreads(step: Instruction) -> bool:
    return step.name == "bar.sync" and step.operands == (Immediate(0),) and step.guard is None
