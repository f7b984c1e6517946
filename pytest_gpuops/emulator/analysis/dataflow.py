"""Which registers depend on which, whatever the order of the instructions."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from ...ptx.syntax import TYPES, Function, Group, Immediate, Instruction, Register, Variable, registers_in
from .flow import Flow, closure
from .opcodes import STORES, ignores_nan_bits


class DataFlow:
    def __init__(self, function: Function, flow: Flow) -> None:
        self.function = function
        self.flow = flow
        self.writers: dict[Register, list[Instruction]] = defaultdict(list)
        self.readers: dict[Register, list[Instruction]] = defaultdict(list)
        # The registers that a `.param` variable is set from. A call's result depends on all its arguments.
        self.passed: dict[object, list[Register]] = defaultdict(list)
        for step in flow.instructions:
            for register in step.writes:
                self.writers[register].append(step)
            for register in step.reads:
                self.readers[register].append(step)
            if step.opcode == "st" and "param" in step.modifiers and step.address:
                self.passed[step.address.base] += step.reads
            if step.opcode == "call" and step.operands and isinstance(results := step.operands[0], Group):
                inputs = [register for argument in _arguments_of(step) for register in self.passed[argument]]
                self.passed.update(dict.fromkeys(results.items, inputs))

    def reads_kernel_parameter(self, step: Instruction) -> bool:
        return self.function.is_kernel and step.address is not None and step.address.base in self.function.parameters

    def loads(self, step: Instruction) -> bool:
        return step.address is not None and not self.reads_kernel_parameter(step)

    def sources(self, registers: Iterable[Register]) -> set[Register]:
        return closure(registers, self._inputs)

    def _inputs(self, register: Register) -> Iterable[Register]:
        for step in self.writers[register]:
            yield from step.reads
            if step.address:
                yield from self.passed.get(step.address.base, ())

    def computed_from(self, register: Register) -> list[Register]:
        return [result for step in self.readers[register] for result in step.writes]

    def is_used(self, register: Register) -> bool:
        """Copies that nothing reads are no use. A debug build has many."""
        copies = closure(
            [register], lambda source: [r for s in self.readers[source] if s.opcode == "mov" for r in s.writes]
        )
        return register in self.deciding or any(step.opcode != "mov" for copy in copies for step in self.readers[copy])

    def shows_nan_bits(self, register: Register) -> bool:
        return not all(map(ignores_nan_bits, self.readers[register]))

    @cached_property
    def constants(self) -> dict[Register, int]:
        """The registers that only ever hold one number, as a shuffle's mask does."""
        found, unset = {}, set(self.flow.unset_registers)
        for step in self.flow.instructions:
            match step.name, step.operands:
                case "mov.b32" | "mov.u32" | "mov.s32", (Register(bits=32) as register, Immediate() as number):
                    if len(self.writers[register]) == 1 and register not in unset:
                        found[register] = number.bits(TYPES["b32"])
        return found

    @cached_property
    def deciding(self) -> set[Register]:
        """The registers that a branch depends on."""
        return self._behind_branches(self.flow.instructions)

    def _behind_branches(self, steps: list[Instruction]) -> set[Register]:
        guards = [register for step in steps for register in registers_in(step.guard)]
        indices = [register for step in steps if step.opcode == "brx" for register in step.reads]
        return self.sources([*guards, *indices])

    @cached_property
    def _looping(self) -> list[Instruction]:
        return [step for block in self.flow.blocks if self.flow.in_loop(block) for step in block.instructions]

    @property
    def steered_by_memory(self) -> bool:
        """Whether a change to memory can end one of the function's loops."""
        steering = self._behind_branches(self._looping)
        return any(self.loads(step) and not steering.isdisjoint(step.writes) for step in self._looping)

    def steering(self, *, through_memory: bool) -> set[Register]:
        """The registers that can decide whether a loop ends."""
        stores = [step for step in self._looping if through_memory and step.opcode in STORES]
        return self._behind_branches(self._looping) | self.sources(
            register for step in stores for register in step.reads
        )


def _arguments_of(call: Instruction) -> list[Variable]:
    groups = [operand for operand in call.operands[1:] if isinstance(operand, Group)]
    return [item for group in groups for item in group.items if isinstance(item, Variable)]
