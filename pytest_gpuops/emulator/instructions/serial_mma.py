"""The matrix products that an H100 computes one fused multiply-add at a time: doubles, and the oldest shape."""

from collections.abc import Sequence

from ...ptx.syntax import TYPES
from ..translation.code import F32, F64, I32, Code, Value
from ..translation.shadows import Tracked
from ..translation.thread_operation import ThreadOperation
from .formats import canonical, to_float
from .fragments import Shape, left_fragment, meet_in_order, right_fragment, sum_fragment, take_shape
from .pieces import half_of, join, split
from .registry import thread_instruction

_DOUBLE = TYPES["f64"]
_DOUBLE_SHAPES = (Shape(8, 8, 4), Shape(16, 8, 4), Shape(16, 8, 8))


def _dot(code: Code, start: Tracked, row: Sequence[Tracked], column: Sequence[Tracked]) -> Tracked:
    """Here the values are IR floats."""
    total = start.value
    for a, b in zip(row, column, strict=True):
        total = code.intrinsic("fma", a.value, b.value, total)
    return Tracked(total, start.shadow.merged(code, *(term.shadow for term in (*row, *column))))


@thread_instruction("mma.sync", "wmma.mma.sync", types=["f64"])
def multiply_doubles(op: ThreadOperation) -> None:
    code = op.code
    op.require("aligned")
    op.take("rn")
    for _ in "ab":
        op.require("row", "col")
    for _ in "dabc":
        op.take_type(["f64"])
    shape = take_shape(op, _DOUBLE_SHAPES)
    rows, columns, sums = (fragment(shape, _DOUBLE) for fragment in (left_fragment, right_fragment, sum_fragment))
    registers = [*op.items(1, rows.registers), *op.items(2, columns.registers)]
    board = meet_in_order(op, [word for register in registers for word in split(code, op.tracked(register, 64), 2)])

    def line(places: list[int], first_lane: Value) -> list[Tracked]:
        lanes = [code.add(first_lane, I32(member)) for member in range(4)]
        pairs = [[board.word(lane, 2 * place + word) for word in (0, 1)] for place in places for lane in lanes]
        return [Tracked(code.bitcast(value, F64), shadow) for value, shadow in (join(code, pair) for pair in pairs)]

    lane = op.lane
    column_places = list(range(rows.registers, len(registers)))
    first_column = code.shl(code.and_(lane, I32(3)), I32(3))
    own_columns = [line(column_places, code.add(first_column, I32(4 * place))) for place in (0, 1)]
    results = []
    for place, register in enumerate(op.items(3, sums.registers)):
        row_places = [index for index, tile in enumerate(rows.tiles) if tile.across == place // 2]
        start = Tracked(op.read(register, _DOUBLE), op.shadow(register, 64))
        results.append(_dot(code, start, line(row_places, code.and_(lane, I32(28))), own_columns[place % 2]))
    for register, (value, shadow) in zip(op.items(0, sums.registers), results, strict=True):
        op.write(register, value, shadow=shadow)


@thread_instruction("mma.sync.aligned.m8n8k4", types=["f32"])
def multiply_in_quad_pairs(op: ThreadOperation) -> None:
    """Four products at once. Lanes 4 i to 4 i + 3 and the four 16 further on hold one of them."""
    code = op.code
    whole_lines = [op.require("row", "col") == usual for usual in ("row", "col")]
    for name in ("f32", "f16", "f16", "f32"):
        op.take_type([name])
    board = meet_in_order(op, [op.tracked(register, 32) for position in (1, 2) for register in op.items(position, 2)])
    lane = op.lane

    def line(factor: int, index: Value) -> list[Tracked]:
        """A lane holds either a whole line, or one step of four lines."""
        quad = code.or_(code.and_(lane, I32(12)), code.shl(code.and_(index, I32(4)), I32(2)))
        terms = []
        for step in range(4):
            member, element = code.and_(index, I32(3)), I32(step)
            if not whole_lines[factor]:
                member, element = element, member
            word = board.word(code.or_(quad, member), code.add(code.lshr(element, I32(1)), I32(2 * factor)))
            value, shadow = half_of(code, word, element)
            terms.append(Tracked(to_float(code, value, "f16"), shadow))
        return terms

    first_row = code.or_(code.lshr(code.and_(lane, I32(16)), I32(2)), code.and_(lane, I32(1)))
    first_column = code.and_(lane, I32(2))
    results = []
    for place, register in enumerate(op.items(3, 8)):
        row, column = code.or_(first_row, I32(place & 2)), code.or_(first_column, I32(place & 5))
        total, shadow = _dot(code, Tracked(F32(0), op.shadow(register, 32)), line(0, row), line(1, column))
        results.append(Tracked(canonical(code, code.fadd(total, op.read(register, TYPES["f32"]))), shadow))
    for register, (value, shadow) in zip(op.items(0, 8), results, strict=True):
        op.write(register, value, shadow=shadow)
