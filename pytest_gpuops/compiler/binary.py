"""The result of one compilation."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache

from .names import demangle

_ENTRY = re.compile(r"^[ \t]*(?:\.\w+\s+)*\.entry\s+([\w$]+)", re.MULTILINE)
_VARIABLE = re.compile(
    r"^(?:\.(?:visible|weak|common)\s+)?\.(?:global|const)\s+"
    r"(?:\.attribute\(\S+\)\s+|\.align\s+\d+\s+|\.\w+\s+)+([\w$]+)([^;]*);",
    re.MULTILINE,
)
_SYMBOL_IN_INITIALISER = re.compile(r"=.*(?<![\w$])[A-Za-z_$]", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Binary:
    ptx: str
    cubin: bytes
    symbols: dict[str, str]
    """The mangled name of each C++ expression that was asked for."""
    log: str = ""
    """What the assembler said about each kernel's registers and memory."""

    @cached_property
    def entries(self) -> tuple[str, ...]:
        return tuple(_ENTRY.findall(self.ptx))

    @cached_property
    def variables(self) -> dict[str, str]:
        """The symbol, by name, of each `__device__` and `__constant__` variable that another load can copy.

        The compiler's own tables never change, and a variable that starts as an address is right only where it is.
        """
        return {
            symbol if "<" in demangle(symbol) else demangle(symbol): symbol
            for symbol, rest in _VARIABLE.findall(self.ptx)
            if not symbol.startswith(("$str", "__cudart", "__unnamed")) and not _SYMBOL_IN_INITIALISER.search(rest)
        }

    @cached_property
    def used_variables(self) -> dict[str, str]:
        """Those of `variables` that some code refers to. Even a `constexpr` is declared, though it never is."""
        mentions = Counter(re.findall(r"[\w$.%]+", self.ptx) if self.variables else ())
        return {name: symbol for name, symbol in self.variables.items() if mentions[symbol] > 1}

    def to_bytes(self) -> bytes:
        return json.dumps([self.ptx, self.symbols, self.log]).encode() + b"\n" + self.cubin

    @staticmethod
    @lru_cache(maxsize=256)  # Devices know the code that they have loaded by its identity.
    def from_bytes(stored: bytes) -> "Binary":
        header, _, cubin = stored.partition(b"\n")
        ptx, symbols, log = json.loads(header)
        return Binary(ptx, cubin, symbols, log)
