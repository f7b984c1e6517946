"""Floating-point formats. A value of a format narrower than f32 is its bit pattern."""

from typing import NamedTuple

from llvmlite import ir

from ...ptx.syntax import Type
from ..translation.code import F32, F64, I1, I16, I32, I64, Code, Value
from .rounding import TO_WHOLE

_HALF = ir.HalfType()


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.fraction_bits

    @property
    def nan(self) -> int:
        """The one that a GPU makes."""
        return self.sign - 1

    @property
    def one(self) -> int:
        return self.bias << self.fraction_bits

    @property
    def largest(self) -> int:
        return self.nan - (1 << self.fraction_bits if self.has_infinity else 1)


FORMATS = {
    "f64": Format(11, 52),
    "f32": Format(8, 23),
    "tf32": Format(8, 10),
    "f16": Format(5, 10),
    "bf16": Format(8, 7),
    "e5m2": Format(5, 2),
    "e4m3": Format(4, 3, has_infinity=False),
}


def element_name(kind: Type) -> str:
    return kind.name.removesuffix("x2")


def elements(code: Code, value: Value, kind: Type) -> list[Value]:
    """The two halves of a packed type, the lower first, or else the value alone."""
    return code.split(value, 2) if kind.name.endswith("x2") else [value]


def is_nan(code: Code, value: Value) -> Value:
    return code.fcmp_unordered("uno", value, value)


def canonical(code: Code, value: Value) -> Value:
    """Replace any f32 NaN by a GPU's."""
    chosen = code.select(is_nan(code, value), code.bitcast(I32(FORMATS["f32"].nan), F32), value)
    chosen.set_metadata("prof", code.module.add_metadata(["branch_weights", I32(1), I32(2000)]))
    return chosen


def flush_denormal(code: Code, value: Value, name: str = "f32") -> Value:
    """Turn a denormal into the zero of its sign."""
    layout, bits = FORMATS[name], code.bits_of(value)
    is_normal = code.nonzero(code.and_(bits, bits.type(layout.largest + 1)))
    return code.bitcast(code.select(is_normal, bits, code.and_(bits, bits.type(layout.sign))), value.type)


def saturated(code: Code, value: Value) -> Value:
    """Clamp to [0, 1]. NaN gives 0."""
    positive = code.select(code.fcmp_ordered(">", value, value.type(0)), value, value.type(0))
    return code.select(code.fcmp_ordered("<", positive, value.type(1)), positive, value.type(1))


def rectified(code: Code, value: Value) -> Value:
    """Turn what is negative into 0, and keep NaN."""
    return code.select(code.fcmp_ordered("<=", value, value.type(0)), value.type(0), value)


def to_float(code: Code, value: Value, name: str) -> Value:
    """Widen to f32, exactly. An f32 or f64 stays as it is."""
    if name in ("f32", "f64"):
        return value
    if name == "bf16":
        return code.bitcast(code.shl(code.zext(value, I32), I32(16)), F32)
    if name == "f16":
        return code.fpext(code.bitcast(value, _HALF), F32)
    top = code.shl(code.zext(value, I16), I16(8))
    if name == "e5m2":
        return to_float(code, top, "f16")
    # One more exponent bit makes an e4m3 an f16 that is 2^8 too small.
    small = code.and_(code.ashr(top, I16(1)), I16(0xBFFF))
    is_number = code.icmp_unsigned("!=", code.and_(top, I16(0x7F00)), I16(0x7F00))
    return code.select(is_number, code.fmul(to_float(code, small, "f16"), F32(256)), F32(float("nan")))


def narrowed(code: Code, value: Value, name: str, mode: str = "rn", *, finite: bool = False) -> Value:
    """Round an f32 or f64 to a narrower format. With `finite`, the largest number stands for an infinity."""
    layout = FORMATS[name]
    if value.type != F32 or layout.sign != 0x8000 or mode != "rn" or finite:
        bits = _rounded(code, code.fpext(value, F64), layout, mode, finite=finite)
    elif name == "f16":
        bits = code.bitcast(code.fptrunc(value, _HALF), I16)
    else:
        wide = code.bits_of(value)
        bias = code.add(code.and_(code.lshr(wide, I32(16)), I32(1)), I32(0x7FFF))
        bits = code.trunc(code.lshr(code.add(wide, bias), I32(16)), I16)
    return code.select(is_nan(code, value), bits.type(layout.nan), bits)


def _rounded(code: Code, value: Value, layout: Format, mode: str, *, finite: bool) -> Value:
    """Count the value in units of its last place. A carry out of the fraction raises the exponent by itself."""
    bits = code.bits_of(value)
    lowest = I64(1024 - layout.bias)
    exponent = code.intrinsic("umax", code.and_(code.lshr(bits, I64(52)), I64(0x7FF)), lowest)
    scale = code.bitcast(code.shl(code.sub(I64(2046 + layout.fraction_bits), exponent), I64(52)), F64)
    units = code.intrinsic("fabs", code.intrinsic(TO_WHOLE[mode], code.fmul(value, scale)))
    is_finite = code.fcmp_ordered("<", units, F64(float("inf")))
    fraction = code.fptosi(code.select(is_finite, units, F64(0)), I64)
    magnitude = code.add(code.shl(code.sub(exponent, lowest), I64(layout.fraction_bits)), fraction)
    is_negative = code.icmp_signed("<", bits, I64(0))
    rounds_away = {"rz": I1(0), "rm": is_negative, "rp": code.not_(is_negative)}.get(mode, I1(1))
    overflows = I1(0) if finite else code.or_(rounds_away, code.not_(is_finite))
    magnitude = code.intrinsic("umin", magnitude, code.add(I64(layout.largest), code.zext(overflows, I64)))
    signed = code.or_(magnitude, code.select(is_negative, I64(layout.sign), I64(0)))
    return code.resize(signed, layout.sign.bit_length())
