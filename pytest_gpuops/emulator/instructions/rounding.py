"""Rounding towards zero ("rz"), down ("rm") and up ("rp"), which the host's ordinary arithmetic lacks."""

from collections.abc import Callable, Sequence

from ..translation.code import F32, F64, I32, I64, VOID, Code, Value

DIRECTED = ("rz", "rm", "rp")
ROUNDINGS = ("rn", *DIRECTED)
TO_WHOLE = {"rn": "rint", "rz": "trunc", "rm": "floor", "rp": "ceil"}
_HOST_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}


def directed_float(code: Code, value: Value, mode: str) -> Value:
    """Round an f64 to f32."""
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


def odd_sum(code: Code, a: Value, b: Value, mode: str) -> Value:
    """An f64 that rounds to any narrower format as the exact sum would: if inexact, its last bit is set."""
    if mode == "rm":  # where x - x is -0
        return code.fneg(odd_sum(code, code.fneg(a), code.fneg(b), "rp"))
    total = code.fadd(a, b)
    b_part = code.fsub(total, a)
    error = code.fadd(code.fsub(a, code.fsub(total, b_part)), code.fsub(b, b_part))
    bits = code.bits_of(total)
    truncated = code.sub(bits, code.lshr(code.xor(bits, code.bits_of(error)), I64(63)))
    inexact = code.fcmp_ordered("!=", error, F64(0))
    return code.bitcast(code.select(inexact, code.or_(truncated, I64(1)), bits), F64)


def in_host_mode(code: Code, mode: str, compute: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """Compute an f64 with the processor set to this mode. That is slow, but there is no wider format to use."""
    scratch = code.reserve(8)

    def pinned(value: Value) -> Value:
        """LLVM would move plain arithmetic across the change of mode, or fold it."""
        code.write(scratch, value)
        return code.bitcast(code.load_atomic(scratch, "acquire", 8, typ=I64), F64)

    code.external("llvm.set.rounding", VOID, I32(_HOST_MODES[mode]))
    result = pinned(compute(code, *map(pinned, operands)))
    code.external("llvm.set.rounding", VOID, I32(_HOST_MODES["rn"]))
    return result
