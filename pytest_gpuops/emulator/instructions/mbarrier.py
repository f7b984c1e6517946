"""Barriers in shared memory, as `cuda::barrier` and bulk copies use them. See runtime/mbarriers.h."""

from ...ptx.syntax import TYPES, Operand
from ..runtime.layout import layout
from ..translation.code import I32, I64, VOID, Value
from ..translation.operation import U64
from ..translation.shadows import Tracked, exact
from ..translation.thread_operation import ThreadOperation
from .copies import land_all_copies
from .registry import thread_instruction

_NONE = I32(0)
_PARITY_BIT = 63  # of the token that an arrival returns


def defined_operand(op: ThreadOperation, position: int | Operand, bits: int = 32) -> Value:
    """An integer or a predicate that controls the operation, whatever type the instruction works on."""
    op.require_defined(op.shadow(position, bits))
    return op.read(position, TYPES["pred" if bits == 1 else f"u{bits}"])


def _address(op: ThreadOperation, position: int) -> Value:
    op.require("b64")
    return op.address(position, op.take_space())


def update(
    op: ThreadOperation,
    address: Value,
    *,
    arrivals: Value = _NONE,
    expected_bytes: Value = _NONE,
    arrived_bytes: Value = _NONE,
    releases: bool,
) -> Value:
    """Change the barrier's counts, and return the token of its state before that."""
    drops = I32(int("arrive_drop" in op.instruction.modifiers))
    counts = (arrivals, drops, expected_bytes, arrived_bytes)
    return op.code.external("gpuops_update_mbarrier", I64, op.thread, address, *counts, I32(int(releases)), op.site)


@thread_instruction("mbarrier.init")
def initialise(op: ThreadOperation) -> None:
    op.code.external("gpuops_init_mbarrier", VOID, op.thread, _address(op, 0), defined_operand(op, 1), op.site)


@thread_instruction("mbarrier.inval")
def invalidate(op: ThreadOperation) -> None:
    garbage = exact(I64(int.from_bytes(bytes([layout.INHERITED] * 8), "little")))
    op.store(_address(op, 0), "generic", [Tracked(I64(0), garbage)], layout.STRONG | layout.WRITES)


@thread_instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(op: ThreadOperation) -> None:
    op.take("cta", "cluster")
    op.take("noComplete")
    releases = op.take("release", "relaxed") != "relaxed"
    arrivals, size = I32(1), _NONE
    if op.flag("expect_tx"):
        size = defined_operand(op, 2)
    elif op.count > 2:
        arrivals = defined_operand(op, 2)
    op.write(0, update(op, _address(op, 1), arrivals=arrivals, expected_bytes=size, releases=releases))


@thread_instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(op: ThreadOperation) -> None:
    op.take("relaxed")
    op.take("cta", "cluster")
    size = defined_operand(op, 1)
    expected, arrived = (size, _NONE) if "expect_tx" in op.instruction.modifiers else (_NONE, size)
    update(op, _address(op, 0), expected_bytes=expected, arrived_bytes=arrived, releases=False)


@thread_instruction("mbarrier.test_wait", "mbarrier.try_wait")
def has_completed(op: ThreadOperation) -> None:
    """If the answer is no, the other threads run before this one goes on."""
    code = op.code
    op.take("acquire", "relaxed")
    op.take("cta", "cluster")
    if op.flag("parity"):
        parity = defined_operand(op, 2)
    else:
        parity = code.trunc(code.lshr(defined_operand(op, 2, 64), I64(_PARITY_BIT)), I32)
    if op.count > 3:
        op.operand(3)  # how long it may block
    answer = code.external("gpuops_test_mbarrier", I32, op.thread, _address(op, 1), parity, op.site)
    code.set(op.thread, "Thread.result.value", answer)

    def has_yielded() -> Value:
        must_yield = code.get(op.thread, "Thread.hopper.must_yield")
        code.set(op.thread, "Thread.hopper.must_yield", 0)
        return code.xor(must_yield, I32(1))

    op.poll(has_yielded)
    op.write(0, code.nonzero(op.result.value))


@thread_instruction("mbarrier.pending_count.b64")
def pending_count(op: ThreadOperation) -> None:
    op.write(0, op.code.trunc(op.read(1, U64), I32))


@thread_instruction("cp.async.mbarrier.arrive")
def arrive_after_copies(op: ThreadOperation) -> None:
    """Unless `noinc`, the arrival only undoes the increment that comes with it."""
    land_all_copies(op)
    update(op, _address(op, 0), arrivals=I32(int(op.flag("noinc"))), releases=True)
