"""Where addresses come from. The answers only choose how much checking an access needs."""

from collections.abc import Iterable

from ...ptx.syntax import Address, Instruction, Register, Variable, registers_in
from .dataflow import DataFlow
from .flow import closure
from .opcodes import may_write

_SCALING = {"mul", "shl", "shr", "div", "rem", "setp"}

# A kernel's parameter and an offset in it, a variable and 0, or None for anywhere.
Root = tuple[Variable, int] | None


def stored_through(data: DataFlow) -> set[Root]:
    """The pointers that a function may write global memory through."""
    stores = [step for step in data.flow.instructions if may_write(step, "global")]
    return _roots(data, [step.address for step in stores if step.address], narrow=False)


def shared_array(data: DataFlow, address: Address) -> Variable | None:
    """The one shared array that an address can come from, if there is one."""
    roots = _roots(data, [address], narrow=True)
    arrays = {root[0] for root in roots if root and root[0].space == "shared"}
    return arrays.pop() if len(arrays) == 1 and None not in roots else None


def global_source(data: DataFlow, address: Address | None) -> frozenset[Root] | None:
    """The parameters and variables that an address is computed from, unless it may come from anywhere."""
    roots = _roots(data, [address] if address else [], narrow=False)
    return None if None in roots else frozenset(roots)


def is_local(data: DataFlow, address: Address | None) -> bool:
    roots = _roots(data, [address] if address else [], narrow=False)
    return any(root and root[0].space == "local" for root in roots)


def is_table(data: DataFlow, address: Address | None) -> bool:
    """Whether the address is in one of the module's own variables, and in no argument."""
    spaces = {root[0].space for root in _roots(data, [address] if address else [], narrow=False) if root}
    return bool(spaces) and spaces <= {"global", "const"}


def _roots(data: DataFlow, addresses: list[Address], *, narrow: bool) -> set[Root]:
    """`narrow` follows 32-bit registers too, which shared addresses may be in."""

    def terms(register: Register) -> Iterable[Register]:
        for step in data.writers[register]:
            if step.address is None and step.opcode not in _SCALING:
                added = step.reads[-1:] if step.opcode == "mad" else step.reads
                yield from (term for term in added if narrow or term.bits == 64 or step.opcode == "mov")

    roots: set[Root] = {(address.base, 0) for address in addresses if isinstance(address.base, Variable)}
    for register in closure(registers_in(*addresses), terms):
        for step in data.writers[register]:
            roots |= _introduced(data, step)
    return roots


def _introduced(data: DataFlow, step: Instruction) -> set[Root]:
    if step.opcode == "shfl":
        return {None}
    if step.address is None or step.opcode in ("mov", "cvta"):
        bases = (operand.base if isinstance(operand, Address) else operand for operand in step.operands)
        return {(base, 0) for base in bases if isinstance(base, Variable)}
    if data.reads_kernel_parameter(step) and isinstance(step.address.base, Variable):
        return {(step.address.base, step.address.offset + 8 * place) for place in range(len(step.writes))}
    return {None} if any(register.bits == 64 for register in step.writes) else set()
