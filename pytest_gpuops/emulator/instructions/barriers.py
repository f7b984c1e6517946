"""Barriers for a block, or for some of its warps."""

from ..runtime.layout import layout
from ..translation.code import I32
from ..translation.shadows import Shadow, Tracked
from ..translation.thread_operation import ThreadOperation
from .registry import thread_instruction


@thread_instruction("bar", "barrier")
def barrier(op: ThreadOperation) -> None:
    code = op.code
    op.take("cta")
    action = op.require("sync", "arrive", "red")
    aligned = op.flag("aligned") or op.opcode == "bar"
    reduces = action == "red"
    has_count = op.count > 1 + 2 * reduces
    number = op.tracked(int(reduces), 32)
    count = op.tracked(1 + reduces, 32) if has_count else Tracked(I32(0))
    op.require_defined(number.shadow.merged(code, count.shadow))
    flags = {"sync": 0, "arrive": layout.ARRIVE_ONLY, "red": layout.COUNTS_VOTES}[action]
    if aligned and not has_count:
        flags |= layout.SAME_INSTRUCTION
    if reduces:
        vote = op.tracked(op.count - 1, 1)
        code.set(op.thread, "Thread.result.value", vote.value)
        code.set(op.thread, "Thread.result.shadow", vote.shadow.summary(code))
    op.wait(layout.AT_BARRIER, flags, count.value, number.value, same_instruction=True)
    if reduces:
        reduction = op.require("popc", "and", "or")
        op.take_type(["u32" if reduction == "popc" else "pred"])
        votes, shadow = op.result
        results = {"popc": votes, "and": code.icmp_unsigned("==", votes, op.group), "or": code.nonzero(votes)}
        op.write(0, results[reduction], shadow=Shadow(shadow.parts))


@thread_instruction("nanosleep")
def sleep(op: ThreadOperation) -> None:
    """Any delay from zero up is allowed. The loop around it lets other threads run."""
    op.read(0, op.take_type(["u32"]))


@thread_instruction("griddepcontrol")
def depend_on_other_launches(op: ThreadOperation) -> None:
    """Launches run one at a time, so the earlier one is complete and the later one has not begun."""
    op.require("wait", "launch_dependents")
