"""Stores without a call of the runtime.

Most stores are the first access to their cell since the launch began or, in shared memory, since a barrier. Such a
store cannot race with anything yet, so it only has to leave its stamp. runtime/races.h explains cells and stamps.
"""

from collections.abc import Callable

from .activation import Activation
from .code import I64, Value
from .shadows import Tracked


def store_quickly(
    activation: Activation,
    region: Value,
    address: Value,
    value: Tracked,
    access: Value,
    *,
    is_shared: bool,
    otherwise: Callable[[], None],
) -> None:
    """`value` is the whole access as one integer. `otherwise` emits the store with every check."""
    code, thread, kind = activation.code, activation.thread, value.value.type
    grain = (kind.width // 8).bit_length() - 1
    slow, done = code.append_basic_block(), code.append_basic_block()

    def field(name: str) -> Value:
        return code.get(region, f"Region.{name}")

    def require(left: Value, relation: str, right: Value | int) -> None:
        code.require(code.icmp_unsigned(relation, left, left.type(right) if isinstance(right, int) else right), slow)

    shadow = value.shadow.bytes(code, kind.width)
    if value.shadow and not is_shared:  # The runtime keeps track of the garbage that reaches global memory.
        require(shadow, "==", 0)
    offset = code.sub(address, field("start"))
    require(code.and_(address, I64(2**grain - 1)), "==", 0)
    require(offset, "<", field("whole_cells_end"))
    require(field("grain"), "==", grain)
    stamp = code.at(field("writes"), code.shl(code.sub(code.lshr(address, I64(grain)), field("first_cell")), I64(3)))
    block = code.get(thread, "Thread.block")
    settled = code.get(block, "Block.synced") if is_shared else activation.launch_field("started")
    require(field("read_at"), "<", settled)
    require(code.read(stamp, I64), "<", settled)

    launch, data = code.get(thread, "Thread.launch"), code.at(field("data"), offset)
    now = code.or_(
        code.or_(code.get(launch, "Launch.now"), code.get(thread, "Thread.identity")), code.zext(access, I64)
    )
    if activation.context.may_loop:
        difference = code.xor(code.read(data, kind), value.value)
        changed = code.or_(*code.split(difference, 2)) if kind.width > 64 else code.resize(difference, 64)
        code.set(launch, "Launch.changed", code.or_(code.get(launch, "Launch.changed"), changed))
    code.write(stamp, now)
    code.write(data, value.value)
    if is_shared:
        code.write(field("shadow"), shadow, offset)
    else:
        with code.when(code.nonzero(field("has_undefined"))):
            code.write(field("shadow"), kind(0), offset)
    code.branch(done)

    code.position_at_end(slow)
    otherwise()
    code.branch(done)
    code.position_at_end(done)
