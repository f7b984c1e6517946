"""The result of one compilation."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ..ptx.demangle import demangle
from ..ptx.outline import outline, repeated_names
from ..ptx.syntax import Function, Pointer


@dataclass(frozen=True, eq=False)
class Binary:
    ptx: str
    cubin: bytes
    symbols: dict[str, str]
    """The mangled name of each C++ expression that was asked for."""
    log: str = ""
    """What the assembler said about each kernel's registers and memory."""
    seconds: float = 0
    """About the CPU time that the kernels took to build."""

    @cached_property
    def entries(self) -> dict[str, Function]:
        """The kernels, by symbol, without their bodies."""
        return outline(self.ptx).functions

    @cached_property
    def variables(self) -> dict[str, str]:
        """The symbol, by name, of each `__device__` and `__constant__` variable that another load can copy.

        Left out are the compiler's own constant tables, and pointers to other variables, which differ between loads.
        """
        symbols = [
            variable.name
            for variable in outline(self.ptx).variables
            if not (variable.extern or variable.name.startswith(("$str", "__cudart", "__unnamed")))
            and not any(isinstance(value, Pointer) for value in variable.initial)
        ]
        return {symbol if "<" in demangle(symbol) else demangle(symbol): symbol for symbol in symbols}

    @cached_property
    def used_variables(self) -> dict[str, str]:
        """Those of `variables` that some code refers to. The PTX also declares unused ones, such as a `constexpr`."""
        used = repeated_names(self.ptx) if self.variables else set()
        return {name: symbol for name, symbol in self.variables.items() if symbol in used}

    def to_bytes(self) -> bytes:
        return json.dumps([self.ptx, self.symbols, self.log, self.seconds]).encode() + b"\n" + self.cubin

    @staticmethod
    @lru_cache(maxsize=256)  # Devices know the code that they have loaded by its identity.
    def from_bytes(stored: bytes) -> "Binary":
        header, _, cubin = stored.partition(b"\n")
        ptx, *rest = json.loads(header)
        return Binary(ptx, cubin, *rest)
