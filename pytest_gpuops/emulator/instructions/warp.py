"""Shuffles, votes and the other operations in which the lanes of a warp meet."""

from ..runtime.layout import layout
from ..translation.code import I1, I32, Value
from ..translation.operation import U32
from ..translation.shadows import DEFINED, Shadow, Tracked, exact
from ..translation.thread_operation import ThreadOperation
from .registry import thread_instruction


@thread_instruction("bar.warp.sync")
def sync_warp(op: ThreadOperation) -> None:
    op.meet(layout.SYNC_WARP, [], members=0)


@thread_instruction("activemask.b32")
def active_mask(op: ThreadOperation) -> None:
    op.wait(layout.AT_WARP_OPERATION, layout.CONVERGE, I32(0), I32(0), same_instruction=True)
    op.write(0, op.group)


@thread_instruction("elect.sync")
def elect(op: ThreadOperation) -> None:
    op.exchange([], members=1)
    leader = op.code.intrinsic("cttz", op.group, I1(0))
    lane, is_elected = op.items(0, 2)
    op.write(lane, leader)
    op.write(is_elected, op.code.icmp_unsigned("==", leader, op.lane))


@thread_instruction("shfl.sync")
def shuffle(op: ThreadOperation) -> None:
    code = op.code
    mode = op.require("up", "down", "bfly", "idx")
    op.require("b32")
    board = op.exchange([op.tracked(1, 32)], members=4)
    source, in_range = _source_lane(op, mode)
    value, shadow = board.word(source, 0)
    present = code.trunc(code.lshr(op.group, source), in_range.type)
    copied, before = shadow.bytes(code, 32), code.block
    with code.when(code.not_(present), likely=False):
        garbage, absent = code.external("gpuops_absent_lane", I32, op.thread, op.site, source), code.block
    received = code.phi(I32)
    received.add_incoming(copied, before)
    received.add_incoming(garbage, absent)
    result, *flag = op.items(0)
    shadow = exact(code.or_(received, op.inputs.bytes(code, 32)))
    op.write(result, code.select(present, value, I32(0)), shadow=shadow)
    for item in flag:
        op.write(item, in_range)


def _source_lane(op: ThreadOperation, mode: str) -> tuple[Value, Value]:
    """The lane to copy from, which is the thread's own if the one asked for is outside its segment."""
    code, lane = op.code, op.lane
    operand, control = code.and_(op.read(2, U32), I32(31)), op.read(3, U32)
    segment = code.and_(code.lshr(control, I32(8)), I32(31))
    within = code.xor(segment, I32(31))
    first = code.and_(lane, segment)
    limit = code.or_(first, code.and_(control, within))
    if mode == "idx":
        source = code.or_(first, code.and_(operand, within))
    else:
        source = {"up": code.sub, "down": code.add, "bfly": code.xor}[mode](lane, operand)
    in_range = code.icmp_signed(">=" if mode == "up" else "<=", source, limit)
    return code.select(in_range, source, lane), in_range


@thread_instruction("vote.sync")
def vote(op: ThreadOperation) -> None:
    code = op.code
    mode = op.require("all", "any", "uni", "ballot")
    op.take_type(["b32" if mode == "ballot" else "pred"])
    choice, lane = op.tracked(1, 1), op.lane
    own_byte = code.shl(code.zext(choice.shadow.bytes(code, 8), I32), code.and_(lane, I32(24)))
    op.meet(layout.BALLOT, [Tracked(code.shl(code.zext(choice.value, I32), lane), exact(own_byte))], members=2)
    ballot, shadow = op.result
    if mode == "ballot":
        op.write(0, ballot, shadow=shadow)
        return
    some, every = code.nonzero(ballot), code.icmp_unsigned("==", ballot, op.group)
    results = {"any": some, "all": every, "uni": code.or_(every, code.not_(some))}
    op.write(0, results[mode], shadow=Shadow(shadow.parts))


@thread_instruction("match")
def match(op: ThreadOperation) -> None:
    code = op.code
    mode = op.require("any", "all")
    op.require("sync")
    value, shadow = op.tracked(1, op.take_type(["b32", "b64"]).bits)
    low, high = code.split(code.resize(value, 64), 2)
    op.meet(layout.MATCH, [Tracked(low, Shadow(shadow.parts)), Tracked(high, DEFINED)], members=2)
    equal, shadow = op.result
    result, *flag = op.items(0)
    agreed = code.icmp_unsigned("==", equal, op.group)
    op.write(result, equal if mode == "any" else code.select(agreed, equal, I32(0)), shadow=shadow)
    for item in flag:
        op.write(item, agreed, shadow=shadow)


@thread_instruction("redux.sync")
def reduce(op: ThreadOperation) -> None:
    action = op.require("add", "min", "max", "and", "or", "xor")
    kind = op.take_type(["u32", "s32", "b32"])
    # With its sign flipped, a signed number orders as an unsigned one.
    flip = I32(1 << 31 if kind.signed and action in ("min", "max") else 0)
    value, shadow = op.tracked(1, 32)
    op.meet(getattr(layout, f"REDUCE_{action.upper()}"), [Tracked(op.code.xor(value, flip), shadow)], members=2)
    total, shadow = op.result
    op.write(0, op.code.xor(total, flip), shadow=shadow)
