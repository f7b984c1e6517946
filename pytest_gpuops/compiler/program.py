"""A source compiled for one architecture, with its templates instantiated on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ..cache import cached
from ..errors import CompileError, UnknownName
from . import names, nvrtc, signature
from .binary import Binary
from .options import BuildOptions
from .signature import Parameter
from .source import Source

_Headers = tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class CompiledKernel:
    name: str
    symbol: str
    parameters: tuple[Parameter, ...]
    binary: Binary


class Program:
    def __init__(self, source: Source, options: BuildOptions, arch: str) -> None:
        self.source = source
        self._options = options
        self._arch = arch
        self._headers = source.headers(options.include_dirs)
        self._declared = names.declared_kernels(source.text)
        # Asking for the likely kernels at once saves a compilation for each, but a guess may be wrong.
        likely = [name for name, declaration in self._declared.items() if not declaration.is_template]
        try:
            self.base = self._build(likely)
        except CompileError:
            self.base = self._build([])

    def kernel_names(self) -> list[str]:
        compiled = {names.demangle(symbol) for symbol in self.base.entries if not signature.is_probe(symbol)}
        templates = {f"{name}<...>" for name, declaration in self._declared.items() if declaration.is_template}
        return sorted(compiled | templates)

    def kernel(self, name: str) -> CompiledKernel:
        try:
            binary = self.base if name in self.base.symbols else self._build([name])
        except CompileError as error:
            raise self._lookup_error(name, error) from None
        symbol = binary.symbols[name]
        if symbol not in binary.entries:
            raise self._unknown_kernel(name)
        declaration = self._declared.get(names.unqualified(name))
        parameters = signature.decode(
            binary.symbols[signature.probe_expression(name)], declaration.parameter_names if declaration else []
        )
        return CompiledKernel(name, symbol, parameters, self.base if symbol in self.base.entries else binary)

    def _lookup_error(self, name: str, error: CompileError) -> Exception:
        try:
            _build_once(self.source, self._headers, self._options, self._arch, (name,))
        except CompileError as error_without_probe:
            error = error_without_probe
        known = self.kernel_names()
        if "<" not in name:
            if name not in known:
                return self._unknown_kernel(name)
            return CompileError(f"The kernel name {name!r} is overloaded. Give each kernel a name of its own.\n{error}")
        templates = {names.unqualified(kernel) for kernel in known if "<" in kernel}
        if names.unqualified(name) not in templates and "is undefined" in str(error):
            return self._unknown_kernel(name)
        return CompileError(f"Cannot instantiate the kernel {name!r}. {error}")

    def _unknown_kernel(self, name: str) -> UnknownName:
        known = ", ".join(self.kernel_names()) or "none"
        return UnknownName(f"{self.source.name} has no kernel {name!r}. Its kernels are: {known}.")

    def _build(self, kernels: Sequence[str]) -> Binary:
        expressions = (*kernels, *map(signature.probe_expression, kernels))
        # Without the probe, an error at the end of the file is not blamed on our lines.
        source = replace(self.source, text=self.source.text + signature.PROBE) if kernels else self.source
        return _build_once(source, self._headers, self._options, self._arch, expressions)


@lru_cache(maxsize=256)
def _build_once(
    source: Source, headers: _Headers, options: BuildOptions, arch: str, expressions: tuple[str, ...]
) -> Binary:
    key = [nvrtc.version(), repr((source, headers, options, arch, expressions))]
    return Binary.from_bytes(cached(key, lambda: nvrtc.build(source, options, arch, expressions).to_bytes()))
