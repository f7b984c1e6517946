"""Reads from a kernel what it compares, so that a check can choose the sizes and values that matter to it.

Each comparison becomes a formula over the kernel's parameters and at most one loaded value. `if (x[i] * 2 > limit)` is

    ["setp.gt.f32", ["add.f32", ["load", 32], ["load", 32]], ["parameter", 16, 32]]

Where an operand is no such formula, as after a loop or a shuffle, only the constant on the other side is kept.
"""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...ptx.syntax import TYPES, Group, Immediate, Instruction, Name, Operand, Register, Variable, registers_in
from ..comparisons import ARITY, Comparisons
from ..translation.linkage import Linkage
from .dataflow import DataFlow
from .flow import Flow, closure
from .indices import Indices, types_of

_LARGEST_FORMULA = 32
_COMPARING = ("setp", "set", "min", "max")
# These keep a pointer a pointer. The difference of two is a count, though its low bits still tell their alignment.
_MOVING = ("mov", "cvt", "cvta", "add", "or")
_SUBTRACTING = ("sub", "xor", "neg")
_DIVIDING = ("rem", "div", "mul", "mad")


class _Formula(NamedTuple):
    tree: tuple[Any, ...]
    size: int = 1
    loads: frozenset[Register] = frozenset()


def find_comparisons(linkage: Linkage) -> Comparisons:
    found = Comparisons()
    for function in linkage.callees:
        _Reader(linkage, DataFlow(function, Flow(function)), found).read()
    return found


def _operand_types(step: Instruction) -> list[str]:
    kinds = types_of(step)
    if step.opcode in ("shl", "shr", "bfe"):
        return [kinds[-1], "u32", "u32"]
    if step.opcode == "selp":
        return [kinds[-1], kinds[-1], "pred"]
    return [kinds[-1], kinds[-1], "u64" if "wide" in step.modifiers else kinds[-1]]


class _Reader:
    def __init__(self, linkage: Linkage, data: DataFlow, found: Comparisons) -> None:
        self._linkage = linkage
        self._data = data
        self._found = found
        self._formulas: dict[Register, _Formula | None] = {}

    def read(self) -> None:
        indices = Indices(self._data)
        # In the order of the code, so that a formula's parts are known before it is.
        for step in self._data.flow.instructions:
            for register in step.writes:
                is_only_writer = len(self._data.writers[register]) == 1 and not step.guard
                self._formulas[register] = self._result(step, register) if is_only_writer else None
            if step.opcode in _COMPARING and types_of(step) and len(step.operands) >= 3:
                self._add_comparison(step)
            elif step.opcode == "and" and step.writes:
                self._add_masked_parameters(step)
            elif step.opcode in _DIVIDING and step.writes[0] in self._data.deciding:
                self._add_divided_parameters(step)
            self._found.rounds_a_position |= indices.rounds_a_position(step)

    def _of(self, operand: Operand, type_name: str) -> _Formula | None:
        if isinstance(operand, Immediate):
            return _Formula(("constant", operand.bits(TYPES[type_name])))
        return self._formulas.get(operand) if isinstance(operand, Register) else None

    def _parameter_offset(self, step: Instruction) -> int | None:
        if not self._data.reads_kernel_parameter(step) or not step.address:
            return None
        assert isinstance(step.address.base, Variable)
        return self._linkage.parameter_offsets[step.address.base] + step.address.offset

    def _result(self, step: Instruction, register: Register) -> _Formula | None:
        if not (kinds := types_of(step)):
            return None
        kind = TYPES[kinds[-1]]
        if step.opcode in ("ld", "ldu"):
            if (offset := self._parameter_offset(step)) is not None:
                leaf = _Formula(("parameter", offset + step.writes.index(register) * kind.size, kind.bits))
            else:
                leaf = _Formula(("load", kind.bits), loads=frozenset([register]))
            return leaf._replace(tree=(f"cvt.s64.{kind.name}", leaf.tree)) if kind.signed else leaf
        if step.opcode == "mov" and isinstance(step.operands[0], Group):  # unpacks a loaded pair of halves
            source = self._of(step.operands[1], kind.name)
            is_load = source is not None and source.tree[0] == "load"
            return _Formula(("load", register.bits), loads=frozenset([register])) if is_load else None
        if step.opcode == "mov":
            return self._of(step.operands[1], kind.name)
        if ARITY.get(step.opcode) != len(step.operands) - 1 or register is not step.writes[0]:
            return None
        return _combined(step.name, list(map(self._of, step.operands[1:], _operand_types(step))))

    def _add_comparison(self, step: Instruction) -> None:
        kind = TYPES[types_of(step)[-1]]
        sides = [self._of(operand, kind.name) for operand in step.operands[1:3]]
        relation = "lt" if step.opcode in ("min", "max") else step.modifiers[0]
        if formula := _combined(f"setp.{relation}.{kind.name}", sides):
            _add(self._found.on_values if formula.loads else self._found.on_parameters, formula.tree)
            if formula.loads:
                return
        for constant in (side.tree[1] for side in sides if side and side.tree[0] == "constant"):
            if kind.name in ("f32", "f64"):
                code = "<f" if kind.bits == 32 else "<d"
                _add(self._found.floats, struct.unpack(code, constant.to_bytes(kind.size, "little"))[0])
            elif kind.name[0] in "sub" and kind.name != "bf16":
                _add(self._found.integers, constant - (constant >> kind.bits - 1 << kind.bits))

    def _add_masked_parameters(self, step: Instruction) -> None:
        """Note the parameters whose low bits decide a branch. The caller knows which of them are pointers."""
        data, mask = self._data, self._of(step.operands[2], "u64")
        if not mask or mask.tree[0] != "constant" or mask.tree[1] not in (3, 7, 15, 31, 63, 127):
            return
        (low_bits,) = step.writes
        # Atomics on bytes take the lowest two bits too, but do not compare them.
        is_compared = any(use.opcode == "setp" for use in data.readers[low_bits])
        if is_compared or (mask.tree[1] > 3 and low_bits in data.deciding):
            self._add_tested([low_bits], self._parameters_in(step.reads, _MOVING + _SUBTRACTING), self._found.masked)

    def _add_divided_parameters(self, step: Instruction) -> None:
        """As in `(size_t)p % alignment`. The compiler turns a division by a constant into several multiplications."""

        def later(register: Register) -> list[Register]:
            return [use.writes[0] for use in self._data.readers[register] if use.opcode in (*_DIVIDING, "shr", "sub")]

        if offsets := self._parameters_in(registers_in(step.operands[1]), (*_MOVING, "shr")):
            self._add_tested(closure(step.writes, later), offsets, self._found.divided)

    def _parameters_in(self, registers: Iterable[Register], opcodes: tuple[str, ...]) -> list[int]:
        """The offsets of the parameters that reach the registers through those instructions alone."""
        writers = self._data.writers

        def terms(register: Register) -> list[Register]:
            return [term for each in writers[register] if each.opcode in opcodes for term in each.reads]

        offsets = (self._parameter_offset(each) for register in closure(registers, terms) for each in writers[register])
        return [offset for offset in offsets if offset is not None]

    def _add_tested(self, remainders: Iterable[Register], offsets: list[int], tested: list[int]) -> None:
        data = self._data
        results = closure(remainders, lambda each: [r for r in data.computed_from(each) if r.bits == 1])
        is_demanded = any(
            results.intersection(registers_in(block.instructions[-1].guard))
            and any(_aborts(each) for later in (block, *block.successors) for each in later.instructions)
            for block in data.flow.blocks
        )
        for offset in offsets:
            _add(self._found.alignment_demanded if is_demanded else tested, offset)


def _aborts(step: Instruction) -> bool:
    names = [operand.text for operand in step.operands if isinstance(operand, Name)]
    return step.opcode == "trap" or "__assertfail" in names


def _combined(name: str, parts: list[_Formula | None]) -> _Formula | None:
    known = [part for part in parts if part]
    size, loads = 1 + sum(part.size for part in known), frozenset().union(*(part.loads for part in known))
    if len(known) < len(parts) or size > _LARGEST_FORMULA or len(loads) > 1:
        return None
    return _Formula((name, *(part.tree for part in known)), size, loads)


def _add(items: list[Any], item: object) -> None:
    if item not in items:
        items.append(item)
