"""Keeps PTX registers as IR values within a basic block, and in the call's frame between blocks."""

from collections.abc import Callable, Container, Mapping

from llvmlite import ir

from ...ptx.syntax import Register, round_up
from ..analysis.flow import Flow
from .code import Code, Value
from .shadows import DEFINED, Shadow, exact

_WORD = 8

Snapshot = tuple[dict[Register, Value], dict[Register, Shadow], dict[Register, None]]


class Registers:
    def __init__(
        self,
        code: Code,
        flow: Flow,
        place: Callable[[int], Value],
        tracked: Container[Register] = (),
        constants: Mapping[Register, int] | None = None,
    ) -> None:
        """`place` turns an offset in the frame into a pointer. Only `tracked` registers have shadows."""
        self._constants = constants or {}
        self._code = code
        self._flow = flow
        self._place = place
        self._tracked = tracked
        self._values: dict[Register, Value] = {}
        self._shadows: dict[Register, Shadow] = {}
        self._unsaved: dict[Register, None] = {}
        self.offsets: dict[Register, int] = {}
        self.frame_bytes = _WORD  # the first word says where to resume

    def value(self, register: Register) -> Value:
        if register in self._constants:
            return ir.IntType(register.bits)(self._constants[register])
        if register not in self._values:
            stored = self._code.read(self._slot(register), _stored_type(register))
            self._values[register] = self._code.resize(stored, register.bits)
        return self._values[register]

    def shadow(self, register: Register) -> Shadow:
        if register not in self._tracked or register in self._constants:
            return DEFINED
        if register not in self._shadows:
            self._shadows[register] = exact(self._code.read(self._slot(register, shadow=True), _stored_type(register)))
        return self._shadows[register]

    def assign(self, register: Register, value: Value, shadow: Shadow) -> None:
        if register in self._constants:
            return
        self._values[register] = value
        self._shadows[register] = shadow
        self._unsaved[register] = None

    def assume(self, register: Register, value: Value) -> None:
        """Say what the frame holds for the register, so that it need not be loaded."""
        self._values[register] = value

    def save(self, live: int) -> None:
        """Write the changed registers that are in the mask `live` to the frame."""
        code = self._code
        for register in [register for register in self._unsaved if self._flow.mask([register]) & live]:
            del self._unsaved[register]
            code.write(self._slot(register), code.resize(self._values[register], _stored_type(register).width))
            if register in self._tracked:
                code.write(self._slot(register, shadow=True), self._shadows[register].bytes(code, register.bits))

    def reserve(self) -> int:
        """The offset of a word in the frame that is no register's."""
        self.frame_bytes += _WORD
        return self.frame_bytes - _WORD

    def forget(self) -> None:
        """Call at each point that control can reach from elsewhere."""
        self._values.clear()
        self._shadows.clear()
        self._unsaved.clear()

    def snapshot(self) -> Snapshot:
        return dict(self._values), dict(self._shadows), dict(self._unsaved)

    def restore(self, snapshot: Snapshot) -> None:
        """For code that can be reached only from where the snapshot was taken, with nothing saved since."""
        self._values, self._shadows, self._unsaved = snapshot

    def offset(self, register: Register) -> int:
        """Where its value is in the frame. Its shadow, if it has one, follows."""
        if register not in self.offsets:
            size = _stored_type(register).width // 8
            self.offsets[register] = self.frame_bytes
            self.frame_bytes += round_up(size * (2 if register in self._tracked else 1), _WORD)
        return self.offsets[register]

    def _slot(self, register: Register, *, shadow: bool = False) -> Value:
        return self._place(self.offset(register) + _stored_type(register).width // 8 * shadow)


def _stored_type(register: Register) -> ir.IntType:
    return ir.IntType(max(register.bits, 8))
