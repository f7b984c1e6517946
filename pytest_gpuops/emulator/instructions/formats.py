"""Conversions between floating-point formats. A half is its bit pattern, an i16."""

from llvmlite import ir

from ..translation.code import F32, I16, I32, Code, Value

_HALF = ir.HalfType()


def is_nan(code: Code, value: Value) -> Value:
    return code.fcmp_unordered("uno", value, value)


def flush_denormal(code: Code, value: Value) -> Value:
    """Turn a denormal f32 into the zero of its sign."""
    bits = code.bits_of(value)
    is_normal = code.nonzero(code.and_(bits, I32(0x7F800000)))
    return code.bitcast(code.select(is_normal, bits, code.and_(bits, I32(0x80000000))), F32)


def half_to_float(code: Code, bits: Value, name: str) -> Value:
    if name == "bf16":
        return code.bitcast(code.shl(code.zext(bits, I32), I32(16)), F32)
    return code.fpext(code.bitcast(bits, _HALF), F32)


def to_half(code: Code, value: Value, name: str) -> Value:
    """Round an f32 or f64 to the nearest f16 or bf16."""
    if value.type != F32:
        value = _rounded_to_odd(code, value)
    if name == "bf16":
        bits = code.bits_of(value)
        bias = code.add(code.and_(code.lshr(bits, I32(16)), I32(1)), I32(0x7FFF))
        rounded = code.trunc(code.lshr(code.add(bits, bias), I32(16)), I16)
    else:
        rounded = code.bitcast(code.fptrunc(value, _HALF), I16)
    return code.select(is_nan(code, value), I16(0x7FFF), rounded)


def directed_float(code: Code, value: Value, mode: str) -> Value:
    """Round an f64 to f32 towards zero ("rz"), down ("rm") or up ("rp")."""
    nearest = code.fptrunc(value, F32)
    back, bits = code.fpext(nearest, value.type), code.bits_of(nearest)
    if mode == "rz":
        overshot = code.fcmp_ordered(">", code.intrinsic("fabs", back), code.intrinsic("fabs", value))
        step = I32(-1)
    else:
        overshot = code.fcmp_ordered(">" if mode == "rm" else "<", back, value)
        away = code.icmp_signed("<" if mode == "rm" else ">=", bits, I32(0))
        step = code.select(away, I32(1), I32(-1))
    return code.bitcast(code.select(overshot, code.add(bits, step), bits), F32)


def _rounded_to_odd(code: Code, value: Value) -> Value:
    """An f32 that rounds to a narrower format as the f64 itself would."""
    truncated = directed_float(code, value, "rz")
    inexact = code.fcmp_ordered("!=", code.fpext(truncated, value.type), value)
    return code.bitcast(code.or_(code.bits_of(truncated), code.zext(inexact, I32)), F32)
