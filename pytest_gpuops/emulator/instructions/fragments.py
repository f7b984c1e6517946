"""How the lanes of a warp share a matrix, on an H100.

A matrix is cut into tiles of 8 lines: rows of the left factor and of the sum, columns of the right factor.
Lanes 4 i to 4 i + 3 hold line i of a tile, each a run of neighbouring elements. A run of a factor fills one
register. A run of the sum is two elements, so it fills two registers unless they are halves.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...ptx.syntax import Type
from ..runtime.layout import layout
from ..translation.operation import Operation
from ..translation.shadows import Tracked
from ..translation.thread_operation import Board, ThreadOperation


class Shape(NamedTuple):
    """An m x k matrix times a k x n one."""

    m: int
    n: int
    k: int


class Tile(NamedTuple):
    across: int  # counts lines, in eights
    along: int


def take_shape(op: Operation, shapes: Iterable[Shape]) -> Shape:
    by_name = {f"m{shape.m}n{shape.n}k{shape.k}": shape for shape in shapes}
    return by_name[op.require(*by_name)]


def meet_in_order(op: ThreadOperation, words: Sequence[Tracked]) -> Board:
    """Exchange words, and order memory as __syncwarp does: a warp makes a matrix's accesses as one."""
    op.meet(layout.ORDERED_EXCHANGE, words, members=None)
    return Board(op.code, op.thread)


def register_bits(kind: Type) -> int:
    return max(kind.bits, 32)


@dataclass(frozen=True)
class Fragment:
    kind: Type
    run: int
    tiles: list[Tile]  # in the order of the registers

    @property
    def registers(self) -> int:
        return len(self.tiles) * self.run * self.kind.bits // register_bits(self.kind)


def left_fragment(shape: Shape, kind: Type) -> Fragment:
    """Each 16 rows come whole, and in them the tiles go down first."""
    run = register_bits(kind) // kind.bits
    pair = min(shape.m // 8, 2)
    tiles = [
        Tile(first + lower, along)
        for first in range(0, shape.m // 8, pair)
        for along in range(shape.k // (4 * run))
        for lower in range(pair)
    ]
    return Fragment(kind, run, tiles)


def right_fragment(shape: Shape, kind: Type) -> Fragment:
    run = register_bits(kind) // kind.bits
    tiles = [Tile(across, along) for across in range(shape.n // 8) for along in range(shape.k // (4 * run))]
    return Fragment(kind, run, tiles)


def sum_fragment(shape: Shape, kind: Type) -> Fragment:
    return Fragment(kind, 2, [Tile(across, along) for along in range(shape.n // 8) for across in range(shape.m // 8)])
