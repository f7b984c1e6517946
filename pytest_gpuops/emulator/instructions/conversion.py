"""Conversions between types."""

from ..ptx.syntax import Type
from ..translation.code import F32, F64, Value
from ..translation.operation import Operation, ir_type
from .floating import saturated
from .formats import directed_float, flush_denormal, half_to_float, to_half
from .registry import FLOATS, INTEGERS, instruction

_WHOLE = ("u8", "s8", *INTEGERS)
_SCALARS = (*_WHOLE, *FLOATS, "f16", "bf16")
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


@instruction("cvt")
def convert(op: Operation) -> None:
    code = op.code
    result, source = op.take_type((*_SCALARS, "f16x2", "bf16x2")), op.take_type(_SCALARS)
    if result.name.endswith("x2"):
        op.require("rn")
        op.write(0, code.join([to_half(code, op.read(place, source), result.name[:-2]) for place in (2, 1)]))
    elif source.name not in _WHOLE:
        op.write(0, _from_float(op, result, source), signed=result.signed)
    elif result.name in _WHOLE:
        op.write(0, code.resize(op.read(1, source), result.bits, signed=source.signed), signed=result.signed)
    else:
        op.require("rn")
        value = (code.sitofp if source.signed else code.uitofp)(op.read(1, source), F32 if result.bits == 32 else F64)
        op.write(0, value if result.name in FLOATS else to_half(code, value, result.name))


def _from_float(op: Operation, result: Type, source: Type) -> Value:
    code = op.code
    flushes = op.flag("ftz")
    value = op.read(1, source)
    if source.name not in FLOATS:
        value = half_to_float(code, value, source.name)
    elif flushes and source.name == "f32":
        value = flush_denormal(code, value)
    if mode := op.take(*_TO_WHOLE):
        value = code.intrinsic(_TO_WHOLE[mode], value)
    if result.name in _WHOLE:
        op.take("sat")
        name = f"llvm.fpto{result.name[0]}i.sat.i{result.bits}.{value.type.intrinsic_name}"
        return code.external(name, ir_type(result), value)
    if op.flag("sat"):
        value = saturated(code, value)
    op.take("rn")
    if result.name not in FLOATS:
        return to_half(code, value, result.name)
    if result.name == "f64":
        return code.fpext(value, F64)
    if value.type == F64:
        mode = op.take("rz", "rm", "rp")
        value = directed_float(code, value, mode) if mode else code.fptrunc(value, F32)
    return flush_denormal(code, value) if flushes else value
