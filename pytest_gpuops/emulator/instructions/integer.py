"""Integer arithmetic."""

from ..ptx.syntax import TYPES, Type
from ..translation.code import I1, Value
from ..translation.operation import Operation
from .registry import INTEGERS, instruction


@instruction("add", "sub", "min", "max", types=INTEGERS)
def binary(op: Operation) -> None:
    kind = op.take_type()
    a, b = op.read(1, kind), op.read(2, kind)
    if op.opcode in ("min", "max"):
        op.write(0, op.code.intrinsic(kind.name[0] + op.opcode, a, b))
    else:
        op.write(0, op.code.add(a, b) if op.opcode == "add" else op.code.sub(a, b))


@instruction("neg", "abs", types=INTEGERS)
def unary(op: Operation) -> None:
    value = op.read(1, op.take_type())
    op.write(0, op.code.neg(value) if op.opcode == "neg" else op.code.intrinsic("abs", value, I1(0)))


@instruction("mul", "mad", types=INTEGERS)
def multiply(op: Operation) -> None:
    kind = op.take_type()
    product = _product(op, kind, op.require("lo", "hi", "wide"))
    if op.opcode == "mad":
        product = op.code.add(product, op.read(3, TYPES[f"b{product.type.width}"]))
    op.write(0, product)


def _product(op: Operation, kind: Type, part: str) -> Value:
    code = op.code
    a, b = op.read(1, kind), op.read(2, kind)
    if part == "lo":
        return code.mul(a, b)
    wide = code.mul(*(code.resize(factor, 2 * kind.bits, signed=kind.signed) for factor in (a, b)))
    return wide if part == "wide" else code.split(wide, 2)[1]


@instruction("div", "rem", types=INTEGERS)
def divide(op: Operation) -> None:
    """The host would trap on a zero divisor and on overflow. A GPU gives all ones, and wraps."""
    code = op.code
    kind = op.take_type()
    a, b = op.read(1, kind), op.read(2, kind)
    by_zero = code.not_(code.nonzero(b))
    unsafe = by_zero
    if kind.signed:
        lowest = code.icmp_signed("==", a, a.type(1 << kind.bits - 1))
        unsafe = code.or_(by_zero, code.and_(lowest, code.icmp_signed("==", b, b.type(-1))))
    result = getattr(code, kind.name[0] + op.opcode)(a, code.select(unsafe, b.type(1), b))
    op.write(0, code.select(by_zero, a.type(-1), result))
