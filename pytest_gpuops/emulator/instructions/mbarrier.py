"""Barriers in shared memory, as `cuda::barrier` and `cuda::pipeline` use them.

An arrival is a fence and an atomic update, and a wait is an acquiring load. So the checks for races and hangs
treat them as they do any hand-made signal.
"""

from ..runtime.layout import layout
from ..translation.code import I1, I32, I64, VOID, Code, Value
from ..translation.shadows import exact
from ..translation.thread_operation import ThreadOperation, Tracked
from .copies import land_all_copies
from .memory import take_cache_hints
from .registry import thread_instruction

# A barrier's 64 bits hold, from the lowest, three counts and the parity of its phase.
_COUNT_BITS = 21
_PENDING, _EXPECTED, _BYTES = (_COUNT_BITS * place for place in range(3))
_PHASE = 63
_STRONG = layout.STRONG | layout.BLOCK_SCOPED


def _count(code: Code, state: Value, place: int) -> Value:
    return code.and_(code.lshr(state, I64(place)), I64(2**_COUNT_BITS - 1))


def _operand(op: ThreadOperation, position: int, bits: int = 32) -> Value:
    value, shadow = op.tracked(position, bits)
    op.require_defined(shadow)
    return op.code.zext(value, I64)


def _address(op: ThreadOperation, position: int) -> Value:
    op.require("b64")
    return op.address(position, op.take_space())


def _state(op: ThreadOperation, address: Value, flags: int) -> Value:
    ((state, shadow),) = op.load(address, "generic", 64, flags=_STRONG | flags)
    op.require_defined(shadow)
    return state


def _update(op: ThreadOperation, address: Value, changes: dict[int, Value]) -> Value:
    """Add to the counts, and begin the next phase if nothing is left to wait for. Return the earlier state."""
    code = op.code
    old = _state(op, address, layout.WRITES)
    counts = {place: _count(code, old, place) for place in (_PENDING, _EXPECTED, _BYTES)}
    for place, change in changes.items():
        counts[place] = _count(code, code.add(counts[place], change), 0)
    is_complete = code.not_(code.nonzero(code.or_(counts[_PENDING], counts[_BYTES])))
    counts[_PENDING] = code.select(is_complete, counts[_EXPECTED], counts[_PENDING])
    new = code.shl(code.xor(code.lshr(old, I64(_PHASE)), code.zext(is_complete, I64)), I64(_PHASE))
    for place, count in counts.items():
        new = code.or_(new, code.shl(count, I64(place)))
    op.store(address, "generic", [Tracked(new)], _STRONG | layout.WRITES)
    return old


@thread_instruction("mbarrier.init")
def initialise(op: ThreadOperation) -> None:
    state = op.code.mul(_operand(op, 1), I64(1 << _PENDING | 1 << _EXPECTED))
    op.store(_address(op, 0), "generic", [Tracked(state)])


@thread_instruction("mbarrier.inval")
def invalidate(op: ThreadOperation) -> None:
    garbage = exact(I64(int.from_bytes(bytes([layout.INHERITED] * 8), "little")))
    op.store(_address(op, 0), "generic", [Tracked(I64(0), garbage)], _STRONG | layout.WRITES)


@thread_instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(op: ThreadOperation) -> None:
    code = op.code
    op.take("cta", "cluster")
    op.take("noComplete")
    if op.take("release", "relaxed") != "relaxed":
        op.fence(whole_device=False)
    changes = {_BYTES: _operand(op, 2)} if op.flag("expect_tx") else {}
    changes[_PENDING] = code.neg(_operand(op, 2)) if op.count > 2 and not changes else I64(-1)
    if "arrive_drop" in op.instruction.modifiers:
        changes[_EXPECTED] = changes[_PENDING]
    op.write(0, _update(op, _address(op, 1), changes))


@thread_instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(op: ThreadOperation) -> None:
    op.take("relaxed")
    op.take("cta", "cluster")
    size = _operand(op, 1)
    _update(op, _address(op, 0), {_BYTES: size if "expect_tx" in op.instruction.modifiers else op.code.neg(size)})


@thread_instruction("mbarrier.test_wait", "mbarrier.try_wait")
def has_completed(op: ThreadOperation) -> None:
    code = op.code
    op.take("acquire")
    op.take("cta", "cluster")
    awaited = _operand(op, 2) if op.flag("parity") else code.lshr(_operand(op, 2, 64), I64(_PHASE))
    if op.count > 3:
        op.operand(3)  # how long it may block
    phase = code.lshr(_state(op, _address(op, 1), layout.READS), I64(_PHASE))
    op.write(0, code.trunc(code.xor(phase, awaited), I1))


@thread_instruction("mbarrier.pending_count.b64")
def pending_count(op: ThreadOperation) -> None:
    op.write(0, op.code.trunc(_count(op.code, op.read_bits(1, 64), _PENDING), I32))


@thread_instruction("cp.async.mbarrier.arrive")
def arrive_after_copies(op: ThreadOperation) -> None:
    """Unless `noinc`, the arrival only undoes the increment that comes with it."""
    land_all_copies(op)
    op.fence(whole_device=False)
    _update(op, _address(op, 0), {_PENDING: I64(-1 if op.flag("noinc") else 0)})


@thread_instruction("cp.async.bulk")
def copy_in_bulk(op: ThreadOperation) -> None:
    op.require("shared::cluster", "shared::cta")
    op.require("global")
    op.require("mbarrier::complete_tx::bytes")
    take_cache_hints(op)
    size = _operand(op, 2)
    op.code.external(
        "gpuops_copy_in_bulk", VOID, op.thread, op.address(0, "shared"), op.address(1, "global"), size, op.site
    )
    op.fence(whole_device=False)
    _update(op, op.address(3, "shared"), {_BYTES: op.code.neg(size)})


@thread_instruction("fence.proxy.async", "fence.mbarrier_init.release.cluster")
def fence_between_proxies(op: ThreadOperation) -> None:
    """Copies and ordinary accesses see the same memory here."""
    op.take("global", "shared::cta")
