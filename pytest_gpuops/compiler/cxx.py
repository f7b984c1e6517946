"""Compiles CPU kernels into a shared library, with the host's C++ compiler or a cross compiler."""

import os
import re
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
from .snapshot import Snapshot, Stage, line_marker
from .store import Built

PROBE = line_marker(diagnostics.HOST_PROBE_FILE) + diagnostics.HOST_PROBE_FILE.read_text()
_EXPORT = line_marker(diagnostics.EXPORT_FILE) + diagnostics.EXPORT_FILE.read_text()
_LINE_MARKER = re.compile(rb'^# \d+ "(.*)".*', re.MULTILINE)
# For the report of a crash. Some releases of addr2line name the wrong file in DWARF 5.
LINE_TABLES = ("-gdwarf-4", "-g1")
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
    raise CompilerMissing(
        "CPU kernels need a C++ compiler, and none is installed. Install g++ with `apt-get install g++`, or set CXX."
    )


def find_cross_compiler() -> tuple[str, ...]:
    if find_spec("ziglang"):
        return sys.executable, "-m", "ziglang", "c++"
    if zig := shutil.which("zig"):
        return os.path.abspath(zig), "c++"
    raise CompilerMissing(
        "Building for another platform needs a cross compiler. Install it with `pip install ziglang`."
    )


def library_suffix(target: str | None) -> str:
    words = re.split(r"[-.]", target or "")
    return ".dll" if "windows" in words else ".dylib" if "macos" in words else ".so"


@dataclass(frozen=True)
class CxxRoute:
    command: tuple[str, ...]
    options: BuildOptions
    to_load: bool
    """To be loaded by this process; otherwise a plain library for other programs."""
    suffix: str = ".so"
    caveat = None

    def identity(self) -> str:
        # A new library in one of these folders may take the place of the one that was linked.
        folders = [
            *self.options.library_dirs,
            *map(Path, filter(None, os.getenv("LIBRARY_PATH", "").split(os.pathsep))),
        ]
        libraries = [*(path for folder in folders for path in sorted(folder.glob("lib*"))), *self._files_in_flags()]
        return repr(
            (type(self), self.to_load, self._compiler().text, [(str(path), external.stamp(path)) for path in libraries])
        )

    def can_help(self, error: CompileError) -> bool:
        return False

    def build(self, snapshot: Snapshot, kernels: Sequence[str], scratch: Path) -> Built:
        after = signature.PROBE + PROBE + exports([*map(names.address, kernels)]) if kernels else ""
        stage = snapshot.stage(scratch, after=after)
        headers = self._compile(snapshot, stage, ["-c", "-o", "kernels.o"])
        # Windows and macOS record a library's name inside it.
        library = f"./{Path(snapshot.source.name).stem}{self.suffix}"
        log = self._run(snapshot, stage, ["-shared", "kernels.o", *self._link_flags(), "-o", library])
        linked = {line for line in log.splitlines() if os.path.isabs(line) and not stage.holds(line)}
        return Built((scratch / library).read_bytes(), headers | linked)

    def _compile(self, snapshot: Snapshot, stage: Stage, output: Sequence[str]) -> set[str]:
        """Return the headers outside the stage that were read."""
        sources = [*(f"-I{folder}" for folder in stage.include_dirs), "-x", "c++", str(stage.main)]
        self._run(snapshot, stage, [*sources, "-MD", "-MF", "rule.d", *output])
        return external.outside_headers(stage, "rule.d", self._compiler().include_dirs)

    def _run(self, snapshot: Snapshot, stage: Stage, arguments: Sequence[str]) -> str:
        works, log = external.run([*self.command, *self._compile_flags(), *arguments], stage.root)
        if not works:
            raise diagnostics.failure(snapshot.source.name, self._name(), log, stage)
        return log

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
            if not options.debug:
                flags += LINE_TABLES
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


@dataclass(frozen=True)
class PreprocessingRoute(CxxRoute):
    """Gives the source's own text with its macros expanded, which shows the functions that it really defines."""

    def build(self, snapshot: Snapshot, kernels: Sequence[str], scratch: Path) -> Built:
        headers = self._compile(snapshot, snapshot.stage(scratch), ["-E", "-o", "expanded.ii"])
        pieces = texts_by_file((scratch / "expanded.ii").read_bytes())
        # The source comes last, so the last marker has its name.
        return Built(b"".join(text for file, text in pieces if file == pieces[-1][0]), headers)


def texts_by_file(preprocessed: bytes) -> list[tuple[bytes, bytes]]:
    """Each run of lines in a preprocessor's output, after the name of the file that it comes from."""
    _, *parts = _LINE_MARKER.split(preprocessed)
    return list(zip(parts[::2], parts[1::2], strict=True))


def exports(addresses: Sequence[str]) -> str:
    """The code that lets Python describe and call each function, given as the C++ for its address. It needs `PROBE`."""
    lines = "".join(f"GPUOPS_EXPORT({place}, {address})\n" for place, address in enumerate(addresses))
    return _EXPORT + line_marker(diagnostics.NAMES_FILE) + lines
