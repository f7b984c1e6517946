"""One function of a kernel as a resumable state machine: its frame, its local memory and its pauses."""

import ctypes
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from llvmlite import ir

from ...ptx.syntax import Function, Immediate, Instruction, Register, Variable, lay_out, round_up
from ..analysis.dataflow import DataFlow
from ..analysis.flow import BasicBlock, Flow
from ..analysis.garbage import Garbage
from ..analysis.loads import Loads
from ..analysis.meeting_points import MeetingPoints
from ..analysis.opcodes import may_order_memory
from ..analysis.pointers import global_source
from ..analysis.products import RunningProducts
from ..runtime.layout import layout
from .code import I32, I64, POINTER, Code, Value, zeroed_words
from .counters import Counters
from .facts import CONSTANTS, ENTRY
from .linkage import Linkage
from .registers import Registers
from .sites import Sites

_SIGNATURE = ir.FunctionType(I32, [POINTER, POINTER, I32])
_LOCAL_ALIGNMENT = 32
# Limits on what is translated twice, since that takes time too. Code outside loops may use only the first share.
_QUICK_CHECKS, _QUICK_INSTRUCTIONS, _SHARE_OUTSIDE_LOOPS = 96, 1024, 1 / 8
_QUICK_STORES = 32


class KernelContext:
    """What the functions of one kernel share."""

    def __init__(self, linkage: Linkage) -> None:
        self.linkage = linkage
        self.module = ir.Module()
        self.sites = Sites(linkage.unit.files)
        self.serial_numbers: Iterator[int] = count(1)
        self.takes_parameter_address = False
        self.stores_through_maps = False
        self.quick_share_used, self.quick_stores = 0.0, 0
        # `publish_constants` in runtime/scheduler.cu fills it.
        words = layout.LAUNCH_HEAD_BYTES // 8 + 2 * linkage.parameter_words
        self.constants = zeroed_words(self.module, CONSTANTS, words)
        self.activations = {
            function: Activation(self, function, number) for number, function in enumerate(linkage.callees)
        }
        self.counters = Counters(self.module, self.sites, [each.flow for each in self.activations.values()])
        flow = self.activations[linkage.kernel].flow
        # Only a kernel that loops or waits can hang, so only it must tell the runtime whether memory has changed.
        self.may_loop = (
            len(self.activations) > 1
            or any(map(flow.in_loop, flow.blocks))
            or any(map(may_order_memory, flow.instructions))
        )


class Activation:
    """The IR function takes the thread, its own frame and the offset of its local memory, and returns a `Pause`."""

    def __init__(self, context: KernelContext, function: Function, number: int) -> None:
        self.context = context
        self.function = function
        self.entry = ir.Function(context.module, _SIGNATURE, ENTRY if function.is_kernel else f"function{number}")
        self.entry.linkage = "" if function.is_kernel else "internal"
        self.entry.attributes.add("nounwind")
        self.thread, self.frame, self.local_base = self.entry.args
        self.code = code = Code(self.entry.append_basic_block())
        self.flow = Flow(function)
        self.data = data = DataFlow(function, self.flow)
        self.garbage, self.loads, self.meeting_points = Garbage(data), Loads(data), MeetingPoints(data)
        self.products = RunningProducts(self.flow, is_debug="debug" in context.linkage.unit.target)
        # Both are set by quick_path.py.
        self.is_translating_twice = False
        self.quick_path: Any = None
        self.completion_slots: dict[Instruction, int] = {}
        self.registers = Registers(
            code, self.flow, lambda offset: code.at(self.frame, offset), self.garbage.registers, data.constants
        )

        # Known only after translation, yet needed by calls, which may be recursive.
        self._frame_bytes = ir.GlobalVariable(context.module, I64, f"frame_bytes{number}")
        self._frame_bytes.linkage, self._frame_bytes.global_constant = "internal", True

        signature = [] if function.is_kernel else [*function.results, *function.parameters]
        own = [variable for variable in function.variables if variable.space in ("local", "param")]
        self.local_offsets, end = lay_out([*signature, *own])
        self.local_bytes = round_up(end, _LOCAL_ALIGNMENT)
        self._depots, self._array_starts = _find_local_arrays(self.flow.instructions)

        self.start = code.append_basic_block()
        self._dispatch = code.switch(code.read(self.frame, I32), self.start)
        self._resume_numbers: dict[Value, int] = {}
        code.position_at_end(self.start)

    def finish(self) -> None:
        self._frame_bytes.initializer = I64(self.registers.frame_bytes)

    def affords_quick_path(self, block: BasicBlock, checks: int, instructions: int) -> bool:
        """If so, it is charged for."""
        share = self.context.quick_share_used + max(checks / _QUICK_CHECKS, instructions / _QUICK_INSTRUCTIONS)
        if self.is_translating_twice or share > (1 if self.flow.in_loop(block) else _SHARE_OUTSIDE_LOOPS):
            return False
        self.context.quick_share_used = share
        return True

    def affords_quick_store(self, block: BasicBlock) -> bool:
        """If so, it is charged for."""
        is_affordable = self.context.quick_stores < _QUICK_STORES * (1 if self.flow.in_loop(block) else 1 / 4)
        self.context.quick_stores += is_affordable
        return is_affordable

    def frame_bytes(self, code: Code) -> Value:
        return code.load(self._frame_bytes)

    def resume_at(self, label: Value) -> None:
        """Make the next call of this function, for this thread, go to `label`."""
        if label not in self._resume_numbers:
            self._resume_numbers[label] = len(self._resume_numbers) + 1
            self._dispatch.add_case(self._resume_numbers[label], label)
        self.code.write(self.frame, I32(self._resume_numbers[label]))

    def launch_field(self, name: str, index: int = 0) -> Value:
        """One of those that are fixed while the launch runs."""
        assert getattr(layout.Launch, name).offset < layout.LAUNCH_HEAD_BYTES
        return self.code.get(self.context.constants, f"Launch.{name}", index)

    def parameter(self, offset: int) -> Value:
        """A pointer to the kernel's parameters, from that byte on."""
        return self.code.at(self.context.constants, layout.LAUNCH_HEAD_BYTES + offset)

    def global_region(self, step: Instruction, address: Value) -> Value:
        """The `Region` that an access is likely to be in. If it is another, the address is out of this one's bounds."""
        code, linkage = self.code, self.context.linkage
        match [*(global_source(self.data, step.address) or ())]:
            case [(source, at)] if source in linkage.parameter_offsets and 0 <= at < source.size:
                word = (linkage.parameter_offsets[source] + at) // 8
                return code.read(self.parameter(8 * (linkage.parameter_words + word)), POINTER)
        slot = code.and_(code.lshr(address, I64(layout.SLOT_SHIFT)), I64(layout.SLOTS - 1))
        return code.at(self.launch_field("regions"), code.mul(slot, I64(ctypes.sizeof(layout.Region))))

    def shared_region(self, array: Variable) -> Value:
        window = self.context.linkage.shared_address(array) >> layout.WINDOW_SHIFT
        regions = self.code.get(self.code.get(self.thread, "Thread.block"), "Block.shared")
        return self.code.at(regions, window * ctypes.sizeof(layout.Region))

    def kernel_field(self, name: str) -> Value:
        return self.code.get(self.launch_field("kernel"), f"Kernel.{name}")

    def local_memory(self, offset: int) -> tuple[Value, Value]:
        """Pointers to the data and to the shadow at an offset from this call's local memory."""
        code = self.code
        data = code.at(code.get(self.thread, "Thread.locals"), code.add(self.local_base, I32(offset)))
        return data, code.at(data, self.kernel_field("local_bytes"))

    def local_address(self, variable: Variable, offset: int = 0, *, whole: bool = True) -> Value:
        """An address that carries the bounds of the variable, or of the array in it that holds `offset`."""
        starts = [0] if whole else self._array_starts[variable]
        place = max(bisect_right(starts, offset), 1)
        start, end = [*starts, variable.size][place - 1 : place + 1]
        shifts = {layout.LOCAL_START_SHIFT: start, layout.LOCAL_END_SHIFT: end, 0: offset}
        address = sum(self.local_offsets[variable] + part << shift for shift, part in shifts.items())
        every_part = I64(sum(1 << shift for shift in shifts))
        moved = self.code.mul(self.code.zext(self.local_base, I64), every_part)
        return self.code.add(moved, I64(layout.LOCAL_MARK + layout.WINDOW_MIDDLE + address))

    def array_address(self, base: object, offset: int) -> Value | None:
        """The address `base + offset`, bounded by its own array, if `base` is a stack pointer."""
        return self.local_address(self._depots[base], offset, whole=False) if base in self._depots else None


def _find_local_arrays(instructions: list[Instruction]) -> tuple[dict[object, Variable], dict[Variable, list[int]]]:
    """NVRTC puts all local arrays in one "depot", and takes each one's address as `add.u64 a, %SP, start`."""
    depots: dict[object, Variable] = {}
    starts: dict[Variable, set[int]] = defaultdict(lambda: {0})
    for step in instructions:
        match step.opcode, step.operands:
            case "mov", (Register(name="%SPL") as pointer, Variable(space="local") as depot):
                depots[pointer] = depot
            case "cvta", (Register(name="%SP") as pointer, source) if source in depots:
                depots[pointer] = depots[source]
            case "add", (_, source, Immediate(value=int(start))) if source in depots and "u64" in step.modifiers:
                if 0 <= start < depots[source].size:
                    starts[depots[source]].add(start)
    return depots, {depot: sorted(starts[depot]) for depot in depots.values()}
