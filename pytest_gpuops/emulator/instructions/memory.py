"""Loads, stores and fences."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...ptx.syntax import Variable, registers_in
from ..analysis.garbage import replaced_bit_field
from ..analysis.opcodes import is_program
from ..analysis.pointers import is_table
from ..runtime.layout import layout
from ..translation.code import I1, I32, I64, VOID, Value
from ..translation.shadows import Tracked, byte_mask, exact
from ..translation.thread_operation import ThreadOperation
from .registry import thread_instruction

_SCOPES = {
    "cta": layout.BLOCK_SCOPE,
    "cluster": layout.CLUSTER_SCOPE,
    "gpu": layout.DEVICE_SCOPE,
    "sys": layout.DEVICE_SCOPE,
}
_CACHE_HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak"),
    *(f"L{level}::evict_{policy}" for level in (1, 2) for policy in ("normal", "unchanged", "first", "last")),
    *("L1::no_allocate", "L2::64B", "L2::128B", "L2::256B"),
)


def take_cache_hints(op: ThreadOperation) -> None:
    """They change no value."""
    while op.take(*_CACHE_HINTS):
        pass
    if op.flag("L2::cache_hint"):
        op.operand(op.count - 1)


def take_strength(op: ThreadOperation, order: str | None, address: Value) -> int:
    """The flags of a strong access with this memory order. A release first publishes the earlier accesses."""
    scope = _SCOPES[op.take(*_SCOPES) or "gpu"]
    if order in ("release", "acq_rel"):
        op.code.external("gpuops_release", VOID, op.thread, I32(scope), address)
    if scope == layout.CLUSTER_SCOPE:
        op.code.set(op.code.get(op.thread, "Thread.launch"), "Launch.hopper.has_cluster_scope", 1)
    return int(layout.STRONG | (0 if scope == layout.DEVICE_SCOPE else layout.BLOCK_SCOPED))


@contextmanager
def loading(op: ThreadOperation, order: str | None, flags: int) -> Iterator[None]:
    """Tell the runtime how the load inside differs from a plain one: what it acquires, and what cache it skips."""
    acquires = order in ("acquire", "acq_rel")
    if flags & layout.STRONG:
        mode = 0 if acquires and "cta" not in op.instruction.modifiers else layout.RELAXED
    else:
        modifiers = op.instruction.modifiers
        mode = layout.UNCACHED if "shared" not in modifiers and {"volatile", "cg", "cv"} & {*modifiers} else 0
    if mode:
        op.code.set(op.thread, "Thread.load_mode", mode)
    yield
    if mode:
        op.code.set(op.thread, "Thread.load_mode", 0)
    if mode and acquires:
        _acquire(op, whole_device=False)


def _acquire(op: ThreadOperation, *, whole_device: bool) -> None:
    op.code.external("gpuops_acquire", VOID, op.thread, I32(int(whole_device)))


def _take_shape(op: ThreadOperation) -> tuple[int, int, bool]:
    take_cache_hints(op)
    count = int((op.take("v2", "v4", "v8") or "v1")[1:])
    kind = op.take_type()
    if kind.bits < 8:
        raise op.refuse()
    return kind.bits, count, kind.signed


def _parameter(op: ThreadOperation, position: int, size: int) -> tuple[Value, Value | None] | None:
    """The data and shadow of a parameter that is accessed by name, which needs no check at run time."""
    activation, address = op.activation, op.instruction.address
    if address is None or not isinstance(address.base, Variable) or address.base.space != "param":
        return None
    op.operand(position)
    if not 0 <= address.offset <= address.base.size - size:
        raise op.invalid(f"reaches outside the parameter {address.base.name}")
    if address.base in activation.local_offsets:
        return activation.local_memory(activation.local_offsets[address.base] + address.offset)
    if address.base not in activation.context.linkage.parameter_offsets:
        raise op.invalid(f"names {address.base.name}, which is no parameter of this function")
    offset = activation.context.linkage.parameter_offsets[address.base] + address.offset
    return activation.parameter(offset), None


def _claimed(op: ThreadOperation, address: Value, word: Tracked, field: int) -> Tracked:
    """Shadows are bytes, so assigning a local bit-field must define its bytes, or the fields there would never be."""
    code, bits = op.code, word.value.type.width
    shadow = word.shadow.bytes(code, bits)
    claimed = code.and_(shadow, shadow.type(~byte_mask(field, bits // 8)))
    is_local = code.icmp_unsigned(">=", address, I64(layout.LOCAL_MARK))
    return Tracked(word.value, exact(code.select(is_local, claimed, shadow)))


@thread_instruction("ld", "ldu")
def load(op: ThreadOperation) -> None:
    space = op.take_space()
    non_coherent = layout.NON_COHERENT if op.flag("nc") else 0
    bits, count, signed = _take_shape(op)
    order = op.take("volatile", "relaxed", "acquire")
    if parameter := _parameter(op, 1, bits * count // 8):
        values = op.unpack(*parameter, bits, count)
    else:
        strong = order in ("relaxed", "acquire") or op.activation.loads.signals.is_read_by(op.instruction)
        # Triton's math library looks up coefficients for every element, also for those that a mask then drops.
        looks_up = is_program(op.activation.function) and is_table(op.activation.data, op.instruction.address)
        address = op.address(1, space, needed=I1(0) if looks_up else None)
        flags = layout.READS | (take_strength(op, order, address) if strong else non_coherent)
        with loading(op, order, flags):
            values = op.load(address, space, bits, count, flags)
        if looks_up:
            index = [op.registers.shadow(register) for register in registers_in(op.instruction.address)]
            values = [Tracked(value, shadow.merged(op.code, *index)) for value, shadow in values]
        if count == 1 and (field := replaced_bit_field(op.activation.data, op.instruction)):
            values = [_claimed(op, address, values[0], field)]
    for result, (value, shadow) in zip(op.items(0, count), values, strict=True):
        op.write(result, value, signed=signed, shadow=shadow)


@thread_instruction("st")
def store(op: ThreadOperation) -> None:
    if op.activation.loads.signals.finishes_an_update(op.instruction):
        op.give_way()
    space = op.take_space()
    bits, count, _ = _take_shape(op)
    order = op.take("volatile", "relaxed", "release")
    values = [op.tracked(source, bits) for source in op.items(1, count)]
    if parameter := _parameter(op, 0, bits * count // 8):
        data, shadow = parameter
        if shadow is None:
            raise op.invalid("writes to a kernel's parameter")
        op.pack(data, shadow, values)
    else:
        address = op.address(0, space)
        op.store(address, space, values, layout.WRITES | (take_strength(op, order, address) if order else 0))


@thread_instruction("membar", "fence")
def fence(op: ThreadOperation) -> None:
    order = op.take("sc", "acq_rel", "acquire", "release")
    scope = _SCOPES.get(op.require("gl", *_SCOPES), layout.DEVICE_SCOPE)
    # These cover less than a whole fence, but are taken as one.
    op.take("mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    if order != "release":
        _acquire(op, whole_device=scope != layout.BLOCK_SCOPE)
    if order != "acquire":
        op.fence(scope)


@thread_instruction("prefetch", "prefetchu")
def prefetch(op: ThreadOperation) -> None:
    """A GPU ignores a bad address here."""
    op.take_space()
    op.require("L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap")
    op.operand(0)
