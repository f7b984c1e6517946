"""Cuts and joins integers together with their shadows."""

from collections.abc import Sequence

from ..translation.code import I32, Code, Value
from ..translation.shadows import Tracked, exact


def split(code: Code, whole: Tracked, count: int) -> list[Tracked]:
    """Cut a value and its shadow into equal parts, the lowest first."""
    shadows = code.split(whole.shadow.bytes(code, whole.value.type.width), count)
    return list(map(Tracked, code.split(whole.value, count), map(exact, shadows)))


def join(code: Code, parts: Sequence[Tracked]) -> Tracked:
    shadows = [part.shadow.bytes(code, part.value.type.width) for part in parts]
    return Tracked(code.join([part.value for part in parts]), exact(code.join(shadows)))


def regrouped(code: Code, parts: list[Tracked], bits: int) -> list[Tracked]:
    """The same bits in pieces of another size."""
    given = parts[0].value.type.width
    if given >= bits:
        return [piece for part in parts for piece in split(code, part, given // bits)]
    count = bits // given
    return [join(code, parts[first : first + count]) for first in range(0, len(parts), count)]


def half_of(code: Code, word: Tracked, column: Value) -> Tracked:
    """The element in an even or an odd column."""
    is_odd = code.nonzero(code.and_(column, I32(1)))
    low, high = split(code, word, 2)
    shadow = code.select(is_odd, high.shadow.bytes(code, 16), low.shadow.bytes(code, 16))
    return Tracked(code.select(is_odd, high.value, low.value), exact(shadow))
