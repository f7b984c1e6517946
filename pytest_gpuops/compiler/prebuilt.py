"""Kernels that come compiled, as PTX or as a cubin. Neither records the types of parameters, only their sizes."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..errors import CompileError, UnknownName
from . import names, resources, signature
from .binary import Binary
from .program import CompiledKernel
from .signature import Parameter
from .source import Source, read_bytes

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?")
_PARAMETER = re.compile(
    r"\s*\.param\s+(?:\.align\s+(?P<alignment>\d+)\s+)?\.(?P<kind>[bfsu])(?P<bits>8|16|32|64)\b"
    r"(?:\s*\.(?:ptr|global|const|align\s+\d+))*\s+(?P<name>[\w$%]+)\s*(?:\[(?P<count>\d+)\])?\s*"
)
_CUDA_MACHINE = struct.pack("<H", 190)


class Prebuilt:
    def __init__(self, source: Source, binary: Binary, parameters: dict[str, tuple[Parameter, ...]]) -> None:
        self.source = source
        self.base = binary
        self._parameters = {symbol: found for symbol, found in parameters.items() if not signature.is_probe(symbol)}

    @classmethod
    def from_ptx(cls, source: Source) -> "Prebuilt":
        code = _COMMENT.sub(r"\1 ", source.text)
        if not re.match(r"\s*\.version\s", code):
            raise CompileError(f"{source.name} is not PTX, which starts with .version. Name CUDA source *.cu.")
        parameters = {symbol: tuple(_from_ptx(listing, source.name)) for symbol, listing in _ENTRY.findall(code)}
        # The driver takes PTX wherever it takes a cubin, and compiles it, but only if it is ASCII.
        return cls(source, Binary(source.text, code.encode("ascii", "replace") + b"\0", {}), parameters)

    @classmethod
    def from_cubin(cls, path: Path) -> "Prebuilt":
        cubin = read_bytes(path)
        try:
            if not cubin.startswith(b"\x7fELF") or cubin[18:20] != _CUDA_MACHINE:
                raise ValueError
            sizes = resources.parameter_sizes(cubin)
        except (ValueError, LookupError, struct.error):
            raise CompileError(f"{path} is not a cubin, or is damaged. Build it again with `nvcc -cubin`.") from None
        parameters = {
            symbol: tuple(Parameter("", False, None, size, 1, untyped="bits") for size in found)
            for symbol, found in sizes.items()
        }
        return cls(Source("", str(path)), Binary("", cubin, {}), parameters)

    def kernel_names(self) -> list[str]:
        """A template's instances and overloads go by their mangled names."""
        plain = [names.demangle(symbol) for symbol in self._parameters]
        pairs = zip(plain, self._parameters, strict=True)
        return sorted(name if plain.count(name) == 1 and "<" not in name else symbol for name, symbol in pairs)

    def kernel(self, name: str) -> CompiledKernel:
        wanted = names.qualify(name, self.kernel_names())
        fitting = [name] if name in self._parameters else [s for s in self._parameters if names.demangle(s) == wanted]
        if len(fitting) != 1:
            known = ", ".join(self.kernel_names()) or "none"
            raise UnknownName(f"{self.source.name} has no kernel {name!r}. Its kernels are: {known}.")
        return CompiledKernel(name, fitting[0], self._parameters[fitting[0]], self.base)


def _from_ptx(listing: str, source_name: str) -> Iterator[Parameter]:
    for text in filter(str.strip, listing.split(",")):
        match = _PARAMETER.fullmatch(text)
        if match is None or match["kind"] + match["bits"] == "f8":
            raise CompileError(f"{source_name} has a kernel parameter that cannot be read: {text.strip()!r}.")
        name, size = match["name"], int(match["bits"]) // 8
        if match["count"]:
            yield Parameter(name, False, None, size * int(match["count"]), int(match["alignment"] or size))
        elif match["kind"] == "f":
            yield Parameter(name, False, np.dtype(f"f{size}"), size, size)
        else:
            yield Parameter(name, False, None, size, size, untyped="bits" if match["kind"] == "b" else "integer")
