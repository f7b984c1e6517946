"""A C++ source compiled for this machine and loaded, with its templates instantiated on demand."""

import ctypes
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from ..errors import CompileError, Unsupported
from . import cxx, names, signature
from .builder import Builder
from .cpp_declarations import Declaration
from .options import BuildOptions
from .signature import Parameter
from .snapshot import Snapshot
from .source import Source

_NUMBERS_A_PARAMETER = 5
_Receiver = ctypes.CFUNCTYPE(None, ctypes.c_int)
_Call = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)

loaded_files: dict[str, bytes] = {}
"""The content of each library that `load_library` has loaded, by its path. The file itself is gone."""


@dataclass(frozen=True)
class HostFunction:
    name: str
    parameters: tuple[Parameter, ...]
    result: Parameter
    call: Callable[..., bytes | None]
    """Takes the packed arguments, their offsets and room for the result. Returns the message of an exception."""
    library: ctypes.CDLL

    def with_parameters(self, parameters: Sequence[Parameter]) -> "HostFunction":
        return replace(self, parameters=tuple(parameters))


class HostProgram:
    def __init__(self, source: Source, options: BuildOptions) -> None:
        self.source = source
        command, snapshot = cxx.find_compiler(), Snapshot(source, options)
        self._builder = Builder(snapshot, [cxx.CxxRoute(command, options, to_load=True)])
        preprocessor = Builder(snapshot, [cxx.PreprocessingRoute(command, options, to_load=True)])
        expanded = preprocessor.build([]).content.decode(errors="replace")
        # Headers hold helpers, far more often than kernels. Their functions can still be asked for.
        self._declared = {
            name: overloads
            for name, overloads in names.declared_functions([expanded]).items()
            if name != "main" and not any(map(is_member, overloads))
        }
        likely = [name for name, found in self._declared.items() if len(found) == 1 and not found[0].is_template]
        self._base = self._builder.build(likely, guessed=True)
        _load(self._base.content)

    def kernel_names(self) -> list[str]:
        templates = {f"{name}<...>" for name, found in self._declared.items() if found[0].is_template}
        repeated = {name for name, found in self._declared.items() if len(found) > 1 and not found[0].is_template}
        return sorted({*self._base.kernels, *templates, *repeated})

    def kernel(self, name: str) -> HostFunction:
        known = self.kernel_names()
        if not names.is_plain_expression(name):
            raise names.unknown(self.source.name, name, known)
        qualified = names.qualify(name, known)
        try:
            built = self._base if qualified in self._base.kernels else self._builder.build([qualified])
        except CompileError as error:
            raise names.lookup_error(self.source.name, name, known, error) from None
        labels = names.parameter_names(self._declared.get(names.bare(qualified), []))
        return described_function(qualified, _load(built.content), built.kernels.index(qualified), labels)


def is_member(function: Declaration) -> bool:
    words = [token.text for token in function.head[: function.parameter_list]]
    return "operator" in words or words[-2:-1] in (["::"], ["~"])


def described_function(name: str, library: ctypes.CDLL, place: int, labels: list[str]) -> HostFunction:
    """Ask a library that was built with `cxx.exports` about one of its functions."""
    numbers: list[int] = []
    library[f"gpuops_describe_{place}"](_Receiver(numbers.append))
    if not numbers:
        raise Unsupported(
            f"{name} takes or returns a reference or a C++ object. "
            "Python can pass pointers, numbers and plain structs: wrap it in a function that takes those."
        )
    described = [
        numbers[start : start + _NUMBERS_A_PARAMETER] for start in range(0, len(numbers), _NUMBERS_A_PARAMETER)
    ]
    (result,) = signature.from_numbers(described[:1], [])
    call = _Call((f"gpuops_call_{place}", library))
    return HostFunction(name, signature.from_numbers(described[1:], labels), result, call, library)


def load_library(content: bytes) -> ctypes.CDLL:
    """Load a private copy, since the cache may drop its entry at any time."""
    with tempfile.TemporaryDirectory(prefix="gpuops-") as folder, _float_environment_kept():
        path = Path(folder, "library.so")
        path.write_bytes(content)
        loaded_files[str(path)] = content
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            raise CompileError(
                f"The code compiles, but does not load: {error}. Check libraries= and library_dirs=, "
                "and that TMPDIR is a folder from which programs may run."
            ) from None


_load = lru_cache(maxsize=256)(load_library)


@contextmanager
def _float_environment_kept() -> Iterator[None]:
    """A library built with -ffast-math turns on flush-to-zero as it loads, which would change NumPy's results."""
    libm, saved = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(64)
    libm.fegetenv(saved)
    try:
        yield
    finally:
        libm.fesetenv(saved)
