"""Moves 8 x 8 matrices of 16-bit elements. In memory each row is 16 bytes, whose address one lane gives."""

from collections.abc import Callable

from ...ptx.syntax import Operand
from ..translation.code import I32, Code, Value
from ..translation.shadows import Tracked
from ..translation.thread_operation import Board, ThreadOperation
from .fragments import meet_in_order
from .pieces import half_of, join
from .registry import thread_instruction

# Given a row and the number of a pair of elements in it, gives that pair.
_Reader = Callable[[Value, Value], Tracked]


def _take_common(op: ThreadOperation) -> None:
    for modifier in ("sync", "aligned", "m8n8", "b16"):
        op.require(modifier)


def _take_count(op: ThreadOperation) -> int:
    return int(op.require("x1", "x2", "x4")[1:])


def _pair(code: Code, read: _Reader, row: Value, pair: Value, *, transposed: bool) -> Tracked:
    """Elements 2 `pair` and 2 `pair` + 1 of a row of the matrix, or of its transpose."""
    if not transposed:
        return read(row, pair)
    first = code.shl(pair, I32(1))
    words = [read(source_row, code.lshr(row, I32(1))) for source_row in (first, code.add(first, I32(1)))]
    return join(code, [half_of(code, word, row) for word in words])


def _in_registers(code: Code, board: Board, matrix: int | Value) -> _Reader:
    return lambda row, pair: board.word(code.add(code.shl(row, I32(2)), pair), matrix)


def _in_rows(code: Code, board: Board, matrix: int) -> _Reader:
    return lambda row, pair: board.word(code.add(row, I32(8 * matrix)), pair)


def _write_own_pair(op: ThreadOperation, register: Operand, read: _Reader, *, transposed: bool) -> None:
    code, lane = op.code, op.lane
    value, shadow = _pair(code, read, code.lshr(lane, I32(2)), code.and_(lane, I32(3)), transposed=transposed)
    op.write(register, value, shadow=shadow)


@thread_instruction("ldmatrix")
def load_matrices(op: ThreadOperation) -> None:
    code = op.code
    _take_common(op)
    count, transposed, space = _take_count(op), op.flag("trans"), op.take_space()
    meet_in_order(op, [])
    address = op.address(1, space)
    data, shadow = code.reserve(16), code.reserve(16)
    with code.when(code.icmp_unsigned("<", op.lane, I32(8 * count))):
        op.pack(data, shadow, op.load(address, space, 64, 2))
    board = meet_in_order(op, op.unpack(data, shadow, 32, 4))
    for matrix, register in enumerate(op.items(0, count)):
        _write_own_pair(op, register, _in_rows(code, board, matrix), transposed=transposed)


@thread_instruction("stmatrix")
def store_matrices(op: ThreadOperation) -> None:
    code = op.code
    _take_common(op)
    count, transposed, space = _take_count(op), op.flag("trans"), op.take_space()
    board = meet_in_order(op, [op.tracked(register, 32) for register in op.items(1, count)])
    address, lane = op.address(0, space), op.lane
    with code.when(code.icmp_unsigned("<", lane, I32(8 * count))):
        read, row = _in_registers(code, board, code.lshr(lane, I32(3))), code.and_(lane, I32(7))
        op.store(address, space, [_pair(code, read, row, I32(pair), transposed=transposed) for pair in range(4)])
    meet_in_order(op, [])


@thread_instruction("movmatrix")
def transpose_matrix(op: ThreadOperation) -> None:
    _take_common(op)
    op.require("trans")
    board = meet_in_order(op, [op.tracked(1, 32)])
    _write_own_pair(op, op.operand(0), _in_registers(op.code, board, 0), transposed=True)
