"""Floating-point arithmetic."""

from collections.abc import Callable

from ..ptx.syntax import Type
from ..translation.code import F32, F64, Code, Value
from ..translation.operation import Operation
from .formats import directed_float, flush_denormal, half_to_float, to_half
from .registry import FLOATS, HALVES, instruction

_ARITHMETIC: dict[str, tuple[int, Callable[..., Value]]] = {
    "add": (2, Code.fadd),
    "sub": (2, Code.fsub),
    "mul": (2, Code.fmul),
    "div": (2, Code.fdiv),
    "fma": (3, lambda code, *operands: code.intrinsic("fma", *operands)),
    "neg": (1, Code.fneg),
    "abs": (1, lambda code, a: code.intrinsic("fabs", a)),
    "min": (2, lambda code, a, b: code.intrinsic("minimumnum", a, b)),
    "max": (2, lambda code, a, b: code.intrinsic("maximumnum", a, b)),
    "copysign": (2, lambda code, a, b: code.intrinsic("copysign", b, a)),
    "rcp": (1, lambda code, a: code.fdiv(a.type(1), a)),
    "sqrt": (1, lambda code, a: code.intrinsic("sqrt", a)),
    "rsqrt": (1, lambda code, a: code.fdiv(a.type(1), code.intrinsic("sqrt", a))),
    "ex2": (1, lambda code, a: code.intrinsic("exp2", a)),
    "lg2": (1, lambda code, a: code.intrinsic("log2", a)),
    "sin": (1, lambda code, a: code.intrinsic("sin", a)),
    "cos": (1, lambda code, a: code.intrinsic("cos", a)),
    "tanh": (1, lambda code, a: code.intrinsic("tanh", a)),
}


def saturated(code: Code, value: Value) -> Value:
    """Clamp to [0, 1]. NaN gives 0."""
    positive = code.select(code.fcmp_ordered(">", value, value.type(0)), value, value.type(0))
    return code.select(code.fcmp_ordered("<", positive, value.type(1)), positive, value.type(1))


def take_flush(op: Operation, kind: Type) -> Callable[[Value], Value]:
    if op.flag("ftz") and kind.name == "f32":
        return lambda value: flush_denormal(op.code, value)
    return lambda value: value


@instruction(*_ARITHMETIC, types=FLOATS)
def arithmetic(op: Operation) -> None:
    code = op.code
    kind = op.take_type()
    flush = take_flush(op, kind)
    count, compute = _ARITHMETIC[op.opcode]
    operands = [flush(op.read(position + 1, kind)) for position in range(count)]
    op.take("rn", "approx", "full")
    if kind.name == "f32" and (mode := op.take("rz", "rm", "rp")):
        result = directed_float(code, compute(code, *(code.fpext(operand, F64) for operand in operands)), mode)
    else:
        result = compute(code, *operands)
    op.write(0, saturated(code, flush(result)) if op.flag("sat") else flush(result))


@instruction("add", "sub", "mul", "fma", "neg", "abs", "min", "max", types=HALVES)
def half_arithmetic(op: Operation) -> None:
    code = op.code
    kind = op.take_type()
    name = kind.name.removesuffix("x2")
    count, compute = _ARITHMETIC[op.opcode]
    op.take("rn")
    operands = [code.split(op.read(position + 1, kind), kind.bits // 16) for position in range(count)]
    wide = F64 if op.opcode == "fma" else F32
    results = [
        to_half(code, compute(code, *(code.fpext(half_to_float(code, half, name), wide) for half in halves)), name)
        for halves in zip(*operands, strict=True)
    ]
    op.write(0, code.join(results))
