"""What a handler is given if its instruction touches memory, the thread's state or other threads."""

import zlib
from collections.abc import Callable, Sequence

from llvmlite import ir

from ...errors import Unsupported
from ...ptx.syntax import Address, Name, Operand, Variable, registers_in
from ..analysis.flow import BasicBlock
from ..analysis.stretches import QUICK_SIZES
from ..runtime.layout import layout
from .activation import Activation
from .code import I32, I64, POINTER, VOID, Code, Value
from .linkage import function_address
from .operation import U64, Operation
from .quick_path import translate_twice
from .quick_stores import store_quickly
from .shadows import DEFINED, Shadow, Tracked, exact
from .special import special_register

SHARED_BASE = layout.SHARED_SLOT << layout.SLOT_SHIFT
_SPACES = {
    "global": "global",
    "const": "global",
    "shared": "shared",
    "shared::cta": "shared",
    "shared::cluster": "shared",
    "local": "local",
    "param": "param",
    "param::entry": "param",
    "param::func": "param",
}


class Board:
    """The words that the lanes of a warp have offered. It is valid until the thread's next pause."""

    def __init__(self, code: Code, thread: Value) -> None:
        self._code = code
        self._words = code.field(code.get(thread, "Thread.warp"), "Warp.board")

    def word(self, lane: Value, index: int | Value) -> Tracked:
        """Both arguments are i32 and must be in range."""
        code = self._code
        word = _word_pointer(code, self._words, lane, I32(index) if isinstance(index, int) else index)
        return Tracked(code.get(word, "Word.value"), exact(code.get(word, "Word.shadow")))


class ThreadOperation(Operation):
    def __init__(self, activation: Activation, block: BasicBlock, position: int) -> None:
        super().__init__(block.instructions[position], activation.code, activation.registers, activation.context.sites)
        self.activation = activation
        self.thread = activation.thread
        self._block = block
        self._position = position

    def refuse(self, what: str | None = None) -> Unsupported:
        """In a library's function, name the user's call."""
        function, step = self.activation.function, self.instruction
        while not function.is_kernel and not self._sites.describe(step.location):
            function, step = self.activation.context.linkage.first_calls[function]
        return self._sites.refusal(step, what or f"the instruction `{self.instruction.name}`")

    def symbol(self, symbol: Name | Variable) -> Value:
        activation = self.activation
        linkage = activation.context.linkage
        if isinstance(symbol, Name):
            if symbol.text in linkage.unit.functions:
                return I64(function_address(linkage.unit, symbol.text))
            if (value := special_register(activation, symbol.text)) is not None:
                return value
            raise self.refuse(f"`{symbol.text}` in the instruction `{self.instruction.name}`")
        if symbol in activation.local_offsets:
            return activation.local_address(symbol)
        if symbol in linkage.parameter_offsets:
            activation.context.takes_parameter_address = True
            return self.code.add(activation.launch_field("parameter_address"), I64(linkage.parameter_offsets[symbol]))
        if symbol.space == "shared":
            return I64(linkage.shared_address(symbol))
        if symbol not in linkage.variable_numbers:
            raise self.refuse(f"the {symbol.space} variable `{symbol.name}` outside a function")
        return self.code.read(activation.kernel_field("variables"), I64, 8 * linkage.variable_numbers[symbol])

    def shows_nan_bits(self) -> bool:
        return any(map(self.activation.data.shows_nan_bits, self.instruction.writes))

    def tracked(self, which: int | Operand, bits: int) -> Tracked:
        """Read an operand's bit pattern together with its shadow."""
        return Tracked(self.read_bits(which, bits), self.shadow(which, bits))

    @property
    def lane(self) -> Value:
        return self.code.and_(self.code.get(self.thread, "Thread.index"), I32(31))

    @property
    def site(self) -> Value:
        """The number of the user's line, as an i32."""
        number = self._sites.number(self.instruction.location)
        if number or self.activation.function.is_kernel:
            return I32(number)
        return self.code.get(self.thread, "Thread.caller_site")

    def fail(self, fault: int, detail: Value | None = None) -> None:
        """Record a `FaultKind`. The launch stops at the thread's next pause."""
        detail = I64(0) if detail is None else self.code.resize(detail, 64)
        self.code.external("gpuops_fail", VOID, self.thread, I32(fault), self.site, detail)

    def stop(self, fault: int, detail: Value | None = None) -> None:
        """Record a `FaultKind`, and end the thread and the current IR block."""
        self.fail(fault, detail)
        self.code.ret(I32(layout.EXITED))

    def require_defined(self, shadow: Shadow, fault: int = layout.UNDEFINED_OPERAND) -> None:
        if shadow and (quick := self.activation.quick_path):
            quick.require(self.code.not_(self.code.nonzero(shadow.summary(self.code))))
        elif shadow:
            summary = shadow.summary(self.code)
            with self.code.when(self.code.nonzero(summary), likely=False):
                self.stop(fault, summary)

    def take_space(self) -> str:
        """ "global", "shared", "local", "param" or, if the instruction names none, "generic"."""
        return _SPACES.get(self.take(*_SPACES) or "", "generic")

    def address(self, which: int | Operand, space: str, needed: Value | None = None) -> Value:
        """Read an operand in brackets as a generic address, which must be defined unless `needed` is false."""
        operand = self.operand(which)
        if not isinstance(operand, Address):
            raise self.invalid("has a value in place of an address")
        for register in registers_in(operand):
            shadow = self.registers.shadow(register)
            if shadow and needed is not None:
                shadow = Shadow((self.code.select(needed, shadow.summary(self.code), I32(0)),))
            self.require_defined(shadow, layout.UNDEFINED_ADDRESS)
        address = self.activation.array_address(operand.base, operand.offset) or self.read(operand, U64)
        return self.to_generic(address, space)

    def to_generic(self, address: Value, space: str) -> Value:
        if space == "param":
            # On a GPU a parameter's address fits 32 bits, so compilers may cut it to that. Restore the rest.
            code, low = self.code, I64(2**32 - 1)
            wide = code.resize(address, 64)
            high = code.and_(self.activation.launch_field("parameter_address"), code.not_(low))
            return code.select(code.icmp_unsigned("<=", wide, low), code.or_(wide, high), wide)
        if space != "shared":
            return address
        return self.code.or_(self.code.zext(self.code.resize(address, 32), I64), I64(SHARED_BASE))

    def load(self, address: Value, space: str, bits: int, count: int = 1, flags: int = layout.READS) -> list[Tracked]:
        """One checked, aligned access for `count` consecutive integers."""
        return self.load_each([address], space, bits, count, flags)

    def load_each(
        self, addresses: Sequence[Value], space: str, bits: int, count: int = 1, flags: int = layout.READS
    ) -> list[Tracked]:
        """The same at several addresses, one after another."""
        activation, size, loads = self.activation, bits * count // 8, self.activation.loads
        if (
            space == "shared"
            and flags == layout.READS
            and (self.instruction in loads.still or self.instruction in loads.speculated)
        ):
            space, flags = "still", 0
        array = loads.array(self.instruction) if space in ("still", "shared") else None

        def at(address: Value) -> list[Tracked]:
            if quick := activation.quick_path:
                if space == "shared":
                    quick.watch(self.instruction, address, size, self._described(flags))
                return self.unpack(quick.load(self.instruction, address, size, array), None, bits, count)
            data = self._access("load", address, space, size, flags)
            return self.unpack(data, self.code.field(self.thread, "Thread.shadow"), bits, count)

        def emit() -> list[Tracked]:
            return [value for address in addresses for value in at(address)]

        may_be_quick = (
            size in QUICK_SIZES and not flags & layout.STRONG and (space == "global" or (array and space == "still"))
        )
        if may_be_quick and activation.affords_quick_path(self._block, len(addresses), len(addresses)):
            return translate_twice(activation, emit)
        return emit()

    def watch(self, address: Value, size: int) -> None:
        """Check a read of shared memory for races, and drop its value."""
        self._access("load", address, "shared", size, layout.READS)

    def store(self, address: Value, space: str, values: Sequence[Tracked], flags: int = layout.WRITES) -> None:
        """One checked, aligned access for consecutive integers of one width."""
        activation, code = self.activation, self.code
        self.leave_behind(activation.meeting_points.behind_store(self._block, self.instruction))
        bits = values[0].value.type.width
        size = len(values) * bits // 8

        def checked() -> None:
            self.pack(code.field(self.thread, "Thread.data"), code.field(self.thread, "Thread.shadow"), values)
            self._access("store", address, space, size, flags)

        array = activation.loads.array(self.instruction) if space == "shared" else None
        may_be_quick = size in QUICK_SIZES and flags == layout.WRITES and (space == "global" or array)
        if not (may_be_quick and activation.affords_quick_store(self._block)):
            return checked()
        region = activation.shared_region(array) if array else activation.global_region(self.instruction, address)
        shadows = [each.shadow.bytes(code, bits) for each in values] if any(each.shadow for each in values) else None
        whole = Tracked(code.join([each.value for each in values]), exact(code.join(shadows)) if shadows else DEFINED)
        store_quickly(
            activation, region, address, whole, self._described(flags), is_shared=bool(array), otherwise=checked
        )

    def _described(self, flags: int) -> Value:
        """An access, as layout.h defines it."""
        if isinstance(site := self.site, ir.Constant):
            return I32(site.constant << layout.SITE_SHIFT | flags)
        return self.code.or_(self.code.shl(site, I32(layout.SITE_SHIFT)), I32(flags))

    def unpack(self, data: Value, shadow: Value | None, bits: int, count: int) -> list[Tracked]:
        kind, read = ir.IntType(bits), self.code.read
        return [
            Tracked(read(data, kind, offset), DEFINED if shadow is None else exact(read(shadow, kind, offset)))
            for offset in range(0, count * bits // 8, bits // 8)
        ]

    def pack(self, data: Value, shadow: Value, values: Sequence[Tracked]) -> None:
        for place, tracked in enumerate(values):
            bits = tracked.value.type.width
            self.code.write(data, tracked.value, place * bits // 8)
            self.code.write(shadow, tracked.shadow.bytes(self.code, bits), place * bits // 8)

    def _access(self, action: str, address: Value, space: str, size: int, flags: int) -> Value:
        if size.bit_count() != 1 or size > layout.MAX_ACCESS_BYTES:
            raise self.refuse()
        result, access = POINTER if action == "load" else VOID, self._described(flags)
        if flags & layout.STRONG or size not in QUICK_SIZES:
            return self.code.external(f"gpuops_{action}", result, self.thread, address, I32(size), access)
        if space in ("generic", "param"):
            space = "global"  # which passes any other address on
        return self.code.external(f"gpuops_{action}_{space}_{size}", result, self.thread, address, access)

    def leave_behind(self, meeting_points: int) -> None:
        if meeting_points:
            code = self.code
            code.set(
                self.thread, "Thread.passed", code.or_(code.get(self.thread, "Thread.passed"), I64(meeting_points))
            )
            code.set(self.thread, "Thread.passed_site", self.site)

    def set_meeting_point(self) -> None:
        """For a meeting in this instruction, or in the function that it calls."""
        if self.activation.function.is_kernel:
            self.code.set(self.thread, "Thread.meeting_point", self.activation.meeting_points.bits.get(self._block, 0))

    def fence(self, scope: int) -> None:
        """The releasing half of a fence with this `Scope`."""
        self.code.external("gpuops_fence", VOID, self.thread, I32(scope))

    def save_registers(self) -> None:
        """Put in the frame what this instruction and the later ones still need."""
        flow = self.activation.flow
        later = flow.live_before(self._block.instructions[self._position + 1 :], self._block.live_out)
        self.registers.save(later & ~flow.mask(self.instruction.writes) | flow.mask(self.instruction.reads))

    def continue_at_resume_point(self, pause: int | None) -> None:
        """Begin the code that the thread resumes at, after pausing now unless `pause` is None."""
        label = self.code.append_basic_block()
        self.save_registers()
        self.activation.resume_at(label)
        if pause is None:
            self.code.branch(label)
        else:
            self.code.ret(I32(pause))
        self.code.position_at_end(label)
        self.registers.forget()
        self.inputs = DEFINED

    def pause(self, reason: int) -> None:
        """Give control to the scheduler. No IR value survives this: read the operands again afterwards."""
        self.code.set(self.thread, "Thread.site", self.site)
        self.continue_at_resume_point(reason)

    def give_way(self) -> None:
        """Once for each thread, let others run first. Otherwise nothing would come between a read and its update."""
        code = self.code
        self.continue_at_resume_point(pause=None)
        with code.when(code.not_(code.nonzero(code.get(self.thread, "Thread.gave_way"))), likely=False):
            code.set(self.thread, "Thread.gave_way", 1)
            code.ret(I32(layout.GIVING_WAY))

    def poll(self, is_over: Callable[[], Value]) -> None:
        """Let others run until the IR that `is_over` emits gives a nonzero value. See runtime/waits.h."""
        self.continue_at_resume_point(pause=None)
        with self.code.when(self.code.not_(self.code.nonzero(is_over()))):
            self.code.ret(I32(layout.POLLING))

    def wait(self, reason: int, operation: int, members: Value, detail: Value, *, same_instruction: bool) -> None:
        """Pause until other threads arrive: at this very instruction, or else at any of the same name."""
        serial = next(self.activation.context.serial_numbers)
        name = ".".join((self.opcode, *sorted(self.instruction.modifiers)))
        identity = serial if same_instruction else zlib.crc32(name.encode()) | 1 << 31
        self.set_meeting_point()
        request = {"operation": operation, "members": members, "detail": detail, "instruction": identity}
        for name, value in {**request, "passed": 0}.items():
            self.code.set(self.thread, f"Thread.{name}", value)
        self.pause(reason)

    def meet(self, operation: int, words: Sequence[Tracked], members: int | None) -> None:
        """Offer 32-bit words to a `WarpOperation`, and pause until it is complete.

        `members` is the position of the operand with the mask of lanes. None means that all 32 must run this
        very instruction.
        """
        code = self.code
        if len(words) > layout.MAX_EXCHANGE_WORDS:
            raise self.refuse()
        mask = Tracked(I32(-1)) if members is None else self.tracked(members, 32)
        self.require_defined(mask.shadow)
        own = _word_pointer(code, code.field(code.get(self.thread, "Thread.warp"), "Warp.offered"), self.lane, I32(0))
        for index, word in enumerate(words):
            pointer = code.at(own, 32 * 8 * index)
            code.set(pointer, "Word.value", word.value)
            code.set(pointer, "Word.shadow", word.shadow.bytes(code, 32))
        self.wait(layout.AT_WARP_OPERATION, operation, mask.value, I32(len(words)), same_instruction=members is None)

    def exchange(self, words: Sequence[Tracked], members: int | None = None) -> Board:
        """Let every lane see every other's words. The arguments are those of `meet`."""
        self.meet(layout.EXCHANGE, words, members)
        return Board(self.code, self.thread)

    @property
    def group(self) -> Value:
        """The mask of the lanes that took part in the last warp operation."""
        return self.code.get(self.thread, "Thread.group")

    @property
    def result(self) -> Tracked:
        """What the scheduler worked out at the last warp operation or barrier."""
        get = self.code.get
        return Tracked(get(self.thread, "Thread.result.value"), exact(get(self.thread, "Thread.result.shadow")))


def _word_pointer(code: Code, words: Value, lane: Value, index: Value) -> Value:
    return code.at(words, code.shl(code.add(code.shl(index, I32(5)), lane), I32(3)))
