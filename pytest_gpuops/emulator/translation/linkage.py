"""Which functions and variables a kernel uses, and where they are in the address space."""

from functools import cached_property

from ...errors import Unsupported
from ...ptx.syntax import (
    TYPES,
    Function,
    Group,
    Instruction,
    Name,
    Operand,
    Pointer,
    Unit,
    Variable,
    lay_out,
    round_up,
)
from ..runtime.layout import layout

_DYNAMIC_ALIGNMENT = 16
# The driver sets this aside in every block. Cooperative groups keep their scratch space there.
RESERVED_SHARED = Variable("the reserved shared memory", "shared", TYPES["b8"], 16, 1024)
RESERVED_SHARED_REGISTER = "%reserved_smem_offset_1"


def device_variables(unit: Unit) -> list[Variable]:
    """The variables in global and constant memory, in the order of the kernel's table of addresses."""
    return [variable for variable in _all_variables(unit) if variable.space in ("global", "const")]


def function_address(unit: Unit, name: str) -> int:
    return int((layout.FUNCTION_SLOT << layout.SLOT_SHIFT) + 16 * list(unit.functions).index(name))


def call_target(call: Instruction) -> Operand | None:
    return next((operand for operand in call.operands if not isinstance(operand, Group)), None)


def _all_variables(unit: Unit) -> list[Variable]:
    return [*unit.variables, *(variable for function in unit.functions.values() for variable in function.variables)]


class Linkage:
    def __init__(self, unit: Unit, kernel: Function) -> None:
        self.unit = unit
        self.kernel = kernel
        self.callees: dict[Function, list[Function]] = {}
        self.first_calls: dict[Function, tuple[Function, Instruction]] = {}
        pending = [kernel]
        while pending:
            function = pending.pop()
            if function not in self.callees:
                self.callees[function] = []
                for call in function.calls:
                    for callee in self.candidates(call):
                        self.callees[function].append(callee)
                        self.first_calls.setdefault(callee, (function, call))
                pending += self.callees[function]
        used = {symbol for function in self.callees for symbol in function.symbols}
        shared = [variable for variable in _all_variables(unit) if variable.space == "shared" and variable in used]
        self.static_arrays = [variable for variable in shared if not variable.extern]
        self.dynamic_arrays = [variable for variable in shared if variable.extern]
        self.static_shared = lay_out(self.static_arrays)[1]
        if any(isinstance(symbol, Name) and symbol.text == RESERVED_SHARED_REGISTER for symbol in used):
            self.static_arrays.insert(0, RESERVED_SHARED)
        self.shared_offsets, static_end = lay_out(self.static_arrays)
        alignment = max([_DYNAMIC_ALIGNMENT, *(variable.alignment for variable in self.dynamic_arrays)])
        self.dynamic_offset = round_up(static_end, alignment)
        self.parameter_offsets, self.parameter_bytes = lay_out(kernel.parameters)
        self.parameter_words = round_up(self.parameter_bytes, 8) // 8

    def candidates(self, call: Instruction) -> list[Function]:
        """The defined functions that a call may reach."""
        target = call_target(call)
        names = [target.text] if isinstance(target, Name) else self._addressed
        functions = [self.unit.functions[name] for name in names if name in self.unit.functions]
        return [function for function in functions if function.defined and not function.is_kernel]

    @cached_property
    def _addressed(self) -> list[str]:
        moves = [step for function in self.unit.functions.values() for step in function.body if step.opcode == "mov"]
        symbols = [operand for step in moves for operand in step.operands]
        for variable in _all_variables(self.unit):
            symbols += [value.target for value in variable.initial if isinstance(value, Pointer)]
        return list(dict.fromkeys(symbol.text for symbol in symbols if isinstance(symbol, Name)))

    @cached_property
    def variable_numbers(self) -> dict[Variable, int]:
        return {variable: number for number, variable in enumerate(device_variables(self.unit))}

    def shared_address(self, variable: Variable) -> int:
        """Each array has a window of its own, at the alignment that it would have on a GPU."""
        if len(self.static_arrays) >= layout.MAX_SHARED_ARRAYS or self.dynamic_offset >= layout.WINDOW_MIDDLE // 2:
            raise Unsupported(
                f"{self.kernel.name} has more shared memory than the emulator can map. Run it with --gpu."
            )
        window = len(self.static_arrays) if variable.extern else self.static_arrays.index(variable)
        offset = self.dynamic_offset if variable.extern else self.shared_offsets[variable]
        return int(((window + 1) << layout.WINDOW_SHIFT) + layout.WINDOW_MIDDLE + offset)
