"""Products on the tensor cores. runtime/matrices.h does the arithmetic."""

from collections.abc import Sequence
from typing import NamedTuple

from ...ptx.syntax import TYPES, Operand, Type
from ..runtime.layout import layout
from ..translation.code import F32, I64
from ..translation.shadows import Tracked
from ..translation.thread_operation import Board, ThreadOperation
from .formats import narrowed, to_float
from .fragments import Fragment, Shape, left_fragment, right_fragment, sum_fragment, take_shape
from .pieces import join, split
from .registry import thread_instruction

_BYTE_SHAPES = {Shape(8, 8, 16), Shape(16, 8, 16), Shape(16, 8, 32)}
_SHAPES = {
    "f16": {Shape(16, 8, 8), Shape(16, 8, 16)},
    "bf16": {Shape(16, 8, 8), Shape(16, 8, 16)},
    "tf32": {Shape(16, 8, 4), Shape(16, 8, 8)},
    "s8": _BYTE_SHAPES,
    "u8": _BYTE_SHAPES,
    "e4m3": {Shape(16, 8, 16), Shape(16, 8, 32)},
    "e5m2": {Shape(16, 8, 16), Shape(16, 8, 32)},
}
SUMS = ("f16", "f32", "s32")
SUM_TYPES = {"f16": ("f16", "f32"), "bf16": ("f32",), "tf32": ("f32",), "s8": ("s32",), "u8": ("s32",)}
# With the two types that `wmma` lacks.
ALL_SUM_TYPES = SUM_TYPES | {"e4m3": ("f16", "f32"), "e5m2": ("f16", "f32")}


def partner_types(left: Type) -> tuple[str, ...]:
    """The types that the right factor may have."""
    return next((pair for pair in (("s8", "u8"), ("e4m3", "e5m2")) if left.name in pair), (left.name,))


class Matrix(NamedTuple):
    kind: Type
    registers: Sequence[Operand]


@thread_instruction("mma.sync", types=SUMS)
def mma(op: ThreadOperation) -> None:
    for modifier in ("aligned", "row", "col"):
        op.require(modifier)
    result, left = op.take_type(SUMS), op.take_type(_SHAPES)
    shape = take_shape(op, _SHAPES[left.name])
    right = op.take_type(partner_types(left))
    start = op.take_type([result.name])
    if result.name not in ALL_SUM_TYPES[left.name]:
        raise op.refuse()
    fragments = [
        sum_fragment(shape, result),
        left_fragment(shape, left),
        right_fragment(shape, right),
        sum_fragment(shape, start),
    ]
    matrices = [Matrix(part.kind, op.items(position, part.registers)) for position, part in enumerate(fragments)]
    multiply(op, shape, *matrices, step=shape.k)


def multiply(
    op: ThreadOperation, shape: Shape, result: Matrix, left: Matrix, right: Matrix, start: Matrix, *, step: int
) -> None:
    """Set `result` to `left` times `right` plus `start`, rounding after every `step` terms."""
    code = op.code
    rows, columns = left_fragment(shape, left.kind), right_fragment(shape, right.kind)
    words = [*_line_by_line(op, rows, left), *_line_by_line(op, columns, right)]
    inner = start.kind if start.kind == result.kind else TYPES["f32"]
    for register in start.registers:
        for value, shadow in split(code, op.tracked(register, 32), 32 // start.kind.bits):
            value = value if start.kind == inner else code.bits_of(to_float(code, value, start.kind.name))
            words.append(Tracked(code.resize(value, 32), shadow))
    product = layout.MatrixProduct(
        *(getattr(layout, kind.name.upper()) for kind in (left.kind, right.kind, inner)),
        row_tiles=shape.m // 8,
        column_tiles=shape.n // 8,
        depth_tiles=shape.k // (4 * rows.run),
        step=step,
        saturates=result.kind.name == "s32" and op.flag("satfinite"),
    )
    code.write(code.field(op.thread, "Thread.data"), I64(int.from_bytes(bytes(product), "little")))
    op.meet(layout.MULTIPLY, words, members=None)
    board, lane = Board(code, op.thread), op.lane
    count = 32 // result.kind.bits
    for place, register in enumerate(result.registers):
        sums = []
        for value, shadow in (board.word(lane, place * count + part) for part in range(count)):
            value = value if result.kind == inner else narrowed(code, code.bitcast(value, F32), result.kind.name)
            sums.append(Tracked(code.resize(value, result.kind.bits), shadow))
        value, shadow = join(code, sums)
        op.write(register, value, shadow=shadow)


def _line_by_line(op: ThreadOperation, fragment: Fragment, matrix: Matrix) -> list[Tracked]:
    registers = dict(zip(fragment.tiles, matrix.registers, strict=False))
    return [op.tracked(registers[tile], 32) for tile in sorted(registers)]
