"""Definedness of values in registers. See layout.h for what a shadow byte holds."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from .code import I32, Code, Value

_MAX_PARTS = 4


@dataclass(frozen=True)
class Shadow:
    """Which bytes of a value are garbage, as IR that is emitted only when it is needed.

    If `exact`, the one part has a byte for each byte of the value. Otherwise the whole value is garbage
    if any byte of any part is. A chain of arithmetic on one input therefore costs nothing.
    """

    parts: tuple[Value, ...] = ()
    exact: bool = False

    def __bool__(self) -> bool:
        return bool(self.parts)

    def merged(self, code: Code, *others: "Shadow") -> "Shadow":
        parts = tuple(dict.fromkeys(part for shadow in (self, *others) for part in shadow.parts))
        return Shadow(parts if len(parts) <= _MAX_PARTS else (Shadow(parts).summary(code),))

    def summary(self, code: Code) -> Value:
        """An i32 that is nonzero if any byte is garbage."""
        words = [word for part in self.parts for word in code.split(part, max(part.type.width // 32, 1))]
        return reduce(code.or_, [code.resize(word, 32) for word in words] or [I32(0)])

    def bytes(self, code: Code, bits: int) -> Value:
        """The shadow of the value's low `bits`, or one byte for a predicate."""
        bits = max(bits, 8)
        if not self.parts:
            return ir.IntType(bits)(0)
        if self.exact:
            return code.resize(self.parts[0], bits)
        word = self.summary(code)
        for distance in (16, 8):
            word = code.or_(word, code.intrinsic("fshl", word, word, I32(distance)))
        return code.resize(word, bits) if bits <= 32 else code.join([word] * (bits // 32))

    def narrowed(self, code: Code, bits: int) -> "Shadow":
        return exact(self.bytes(code, bits)) if self.exact else self


def exact(shadow_bytes: Value) -> Shadow:
    return Shadow((shadow_bytes,), exact=True)


def byte_mask(pattern: int, size: int) -> int:
    """0xFF for each byte of `pattern` that has a bit set."""
    return sum(0xFF << 8 * byte for byte in range(size) if pattern >> 8 * byte & 0xFF)


DEFINED = Shadow()


class Tracked(NamedTuple):
    """An integer with its definedness."""

    value: Value
    shadow: Shadow = DEFINED
