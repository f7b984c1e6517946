"""Formats the text of a device's printf."""

import itertools
import re
import struct

from .runtime.layout import layout
from .runtime.loader import runtime

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{0,4})(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t)?([diouxXcspeEfFgGaA%])")
_INTEGER_BITS = {"hh": 8, "h": 16, None: 32}
_MAX_WIDTH = 9999


class ThreadMemory:
    """Memory as a paused thread sees it. Bytes that it may not read are zeros."""

    def __init__(self, thread_address: int) -> None:
        self._address = thread_address
        self.thread = layout.Thread.from_address(thread_address)
        self.arguments: tuple[int, ...] = struct.unpack_from("<QQI", self.thread.data)

    def _byte(self, address: int) -> int:
        return max(int(runtime().peek(self._address, address % 2**64)), 0)

    def read(self, address: int, size: int) -> bytes:
        return bytes(map(self._byte, range(address, address + size)))

    def string(self, address: int) -> str:
        return bytes(itertools.takewhile(bool, map(self._byte, itertools.count(address)))).decode(errors="replace")


class _Arguments:
    def __init__(self, memory: ThreadMemory, address: int) -> None:
        self._memory = memory
        self._address = address
        self.count = 0

    def next(self, size: int) -> bytes:
        self._address += -self._address % size + size
        self.count += 1
        return self._memory.read(self._address - size, size)

    def integer(self, bits: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.next(max(bits // 8, 4))[: bits // 8], "little", signed=signed)

    def width(self, text: str) -> str:
        return str(max(min(self.integer(32, signed=True), _MAX_WIDTH), -_MAX_WIDTH)) if text == "*" else text


def format_printf(memory: ThreadMemory, template: int, values: int) -> tuple[str, int]:
    """Return the text and, as CUDA's printf does, the number of arguments read."""
    arguments = _Arguments(memory, values)

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, letter = match.groups()
        if letter == "%":
            return "%"
        spec = f"%{flags}{arguments.width(width)}"
        if precision is not None and not (digits := arguments.width(precision)).startswith("-"):
            spec += f".{digits}"
        if letter in "diouxX":
            return (spec + letter) % arguments.integer(_INTEGER_BITS.get(length, 64), signed=letter in "di")
        if letter == "c":
            return (spec + "c") % arguments.integer(8)
        if letter in "sp":
            address = arguments.integer(64)
            return (spec + "s") % (hex(address) if letter == "p" else memory.string(address) if address else "(null)")
        (number,) = struct.unpack("<d", arguments.next(8))
        return str(number.hex() if letter in "aA" else (spec + letter) % number)

    return _CONVERSION.sub(convert, memory.string(template)), arguments.count
