"""The instructions behind `nvcuda::wmma`. PTX leaves the layout of their fragments open, so it is an H100's."""

from collections.abc import Iterator
from typing import NamedTuple

from ...ptx.syntax import TYPES, Type
from ..runtime.layout import layout
from ..translation.code import I32, I64, VOID, Value
from ..translation.operation import U32
from ..translation.thread_operation import ThreadOperation
from .fragments import (
    Fragment,
    Shape,
    left_fragment,
    meet_in_order,
    register_bits,
    right_fragment,
    sum_fragment,
    take_shape,
)
from .mma import SUM_TYPES, SUMS, Matrix, multiply
from .pieces import regrouped
from .registry import thread_instruction

_SHAPES = (Shape(16, 16, 16), Shape(32, 8, 16), Shape(8, 32, 16), Shape(16, 16, 8), Shape(8, 8, 4))
_SUMS = (*SUMS, "f64")
_TF32_STEP = 4
_HALF_REGISTERS = 8  # in any f16 factor, which repeats itself to fill them
_ALIGNMENT = 16  # of each row or column, unless a lane holds fewer bytes


class _Product(NamedTuple):
    """The tensor cores compute a wide product as the transpose of a tall one."""

    shape: Shape
    transposed: bool

    def fragment(self, matrix: str, kind: Type) -> Fragment:
        if matrix in "cd":
            return sum_fragment(self.shape, kind)
        return (left_fragment if (matrix == "a") != self.transposed else right_fragment)(self.shape, kind)

    def registers(self, matrix: str, kind: Type) -> int:
        return _HALF_REGISTERS if matrix in "ab" and kind.name == "f16" else self.fragment(matrix, kind).registers

    def has_lines_as_rows(self, matrix: str) -> bool:
        return matrix == "a" or (matrix in "cd" and not self.transposed)


def _take_product(op: ThreadOperation) -> _Product:
    op.require("sync")
    op.require("aligned")
    shape = take_shape(op, _SHAPES)
    return _Product(Shape(shape.n, shape.m, shape.k), True) if shape.m < shape.n else _Product(shape, False)


@thread_instruction("wmma.mma", types=SUMS)
def multiply_fragments(op: ThreadOperation) -> None:
    product = _take_product(op)
    for _ in "ab":
        op.require("row", "col")  # the fragments are the same either way
    names_factors = sum(modifier in TYPES for modifier in op.instruction.modifiers) > 2
    result = op.take_type(SUMS)
    a, b = (op.take_type(SUM_TYPES) if names_factors else TYPES["f16"] for _ in "ab")
    kinds = {"d": result, "a": a, "b": b, "c": op.take_type(SUM_TYPES[a.name])}
    d, left, right, c = (
        Matrix(kind, op.items(position, product.registers(matrix, kind)))
        for position, (matrix, kind) in enumerate(kinds.items())
    )
    if product.transposed:
        left, right = right, left
    multiply(op, product.shape, d, left, right, c, step=_TF32_STEP if a.name == "tf32" else product.shape.k)


class _Transfer:
    """A fragment's place in memory."""

    def __init__(self, op: ThreadOperation, matrix: str, types: tuple[str, ...]) -> None:
        self._op = op
        product = _take_product(op)
        self.space = op.take_space()
        self.fragment = fragment = product.fragment(matrix, op.take_type(types))
        self.registers = product.registers(matrix, fragment.kind)
        self.register_bits = register_bits(fragment.kind)
        self._runs_are_whole = (op.require("row", "col") == "row") == product.has_lines_as_rows(matrix)
        self.access_bits = fragment.kind.bits * (fragment.run if self._runs_are_whole else 1)

    def addresses(self, position: int, flags: int) -> Iterator[Value]:
        """Where each of this lane's accesses goes, in the order of its registers."""
        op, code, fragment = self._op, self._op.code, self.fragment
        start, pitch, size = op.address(position, self.space), self._pitch(), I64(fragment.kind.size)
        access = code.or_(code.shl(op.site, I32(layout.SITE_SHIFT)), I32(flags))
        alignment = I32(min(self.registers * self.register_bits // 8, _ALIGNMENT))
        for line in (start, code.add(start, pitch)):
            code.external("gpuops_require_aligned", VOID, op.thread, line, alignment, access)
        across, along = (pitch, size) if self._runs_are_whole else (size, pitch)
        lane = code.zext(op.lane, I64)
        first_element = code.mul(code.and_(lane, I64(3)), I64(fragment.run))
        own = code.add(start, code.add(code.mul(code.lshr(lane, I64(2)), across), code.mul(first_element, along)))
        for tile in fragment.tiles:
            line = code.add(own, code.mul(I64(8 * tile.across), across))
            for element in range(1 if self._runs_are_whole else fragment.run):
                yield code.add(line, code.mul(I64(4 * fragment.run * tile.along + element), along))

    def _pitch(self) -> Value:
        """The bytes from one row or column to the next."""
        op, fragment = self._op, self.fragment
        if op.count > 2:
            op.require_defined(op.shadow(2, 32), layout.UNDEFINED_ADDRESS)
            return op.code.mul(op.code.zext(op.read(2, U32), I64), I64(fragment.kind.size))
        last = max(fragment.tiles)
        elements = 4 * fragment.run * (last.along + 1) if self._runs_are_whole else 8 * (last.across + 1)
        return I64(elements * fragment.kind.size)


@thread_instruction("wmma.load")
def load_fragment(op: ThreadOperation) -> None:
    matrix = op.require("a", "b", "c")
    transfer = _Transfer(op, matrix, _SUMS if matrix == "c" else (*SUM_TYPES, "f64"))
    meet_in_order(op, [])
    addresses = list(transfer.addresses(1, layout.READS))
    words = regrouped(op.code, op.load_each(addresses, transfer.space, transfer.access_bits), 32)
    board, lane = meet_in_order(op, words), op.lane
    values = regrouped(op.code, [board.word(lane, index) for index in range(len(words))], transfer.register_bits)
    for place, register in enumerate(op.items(0, transfer.registers)):
        value, shadow = values[place % len(values)]
        op.write(register, value, shadow=shadow)


@thread_instruction("wmma.store.d")
def store_fragment(op: ThreadOperation) -> None:
    transfer = _Transfer(op, "d", _SUMS)
    meet_in_order(op, [])
    values = [op.tracked(register, transfer.register_bits) for register in op.items(1, transfer.registers)]
    parts = regrouped(op.code, values, transfer.access_bits)
    for address, part in zip(transfer.addresses(0, layout.WRITES), parts, strict=True):
        op.store(address, transfer.space, [part])
    meet_in_order(op, [])
