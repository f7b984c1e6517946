"""The parts of a parsed PTX module."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple


class Type(NamedTuple):
    name: str
    bits: int

    @property
    def size(self) -> int:
        return (self.bits + 7) // 8

    @property
    def signed(self) -> bool:
        return self.name[0] == "s"


_NAMES_BY_WIDTH = {
    1: "pred b1",
    4: "u4 s4",
    8: "b8 u8 s8 e4m3 e5m2",
    16: "b16 u16 s16 f16 bf16 e4m3x2 e5m2x2",
    32: "b32 u32 s32 f32 tf32 f16x2 bf16x2 u16x2 s16x2",
    64: "b64 u64 s64 f64",
    128: "b128",
}
TYPES = {name: Type(name, bits) for bits, names in _NAMES_BY_WIDTH.items() for name in names.split()}
_FLOATS = {"f32": "<f", "f64": "<d"}


@dataclass(eq=False)
class Register:
    name: str
    bits: int


CARRY = Register("the carry flag", 1)


@dataclass(eq=False)
class Name:
    """A label, a function, a special register or the sink `_`."""

    text: str


@dataclass(frozen=True)
class Immediate:
    """An integer, a decimal float, or with `float_bits` set, the bit pattern of a float of that width."""

    value: int | float
    float_bits: int = 0

    def bits(self, kind: Type) -> int:
        """The bit pattern of this constant as a value of that type."""
        value = self.value
        if kind.bits == 1:
            return int(value != 0)
        if (
            isinstance(value, int)
            and self.float_bits in (0, kind.bits)
            and (self.float_bits or kind.name not in _FLOATS)
        ):
            return int(value % 2**kind.bits)
        if isinstance(value, int) and self.float_bits:
            (value,) = struct.unpack(_FLOATS[f"f{self.float_bits}"], value.to_bytes(self.float_bits // 8, "little"))
        code = _FLOATS.get(f"f{kind.bits}", "<d")
        try:
            return int.from_bytes(struct.pack(code, value)[: kind.size], "little")
        except OverflowError:
            return int.from_bytes(struct.pack(code, value * math.inf), "little")


@dataclass(frozen=True)
class Pointer:
    """An initial value that is the address of a variable or function, or one byte of that address."""

    target: Variable | Name
    offset: int = 0
    byte: int | None = None


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: Type
    alignment: int
    size: int
    extern: bool = False
    initial: list[Immediate | Pointer] = field(default_factory=list)


@dataclass(frozen=True)
class Address:
    base: Register | Variable | Name | None
    offset: int


@dataclass(frozen=True)
class Negated:
    predicate: Register


@dataclass(frozen=True)
class Group:
    """A vector `{a, b}`, a pair of results `a|b`, or the arguments of a call `(a, b)`."""

    items: tuple[Operand, ...]


Operand = Register | Name | Immediate | Variable | Address | Negated | Group


@dataclass(eq=False)
class Location:
    file: int
    line: int
    inlined_at: Location | None


# Every other opcode writes its first operand, unless that is an address.
_WITHOUT_RESULT = {"bar", "barrier", "bra", "brx", "call", "cp", "nanosleep"}


@dataclass(eq=False)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Register | Negated | None
    ptx_line: int
    location: Location | None

    # Lazy, since only translation needs them, and a warm cache translates nothing.
    @cached_property
    def reads(self) -> tuple[Register, ...]:
        carry = [CARRY] if self.opcode in ("addc", "subc", "madc") else []
        first = 0 if self.opcode == "wgmma" else self._results  # it adds to its result
        return (*registers_in(*self.operands[first:]), *carry)

    @cached_property
    def writes(self) -> tuple[Register, ...]:
        return (*registers_in(*self.operands[: self._results]), *([CARRY] if "cc" in self.modifiers else []))

    @property
    def _results(self) -> int:
        has_result = self.opcode not in _WITHOUT_RESULT or "red" in self.modifiers
        return int(has_result and bool(self.operands) and not isinstance(self.operands[0], Address))

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def address(self) -> Address | None:
        """The first operand that is an address."""
        return next((operand for operand in self.operands if isinstance(operand, Address)), None)


def registers_in(*operands: Operand | None) -> Iterator[Register]:
    for operand in operands:
        if isinstance(operand, Register):
            yield operand
        elif isinstance(operand, Address):
            yield from registers_in(operand.base)
        elif isinstance(operand, Negated):
            yield operand.predicate
        elif isinstance(operand, Group):
            yield from registers_in(*operand.items)


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    defined: bool = False
    variables: list[Variable] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    branch_tables: dict[str, list[Name]] = field(default_factory=dict)
    attributes: dict[str, list[int]] = field(default_factory=dict)

    @cached_property
    def calls(self) -> list[Instruction]:
        return [step for step in self.body if step.opcode == "call"]

    @cached_property
    def symbols(self) -> list[Variable | Name]:
        """The variables and other names that the body mentions."""
        bases = (each.base if isinstance(each, Address) else each for step in self.body for each in step.operands)
        return list(dict.fromkeys(base for base in bases if isinstance(base, Variable | Name)))


@dataclass
class Unit:
    """A whole PTX module."""

    functions: dict[str, Function] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)
    target: list[str] = field(default_factory=list)  # such as ["sm_90a", "debug"]


def lay_out(variables: list[Variable], start: int = 0) -> tuple[dict[Variable, int], int]:
    """Place the variables one after another, aligned. Return their offsets and the end."""
    offsets = {}
    for variable in variables:
        offsets[variable] = round_up(start, variable.alignment)
        start = offsets[variable] + variable.size
    return offsets, start


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
