"""Gives a module's __device__ and __constant__ variables their memory and their initial values."""

import numpy as np

from ..errors import Unsupported
from ..host_bytes import aligned_bytes
from ..ptx.syntax import Immediate, Name, Pointer, Unit, Variable
from ..ptx.tokens import damaged
from .allocation import Allocation
from .translation.linkage import device_variables, function_address

_LARGEST = 2**32


def allocate_variables(unit: Unit) -> dict[Variable, Allocation]:
    allocations = {variable: _allocate(variable) for variable in device_variables(unit)}

    def address(pointer: Pointer) -> int:
        target = pointer.target
        if isinstance(target, Name) and target.text in unit.functions:
            whole = function_address(unit, target.text) + pointer.offset
        elif isinstance(target, Variable) and target in allocations:
            whole = allocations[target].address + pointer.offset
        else:
            name = target.text if isinstance(target, Name) else target.name
            raise damaged(None, f"an initial value points to {name}, which has no fixed address")
        return whole if pointer.byte is None else whole >> 8 * pointer.byte

    for variable, allocation in allocations.items():
        kind = variable.type
        patterns = [value.bits(kind) if isinstance(value, Immediate) else address(value) for value in variable.initial]
        content = b"".join((pattern % 256**kind.size).to_bytes(kind.size, "little") for pattern in patterns)
        allocation.data[: len(content)] = np.frombuffer(content, np.uint8)
        allocation.region.writable = variable.space == "global"
    return allocations


def _allocate(variable: Variable) -> Allocation:
    if variable.size > _LARGEST:
        raise Unsupported(f"The variable {variable.name} has {variable.size} bytes, too many for the emulator.")
    return Allocation(aligned_bytes(variable.size, zeroed=True), initialised=True)
