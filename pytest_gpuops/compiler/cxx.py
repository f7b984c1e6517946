"""Compiles CPU kernels into a shared library, with the host's C++ compiler or a cross compiler."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..errors import CompileError, CompilerMissing
from . import diagnostics, external, names, signature
from .options import BuildOptions
from .snapshot import Snapshot, line_marker
from .store import Built

_PROBE = line_marker(diagnostics.HOST_PROBE_FILE) + diagnostics.HOST_PROBE_FILE.read_text()
_DEFAULT_COMPILERS = ("c++", "g++", "clang++")


def find_compiler() -> tuple[str, ...]:
    """The command in CXX, which may have several words, or else the system's compiler."""
    if chosen := os.environ.get("CXX", "").strip():
        try:
            program, *arguments = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        except ValueError as error:
            raise CompilerMissing(f"CXX is {chosen!r}, which is not a command ({error}). Correct it.") from None
        if not (found := shutil.which(program)):
            raise CompilerMissing(f"CXX is {chosen!r}, which is not a program. Install it, or correct or unset CXX.")
        return os.path.abspath(found), *arguments
    for name in _DEFAULT_COMPILERS:
        if found := shutil.which(name):
            return (os.path.abspath(found),)
    raise CompilerMissing("CPU kernels need a C++ compiler, and none is installed. Install g++ or clang++, or set CXX.")


def find_cross_compiler(target: str) -> tuple[str, ...]:
    if find_spec("ziglang"):
        return sys.executable, "-m", "ziglang", "c++", "-target", target
    if zig := shutil.which("zig"):
        return os.path.abspath(zig), "c++", "-target", target
    raise CompilerMissing(f"Building for {target} needs a cross compiler. Install one with `pip install ziglang`.")


@dataclass(frozen=True)
class CxxRoute:
    command: tuple[str, ...]
    options: BuildOptions
    to_load: bool
    """To be loaded by this process; otherwise a plain library for other programs."""
    caveat = None

    def identity(self) -> str:
        # A new library in one of these folders may take the place of the one that was linked.
        folders = [
            *self.options.library_dirs,
            *map(Path, filter(None, os.getenv("LIBRARY_PATH", "").split(os.pathsep))),
        ]
        libraries = [*(path for folder in folders for path in sorted(folder.glob("lib*"))), *self._files_in_flags()]
        return repr((self.to_load, self._compiler().text, [(str(path), external.stamp(path)) for path in libraries]))

    def can_help(self, error: CompileError) -> bool:
        return False

    def build(self, snapshot: Snapshot, kernels: Sequence[str], scratch: Path) -> Built:
        stage = snapshot.stage(scratch, after=_exports(kernels) if kernels else "")
        sources = [*(f"-I{folder}" for folder in stage.include_dirs), "-x", "c++", str(stage.main)]
        compiling = [*self._compile_flags(), *sources, "-MD", "-MF", "rule.d", "-c", "-o", "kernels.o"]
        linking = [*self._compile_flags(), "-shared", "kernels.o", *self._link_flags(), "-o", "kernels.so"]
        for arguments in (compiling, linking):
            works, log = external.run([*self.command, *arguments], scratch)
            if not works:
                raise diagnostics.failure(snapshot.source.name, self._name(), log, stage)
        linked = {line for line in log.splitlines() if os.path.isabs(line) and not stage.holds(line)}
        headers = external.outside_headers(stage, "rule.d", self._compiler().include_dirs)
        return Built((scratch / "kernels.so").read_bytes(), headers | linked)

    def _name(self) -> str:
        return "zig c++" if self._is_zig() else Path(self.command[0]).name

    def _is_zig(self) -> bool:
        return "c++" in self.command[1:] and any("zig" in Path(word).name for word in self.command)

    def _compiler(self) -> external.Identity:
        return external.identify(self.command, [flag for flag in self.options.flags if not os.path.isabs(flag)])

    def _files_in_flags(self) -> list[Path]:
        return [Path(flag) for flag in (*self.options.flags, *self.options.link_flags) if os.path.isabs(flag)]

    def _compile_flags(self) -> list[str]:
        options = self.options
        flags = [f"-std={options.std}", "-fPIC", "-pthread", *(f"-D{name}={value}" for name, value in options.defines)]
        flags += ["-O0", "-g"] if options.debug else [f"-O{options.optimize}"]
        if options.fast_math:
            flags.append("-ffast-math")
        if options.openmp:
            flags.append("-fopenmp")
        if self.to_load:
            # Otherwise a name could be bound to the C library's, or to that of an earlier version of this source.
            flags.append("-fvisibility=hidden")
        return [*flags, *options.flags]

    def _link_flags(self) -> list[str]:
        flags = [f"-L{folder}" for folder in self.options.library_dirs]
        if self.to_load:
            flags += [
                flag for path in self.options.library_dirs for flag in ("-Xlinker", "-rpath", "-Xlinker", str(path))
            ]
            if not self._is_zig():  # Its linker knows neither flag. With -t, the others list the files that they read.
                flags += ["-Wl,-t", "-Wl,-z,defs"]
        return [*flags, *self.options.link_flags, *(f"-l{name}" for name in self.options.libraries)]


def _exports(kernels: Sequence[str]) -> str:
    lines = "".join(f"GPUOPS_EXPORT({place}, {names.address(name)})\n" for place, name in enumerate(kernels))
    return signature.PROBE + _PROBE + line_marker(diagnostics.NAMES_FILE) + lines
