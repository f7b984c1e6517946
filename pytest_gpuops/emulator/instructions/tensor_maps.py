"""Tensor maps that are made or changed on the device."""

from ...ptx import tensor_maps
from ..runtime.layout import layout
from ..translation.code import I32, I64, VOID, Value
from ..translation.shadows import Tracked, exact
from ..translation.thread_operation import ThreadOperation
from .fragments import meet_in_order
from .mbarrier import defined_operand
from .registry import thread_instruction

_BY_AXIS = {"box_dim": 5, "global_dim": 5, "global_stride": 4, "element_stride": 5}
_SINGLE = ("global_address", "rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode")
_SCOPES = ("cta", "cluster", "gpu", "sys")
# These two values of `elemtype` are stored as the float32 types, with a flag.
_TF32_AS_F32 = {layout.TENSOR_TF32: layout.TENSOR_F32, layout.TENSOR_TF32_FTZ: layout.TENSOR_F32_FTZ}


def _set_field(op: ThreadOperation, address: Value, pieces: list[tensor_maps.Bits], value: Value) -> None:
    code = op.code
    for start, width, skipped in pieces:
        place, mask = code.add(address, I64(start // 32 * 4)), (1 << width) - 1 << start % 32
        bits = code.shl(code.trunc(code.lshr(value, I64(skipped)), I32), I32(start % 32))
        if width == 32:
            op.store(place, "generic", [Tracked(bits)])
            continue
        ((old, shadow),) = op.load(place, "generic", 32)
        new = code.or_(code.and_(old, I32(~mask % 2**32)), code.and_(bits, I32(mask)))
        op.store(place, "generic", [Tracked(new, exact(shadow.bytes(code, 32)))])


@thread_instruction("tensormap.replace")
def replace(op: ThreadOperation) -> None:
    code = op.code
    op.require("tile")
    op.require("b1024")
    name = op.require(*_BY_AXIS, *_SINGLE)
    bits = op.take_type(["b32", "b64"]).bits
    address = op.address(0, op.take_space())
    axis = op.literal(1) if name in _BY_AXIS else 0
    if axis is None or not 0 <= axis < _BY_AXIS.get(name, 1):
        raise op.refuse(f"that dimension in the instruction `{op.instruction.name}`")
    value = code.resize(defined_operand(op, op.count - 1, bits), 64)
    if name == "elemtype" and (number := op.literal(1)) is not None:
        value = I64(_TF32_AS_F32.get(number, number))
        _set_field(op, address, tensor_maps.field("rounds_to_tf32"), I64(int(number in _TF32_AS_F32)))
    _set_field(op, address, tensor_maps.field(name, axis), code.sub(value, I64(int(name in tensor_maps.COUNTS))))


@thread_instruction("tensormap.cp_fenceproxy")
def copy_map(op: ThreadOperation) -> None:
    """Each lane copies one word."""
    code = op.code
    for modifier in ("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"):
        op.require(modifier)
    op.require(*_SCOPES)
    op.literal(2)
    meet_in_order(op, [])
    offset = code.zext(code.shl(op.lane, I32(2)), I64)
    word = op.load(code.add(op.address(1, "shared"), offset), "shared", 32)
    op.store(code.add(op.address(0, "global"), offset), "global", word)
    meet_in_order(op, [])


@thread_instruction("fence.proxy.tensormap::generic")
def fence_map(op: ThreadOperation) -> None:
    """Only the acquiring half is required, and it is taken to cover every map."""
    op.require(*_SCOPES)
    if op.require("acquire", "release") == "acquire":
        op.address(0, "generic")
        op.literal(1)
        op.code.external("gpuops_fence_proxy", VOID, op.thread, I32(layout.TENSOR_MAP))
