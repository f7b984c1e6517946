"""Bitwise logic, shifts and bit fields."""

from ..ptx.syntax import Type
from ..translation.code import I1, I32, Code, Value
from ..translation.operation import U32, Operation
from .registry import BITS, INTEGERS, instruction


@instruction("and", "or", "xor", types=("pred", *BITS))
def bitwise(op: Operation) -> None:
    kind = op.take_type()
    combine = {"and": op.code.and_, "or": op.code.or_, "xor": op.code.xor}[op.opcode]
    op.write(0, combine(op.read(1, kind), op.read(2, kind)))


@instruction("not", types=("pred", *BITS))
def invert(op: Operation) -> None:
    op.write(0, op.code.not_(op.read(1, op.take_type())))


def _shifted(code: Code, value: Value, distance: Value, direction: str) -> Value:
    """`direction` is "shl", "lshr" or "ashr". Unlike LLVM's, a shift past the width is defined."""
    bits = value.type.width
    clamped = code.resize(code.intrinsic("umin", distance, I32(bits - 1)), bits)
    result = getattr(code, direction)(value, clamped)
    if direction == "ashr":
        return result
    return code.select(code.icmp_unsigned("<", distance, I32(bits)), result, value.type(0))


@instruction("shl", "shr", types=(*BITS, *INTEGERS))
def shift(op: Operation) -> None:
    kind = op.take_type()
    direction = "shl" if op.opcode == "shl" else "ashr" if kind.signed else "lshr"
    op.write(0, _shifted(op.code, op.read(1, kind), op.read(2, U32), direction))


@instruction("shf", types=["b32"])
def funnel_shift(op: Operation) -> None:
    code = op.code
    kind = op.take_type()
    both, distance = code.join([op.read(1, kind), op.read(2, kind)]), op.read(3, U32)
    wraps = op.require("wrap", "clamp") == "wrap"
    distance = code.resize(code.and_(distance, I32(31)) if wraps else code.intrinsic("umin", distance, I32(32)), 64)
    left = op.require("l", "r") == "l"
    op.write(0, code.split(code.shl(both, distance) if left else code.lshr(both, distance), 2)[left])


@instruction("popc", "clz", "brev", types=BITS)
def count_bits(op: Operation) -> None:
    value = op.read(1, op.take_type())
    if op.opcode == "brev":
        op.write(0, op.code.intrinsic("bitreverse", value))
        return
    count = op.code.intrinsic("ctpop", value) if op.opcode == "popc" else op.code.intrinsic("ctlz", value, I1(0))
    op.write(0, op.code.resize(count, 32))


def _field(op: Operation, kind: Type, position: int) -> tuple[Value, Value]:
    """A field's first bit, and a mask of as many low bits as it is long."""
    code = op.code
    start, length = (code.and_(op.read(place, U32), I32(255)) for place in (position, position + 1))
    return start, code.not_(_shifted(code, code.resize(I32(-1), kind.bits, signed=True), length, "shl"))


@instruction("bfe", types=("u32", "u64"))
def extract(op: Operation) -> None:
    kind = op.take_type()
    start, mask = _field(op, kind, 2)
    op.write(0, op.code.and_(_shifted(op.code, op.read(1, kind), start, "lshr"), mask))


@instruction("bfi", types=("b32", "b64"))
def insert(op: Operation) -> None:
    code = op.code
    kind = op.take_type()
    start, mask = _field(op, kind, 3)
    inserted = _shifted(code, code.and_(op.read(1, kind), mask), start, "shl")
    op.write(0, code.or_(inserted, code.and_(op.read(2, kind), code.not_(_shifted(code, mask, start, "shl")))))


@instruction("prmt", types=["b32"])
def permute(op: Operation) -> None:
    code = op.code
    kind = op.take_type()
    source, selector = code.join([op.read(1, kind), op.read(2, kind)]), op.read(3, kind)
    chosen = []
    for place in range(4):
        nibble = code.lshr(selector, I32(4 * place))
        byte = code.resize(code.lshr(source, code.resize(code.shl(code.and_(nibble, I32(7)), I32(3)), 64)), 8)
        chosen.append(code.select(code.nonzero(code.and_(nibble, I32(8))), code.ashr(byte, byte.type(7)), byte))
    op.write(0, code.join(chosen))
