"""Bulk and tensor copies, and the fences between proxies. runtime/bulk_copies.h says how they are checked."""

import ctypes

from ...ptx.syntax import Address, Group, Operand
from ..runtime.layout import field_of, layout
from ..translation.code import I32, VOID, Value
from ..translation.shadows import Tracked
from ..translation.thread_operation import ThreadOperation
from .atomics import updated
from .mbarrier import defined_operand, update
from .memory import take_cache_hints
from .registry import thread_instruction

_SHARED = ("shared::cta", "shared::cluster")
_SIGNALS_MBARRIER = "mbarrier::complete_tx::bytes"
_REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")
_TYPES = {name: name.replace("b", "u") for name in ("b32", "b64")} | {
    name: name for name in ("u32", "s32", "u64", "s64", "f16", "bf16", "f32", "f64")
}


def _tensor(op: ThreadOperation, position: int, rank: int) -> tuple[Value, list[Value]]:
    """Read `[map, {x, y}]`."""
    address, *rest = op.items(position)
    coordinates: tuple[Operand, ...] = rest[0].items if len(rest) == 1 and isinstance(rest[0], Group) else tuple(rest)
    if not isinstance(address, Address) or len(coordinates) != rank:
        raise op.invalid(f"needs a tensor map and {rank} coordinates as operand {position + 1}")
    return op.address(address, "generic"), [defined_operand(op, coordinate) for coordinate in coordinates]


def _take_rank(op: ThreadOperation) -> int:
    if not op.flag("tensor"):
        return 0
    op.take("tile")
    return int(op.require("1d", "2d", "3d", "4d", "5d")[0])


@thread_instruction("cp.async.bulk", "cp.reduce.async.bulk")
def start_copy(op: ThreadOperation) -> None:
    code = op.code
    rank = _take_rank(op)
    spaces = [op.require("global", *_SHARED).partition("::")[0] for _ in ("to", "from")]
    take_cache_hints(op)
    fields: dict[str, int | Value] = {"rank": rank, "site": op.site}
    coordinates: list[Value] = []
    for position, (name, space) in enumerate(zip(("to", "from"), spaces, strict=True)):
        if rank and space == "global":
            fields[name], coordinates = _tensor(op, position, rank)
        else:
            fields[name] = op.address(position, space)
    position = 2 if rank else 3
    if not rank:
        fields["size"] = defined_operand(op, 2)
    if spaces[0] == "shared":
        op.require(_SIGNALS_MBARRIER)
        fields["mbarrier"] = op.address(position, "shared")
        if op.flag("multicast::cluster"):
            fields |= {"multicast": 1, "mask": defined_operand(op, position + 1, 16)}
    else:
        op.require("bulk_group")
        op.activation.context.stores_through_maps |= bool(rank)
    if "reduce" in op.instruction.modifiers:
        fields["reduction"] = getattr(layout, f"BULK_{op.require(*_REDUCTIONS).upper()}")
        op.take("noftz")
        if not rank:
            fields["type"] = getattr(layout, f"TENSOR_{_TYPES[op.take_type(_TYPES).name].upper()}")
    request = code.reserve(ctypes.sizeof(layout.BulkCopy))
    code.fill(request, 0, ctypes.sizeof(layout.BulkCopy))
    for name, value in fields.items():
        code.set(request, f"BulkCopy.{name}", value)
    for axis, coordinate in enumerate(coordinates):
        code.write(request, coordinate, field_of("BulkCopy.coordinates")[0] + 4 * axis)
    code.external("gpuops_copy_in_bulk", VOID, op.thread, request)


@thread_instruction("cp.async.bulk.prefetch")
def prefetch(op: ThreadOperation) -> None:
    """Only a hint."""
    _take_rank(op)
    op.require("L2")
    op.require("global")
    take_cache_hints(op)
    for position in range(op.count):
        op.operand(position)


@thread_instruction("cp.async.bulk.commit_group")
def commit(op: ThreadOperation) -> None:
    op.code.external("gpuops_commit_bulk_copies", VOID, op.thread)


def pending_groups(op: ThreadOperation) -> Value:
    pending = op.literal(0)
    if pending is None or not 0 <= pending < 2**31:
        raise op.invalid("needs a constant number of groups")
    return I32(pending)


@thread_instruction("cp.async.bulk.wait_group")
def wait(op: ThreadOperation) -> None:
    only_reads = I32(int(op.flag("read")))
    op.code.external("gpuops_wait_for_bulk_copies", VOID, op.thread, pending_groups(op), only_reads)


def _take_async_address(op: ThreadOperation) -> tuple[Value, Value]:
    op.take("weak", "relaxed")
    op.take("cluster")
    op.require(_SIGNALS_MBARRIER)
    space = op.take_space()
    return op.address(0, space), op.address(2, space)


@thread_instruction("st.async")
def store_and_signal(op: ThreadOperation) -> None:
    """An ordinary store to another block, which its mbarrier then publishes."""
    count = int((op.take("v2", "v4") or "v1")[1:])
    kind = op.take_type(["b32", "b64", "u32", "u64", "s32", "s64", "f32", "f64"])
    address, barrier = _take_async_address(op)
    op.store(address, "shared", [op.tracked(source, kind.bits) for source in op.items(1, count)])
    update(op, barrier, arrived_bytes=I32(count * kind.size), releases=True)


@thread_instruction("red.async")
def reduce_and_signal(op: ThreadOperation) -> None:
    action = op.require(*_REDUCTIONS)
    kind = op.take_type(["b32", "u32", "s32", "u64"])
    address, barrier = _take_async_address(op)
    flags = layout.STRONG | layout.WRITES
    operand, (old,) = op.tracked(1, kind.bits), op.load(address, "shared", kind.bits, flags=flags)
    new = updated(op, action, kind, address, old.value, operand.value)
    op.store(address, "shared", [Tracked(new, old.shadow.merged(op.code, operand.shadow))], flags)
    update(op, barrier, arrived_bytes=I32(kind.size), releases=True)


@thread_instruction("fence.proxy.async")
def fence_between_proxies(op: ThreadOperation) -> None:
    space = op.take("global", *_SHARED)
    proxies = (layout.ASYNC_SHARED if space != "global" else 0) | (layout.ASYNC_GLOBAL if space not in _SHARED else 0)
    op.code.external("gpuops_fence_proxy", VOID, op.thread, I32(proxies))


@thread_instruction("fence.proxy.async::generic")
def fence_one_way(op: ThreadOperation) -> None:
    op.require("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    op.require("cluster")
    op.code.external("gpuops_fence_proxy", VOID, op.thread, I32(layout.ASYNC_SHARED))
    if op.require("acquire", "release") == "release":
        op.fence(layout.CLUSTER_SCOPE)
