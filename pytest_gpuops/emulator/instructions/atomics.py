"""Atomic updates. One thread runs at a time, so a load and a store make one."""

from functools import partial

from ...ptx.syntax import Type
from ..runtime.layout import layout
from ..translation.code import I64, Code, Value
from ..translation.operation import ir_type
from ..translation.shadows import Shadow, Tracked, exact
from ..translation.thread_operation import ThreadOperation
from .formats import canonical, element_name, elements, flush_denormal, narrowed, to_float
from .memory import loading, take_cache_hints, take_strength
from .registry import FLOATS, HALVES, thread_instruction

_WORDS = ("u32", "s32", "u64", "s64")
_TYPES = {
    "add": (*_WORDS, *FLOATS, *HALVES),
    "min": (*_WORDS, *HALVES),
    "max": (*_WORDS, *HALVES),
    "inc": ("u32",),
    "dec": ("u32",),
    "and": ("b32", "b64"),
    "or": ("b32", "b64"),
    "xor": ("b32", "b64"),
    # PTX lacks the narrowest of these. translation/small_atomics.py writes them.
    "exch": ("b8", "b16", "b32", "b64", "b128"),
    "cas": ("b8", "b16", "b32", "b64", "b128"),
}


@thread_instruction("atom", "red")
def atomic(op: ThreadOperation) -> None:
    code = op.code
    if op.activation.loads.signals.finishes_an_update(op.instruction):
        op.give_way()
    first = int(op.opcode == "atom")
    space = op.take_space()
    take_cache_hints(op)
    action = op.require(*_TYPES)
    kind = op.take_type(_TYPES[action])
    op.take("noftz")
    count = int((op.take("v2", "v4", "v8") or "v1")[1:])
    address = op.address(first, space)
    operands = [op.tracked(item, kind.bits) for item in op.items(first + 1, count)]
    order = op.take("relaxed", "acquire", "release", "acq_rel")
    flags = layout.WRITES | take_strength(op, order, address)
    if any(map(op.activation.data.is_used, op.instruction.writes)):
        flags |= layout.READS
    with loading(op, order, flags):
        olds = op.load(address, space, kind.bits, count, flags)
    if action == "exch":
        news = operands
    elif action == "cas":
        news = [_swapped(code, olds[0], operands[0], op.tracked(first + 2, kind.bits))]
    else:
        news = [
            Tracked(updated(op, action, kind, address, old.value, operand.value), _mixed(code, kind, old, operand))
            for old, operand in zip(olds, operands, strict=True)
        ]
    op.store(address, space, news, flags)
    if first:
        for result, old in zip(op.items(0, count), olds, strict=True):
            op.write(result, old.value, shadow=old.shadow)


def _mixed(code: Code, kind: Type, old: Tracked, operand: Tracked) -> Shadow:
    """An update of one half of a word, as `atomicAdd` makes for a __half, must not spoil the other half."""
    if kind.name[0] == "b" or kind.name.endswith("x2"):
        return exact(code.or_(old.shadow.bytes(code, kind.bits), operand.shadow.bytes(code, kind.bits)))
    return old.shadow.merged(code, operand.shadow)


def _swapped(code: Code, old: Tracked, expected: Tracked, new: Tracked) -> Tracked:
    bits = old.value.type.width
    equal = code.icmp_unsigned("==", old.value, expected.value)
    shadow = code.select(equal, new.shadow.bytes(code, bits), old.shadow.bytes(code, bits))
    shadow = code.or_(shadow, code.or_(old.shadow.bytes(code, bits), expected.shadow.bytes(code, bits)))
    return Tracked(code.select(equal, new.value, old.value), exact(shadow))


def updated(op: ThreadOperation, action: str, kind: Type, address: Value, old: Value, operand: Value) -> Value:
    code = op.code
    if kind.name in HALVES:
        name = element_name(kind)
        a, b = ([to_float(code, half, name) for half in elements(code, value, kind)] for value in (old, operand))
        combine = code.fadd if action == "add" else partial(code.intrinsic, f"{action}imumnum")
        return code.join([narrowed(code, result, name) for result in map(combine, a, b)])
    if kind.name in FLOATS:
        a, b = code.bitcast(old, ir_type(kind)), code.bitcast(operand, ir_type(kind))
        if kind.name == "f64":
            return code.bits_of(code.fadd(a, b))
        # A GPU flushes denormals in global memory, but not in shared memory.
        is_shared = code.icmp_unsigned("==", code.lshr(address, I64(layout.SLOT_SHIFT)), I64(layout.SHARED_SLOT))
        flushed_sum = flush_denormal(code, code.fadd(flush_denormal(code, a), flush_denormal(code, b)))
        return code.bits_of(canonical(code, code.select(is_shared, code.fadd(a, b), flushed_sum)))
    if action in ("min", "max"):
        return code.intrinsic(("s" if kind.signed else "u") + action, old, operand)
    if action == "inc":
        return code.select(code.icmp_unsigned(">=", old, operand), old.type(0), code.add(old, old.type(1)))
    if action == "dec":
        lower = code.sub(old, old.type(1))
        return code.select(code.icmp_unsigned(">=", lower, operand), operand, lower)
    return {"add": code.add, "and": code.and_, "or": code.or_, "xor": code.xor}[action](old, operand)
