"""Integer arithmetic."""

from functools import reduce

from ...ptx.syntax import TYPES, Type
from ..translation.code import I1, I32, Code, Value
from ..translation.operation import U32, Operation
from .formats import elements
from .registry import INTEGERS, instruction

_PACKED = ("u16x2", "s16x2")
_WORDS = ("u32", "s32")
_CARRYING = (*_WORDS, "u64", "s64")


def clamped(code: Code, value: Value, kind: Type) -> Value:
    """The nearest value of a type to a wider, signed integer."""
    lowest = -(2 ** (kind.bits - 1)) if kind.signed else 0
    raised = code.intrinsic("smax", value, value.type(lowest))
    return code.resize(code.intrinsic("smin", raised, value.type(lowest + 2**kind.bits - 1)), kind.bits)


@instruction("add", "sub", types=INTEGERS)
@instruction("addc", "subc", types=_CARRYING)
def add(op: Operation) -> None:
    kind = op.take_type()
    _write_sum(op, op.read(1, kind), op.read(2, kind))


def _write_sum(op: Operation, a: Value, b: Value) -> None:
    """Add or subtract, saturating or with the carry flag as the instruction asks."""
    code = op.code
    action = "sub" if op.opcode.startswith("sub") else "add"
    takes_carry = op.opcode.endswith("c")
    gives_carry = op.opcode != "mad24" and op.flag("cc")
    if not takes_carry and not gives_carry:
        op.write(0, code.intrinsic(f"s{action}.sat", a, b) if op.flag("sat") else getattr(code, action)(a, b))
        return
    bits = a.type.width
    if action == "sub":  # A GPU adds the complement, so its flag is set if there was no borrow.
        b = code.not_(b)
    carry = op.read_carry() if takes_carry else I1(action == "sub")
    total, excess = code.split(reduce(code.add, [code.resize(term, 2 * bits) for term in (a, b, carry)]), 2)
    op.write(0, total)
    if gives_carry:
        op.write_carry(code.nonzero(excess))


@instruction("add", types=_PACKED)
def add_pairs(op: Operation) -> None:
    kind = op.take_type()
    a, b = (elements(op.code, op.read(position, kind), kind) for position in (1, 2))
    op.write(0, op.code.join(list(map(op.code.add, a, b))))


@instruction("min", "max", types=(*INTEGERS, *_PACKED))
def extreme(op: Operation) -> None:
    code = op.code
    kind = op.take_type()
    pairs = zip(*(elements(code, op.read(position, kind), kind) for position in (1, 2)), strict=True)
    results = [code.intrinsic(kind.name[0] + op.opcode, a, b) for a, b in pairs]
    if op.flag("relu"):
        results = [code.intrinsic("smax", result, result.type(0)) for result in results]
    op.write(0, code.join(results))


@instruction("neg", "abs", types=("s16", "s32", "s64"))
def unary(op: Operation) -> None:
    value = op.read(1, op.take_type())
    op.write(0, op.code.neg(value) if op.opcode == "neg" else op.code.intrinsic("abs", value, I1(0)))


@instruction("mul", "mad", types=INTEGERS)
@instruction("madc", types=_CARRYING)
@instruction("mul24", "mad24", types=_WORDS)
def multiply(op: Operation) -> None:
    product = _product(op, op.take_type())
    if op.opcode.startswith("mul"):
        op.write(0, product)
    else:
        _write_sum(op, product, op.read(3, TYPES[f"b{product.type.width}"]))


def _product(op: Operation, kind: Type) -> Value:
    code = op.code
    factors = [op.read(1, kind), op.read(2, kind)]
    part = op.require("lo", "hi", *(["wide"] if op.opcode in ("mul", "mad") else []))
    if op.opcode.endswith("24"):
        factors = [code.resize(factor, 24) for factor in factors]
    elif part == "lo":
        return code.mul(*factors)
    wide = code.mul(*(code.resize(factor, 2 * kind.bits, signed=kind.signed) for factor in factors))
    if part == "hi":
        wide = code.lshr(wide, wide.type(2 * factors[0].type.width - kind.bits))
    return wide if part == "wide" else code.resize(wide, kind.bits)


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


def _distance(code: Code, a: Value, b: Value, kind: Type) -> Value:
    sign = kind.name[0]
    return code.sub(code.intrinsic(f"{sign}max", a, b), code.intrinsic(f"{sign}min", a, b))


@instruction("sad", types=INTEGERS)
def add_distance(op: Operation) -> None:
    kind = op.take_type()
    op.write(0, op.code.add(_distance(op.code, op.read(1, kind), op.read(2, kind), kind), op.read(3, kind)))


@instruction("vabsdiff2", "vabsdiff4")
def packed_distances(op: Operation) -> None:
    """`__vabsdiffu4` and its kin. CUDA's SIMD intrinsics emit no other video instruction."""
    code = op.code
    for _ in range(3):
        op.take_type(["u32"])
    pairs = zip(*(code.split(op.read(position, U32), int(op.opcode[-1])) for position in (1, 2)), strict=True)
    distances = [_distance(code, a, b, U32) for a, b in pairs]
    if op.flag("add"):
        op.write(0, reduce(code.add, [code.zext(distance, I32) for distance in distances], op.read(3, U32)))
    else:
        op.operand(3)  # Unused without .add, but an operand that no handler takes is refused.
        op.write(0, code.join(distances))


@instruction("dp4a", "dp2a")
def dot_product(op: Operation) -> None:
    code = op.code

    def widened(position: int, count: int) -> list[Value]:
        kind = op.take_type(_WORDS)
        return [code.resize(part, 32, signed=kind.signed) for part in code.split(op.read(position, kind), count)]

    a, b = widened(1, int(op.opcode[2])), widened(2, 4)
    if op.opcode == "dp2a" and op.require("lo", "hi") == "hi":
        b = b[2:]
    op.write(0, reduce(code.add, map(code.mul, a, b), op.read(3, U32)))
