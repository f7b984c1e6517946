"""Products by a whole warpgroup, and its share of the registers. See runtime/warpgroups.h."""

import math

from llvmlite import ir

from ...ptx.syntax import Group, Instruction, Operand, Register
from ..runtime.layout import layout
from ..translation.code import I32, VOID, Value
from ..translation.shadows import Tracked
from ..translation.thread_operation import ThreadOperation
from .bulk_copies import pending_groups
from .fragments import Shape, meet_in_order, take_shape
from .mbarrier import defined_operand
from .mma import ALL_SUM_TYPES, SUMS, partner_types
from .registry import thread_instruction

_REGISTERS_PER_MULTIPROCESSOR = 65536


def _take_sync(op: ThreadOperation) -> None:
    op.require("sync")
    op.take("aligned")


def _descriptor(op: ThreadOperation, position: int) -> list[Tracked]:
    return list(map(Tracked, op.code.split(defined_operand(op, position, 64), 2)))


def _adds_to_sums(op: ThreadOperation) -> Tracked:
    return Tracked(op.code.zext(defined_operand(op, 3, 1), I32))


def _literals(op: ThreadOperation, positions: range, allowed: tuple[int, int]) -> list[int]:
    values = [op.literal(position) for position in positions]
    if any(value not in allowed for value in values):
        raise op.invalid(f"needs constants that are {allowed[0]} or {allowed[1]}")
    return [value or 0 for value in values]


def _offsets(op: ThreadOperation, sums: tuple[Operand, ...]) -> Value:
    """A table of where the accumulator lies in the frame. The runtime updates it there."""
    registers = [register for register in sums if isinstance(register, Register) and register.bits == 32]
    if len(registers) != len(sums):
        raise op.invalid("needs 32-bit registers for its sums")
    module = op.code.module
    table = ir.GlobalVariable(module, ir.ArrayType(I32, len(sums)), module.get_unique_name("sums"))
    table.linkage, table.global_constant = "internal", True
    table.initializer = table.value_type([op.registers.offset(register) for register in registers])
    return table


@thread_instruction("wgmma.mma_async")
def multiply(op: ThreadOperation) -> None:
    code = op.code
    _take_sync(op)
    total, left = op.take_type(SUMS), op.take_type(ALL_SUM_TYPES)
    right = op.take_type(partner_types(left))
    if total.name not in ALL_SUM_TYPES[left.name]:
        raise op.refuse()
    shape = take_shape(op, [Shape(64, columns, 256 // left.bits) for columns in range(8, 257, 8)])
    in_registers = isinstance(op.operand(1), Group)
    is_float = total.name != "s32"
    signs = _literals(op, range(4, 6 if is_float else 4), (1, -1))
    transposes = _literals(op, range(6, 8 - in_registers if left.bits == 16 else 6), (0, 1))
    transposes_left, transposes_right = [0, 0, *transposes][-2:]
    words = [*_descriptor(op, 2), _adds_to_sums(op)]
    words += [op.tracked(register, 32) for register in op.items(1, 4)] if in_registers else _descriptor(op, 1)
    request = code.field(op.thread, "Thread.data")
    code.write(code.field(request, "WarpgroupProduct.frame"), op.activation.frame)
    code.write(code.field(request, "WarpgroupProduct.offsets"), _offsets(op, op.items(0, shape.n * total.bits // 64)))
    fields = {
        "columns": shape.n,
        **{
            name: getattr(layout, kind.name.upper())
            for name, kind in (("left", left), ("right", right), ("sum", total))
        },
        "saturates": not is_float and op.flag("satfinite"),
        "negates": math.prod(signs) < 0,
        "left_in_registers": in_registers,
        "transposes_left": transposes_left,
        "transposes_right": transposes_right,
    }
    for name, value in fields.items():
        code.set(request, f"WarpgroupProduct.{name}", int(value))
    op.meet(layout.WARPGROUP_MULTIPLY, words, members=None)
    completion = code.get(op.thread, "Thread.hopper.products.newest")
    code.write(op.activation.frame, completion, _completion_slot(op, op.instruction))


def _completion_slot(op: ThreadOperation, product: Instruction) -> int:
    """Where the frame keeps the completion of this instruction's latest run."""
    slots = op.activation.completion_slots
    if product not in slots:
        slots[product] = op.registers.reserve()
    return slots[product]


def require_products_complete(op: ThreadOperation) -> None:
    """Before an instruction that may touch the registers of a running wgmma, check that it does not."""
    code, activation = op.code, op.activation
    for product, overwrites in activation.products.hazards.get(op.instruction, ()):
        completion = code.read(activation.frame, I32, _completion_slot(op, product))
        access = code.or_(code.shl(op.site, I32(layout.SITE_SHIFT)), I32(layout.WRITES if overwrites else layout.READS))
        site = I32(activation.context.sites.number(product.location))
        code.external("gpuops_require_product", VOID, op.thread, completion, access, site)


@thread_instruction("wgmma.fence")
def fence(op: ThreadOperation) -> None:
    _take_sync(op)
    op.code.external("gpuops_fence_products", VOID, op.thread)


@thread_instruction("wgmma.commit_group")
def commit(op: ThreadOperation) -> None:
    _take_sync(op)
    op.code.external("gpuops_commit_products", VOID, op.thread)


@thread_instruction("wgmma.wait_group")
def wait(op: ThreadOperation) -> None:
    _take_sync(op)
    op.poll(lambda: op.code.external("gpuops_wait_for_products", I32, op.thread, pending_groups(op), op.site))
    meet_in_order(op, [])


def _registers_at_launch(op: ThreadOperation) -> int | None:
    """None if the kernel does not say. The assembler then ignores setmaxnreg."""
    directives = op.activation.context.linkage.kernel.attributes
    threads = directives.get("maxntid") or directives.get("reqntid")
    if directives.get("maxnreg"):
        return -(-directives["maxnreg"][0] // 8) * 8
    if not threads or not directives.get("minnctapersm"):
        return None
    return (
        min(_REGISTERS_PER_MULTIPROCESSOR // max(math.prod(threads) * directives["minnctapersm"][0], 1), 256) // 8 * 8
    )


@thread_instruction("setmaxnreg")
def set_registers(op: ThreadOperation) -> None:
    op.require("inc", "dec")
    _take_sync(op)
    op.require("u32")
    count, at_launch = op.literal(0), _registers_at_launch(op)
    if count is None:
        raise op.invalid("needs a constant number of registers")
    op.meet(layout.SYNC_WARP, [], members=None)
    if at_launch:
        op.poll(lambda: op.code.external("gpuops_set_registers", I32, op.thread, I32(count), I32(at_launch), op.site))
