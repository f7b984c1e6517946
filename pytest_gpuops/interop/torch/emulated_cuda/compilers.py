"""The stand-in nvcc and C++ compiler. Each runs the real one, with the user's flags changed for the emulator.

Object files are cached by the contents of their sources. So a fresh checkout, as in CI, builds nothing that was built
before, though ninja sees only new files there.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from .... import cache
from ....compiler import external, toolkit
from ....errors import CompilerMissing
from ....runtime import build
from ....runtime.flags import HOST_FLAGS
from . import light_headers, linking
from .home import Home, torch_folder, torch_identity
from .requirements import find_cxx

_SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c", ".C", ".c++")
_DEPENDENCY_FLAGS = ("-MD", "-MMD", "--generate-dependencies-with-compile")
_DEPENDENCY_FILE_FLAGS = ("-MF", "--dependency-output")
# With these, a compilation reads or writes files that the cache would not know of.
_UNCACHEABLE = re.compile(r"@.*|--?(options-file|optf|keep|save-temps|coverage|MT|MQ)\b.*|-f(profile|test-coverage).*")
_LEGACY_DISPATCH = "pass x.scalar_type() to AT_DISPATCH. Recent CUDA builds of PyTorch refuse x.type()."


def main() -> None:
    """The arguments are the stand-in CUDA_HOME, the compiler's name, and the user's."""
    folder, name, *arguments = sys.argv[1:]
    try:
        sys.exit(run(Home(Path(folder)), name == "nvcc", arguments))
    except CompilerMissing as error:
        sys.exit(f"pytest-gpuops: {error}")


def run(home: Home, is_nvcc: bool, arguments: list[str]) -> int:
    compiler = (toolkit.find_nvcc(),) if is_nvcc else find_cxx()
    if {"--version", "-V", "--help"} & set(arguments) or arguments == ["-v"]:
        return subprocess.call([*compiler, *arguments])
    if is_nvcc:
        arguments = [*build.nvcc_arguments(arguments, home.libraries), f"-I{home.headers}"]
        arguments.append("-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK")  # pip may pair nvcc with slightly older headers.
    else:
        arguments = [*arguments, *HOST_FLAGS]
    sources = [argument for argument in arguments if argument.endswith(_SOURCE_SUFFIXES) and os.path.isfile(argument)]
    output = _value_of(("-o",), arguments)
    if "-c" in arguments and output and len(sources) == 1:
        return _Compilation(home, compiler, arguments, Path(sources[0]), Path(output)).run()
    if output and not is_nvcc and "-c" not in arguments:
        objects = [argument for argument in arguments if argument.endswith(".o")]
        arguments += linking.flags(home, objects, Path(output).parent)
    return subprocess.call([*compiler, *arguments])


def _value_of(flags: Sequence[str], arguments: Sequence[str]) -> str | None:
    return next((value for flag, value in pairwise(arguments) if flag in flags), None)


class _Compilation:
    """One source to one object file."""

    def __init__(self, home: Home, compiler: Sequence[str], arguments: list[str], source: Path, output: Path) -> None:
        self._home = home
        self._compiler = compiler
        self._source = source
        self._output = output
        self._rule_file = _value_of(_DEPENDENCY_FILE_FLAGS, arguments)
        self._arguments: list[str] = []
        given = iter(arguments)
        for argument in given:
            if argument in ("-o", *_DEPENDENCY_FILE_FLAGS):
                next(given)
            elif argument not in _DEPENDENCY_FLAGS:
                self._arguments.append(argument)

    def run(self) -> int:
        key = self._key()
        headers = self._restore(key) if key else None
        if headers is None:
            started = time.time()
            status, headers = self._compile()
            if status:
                return status
            # A file that was edited meanwhile may not be the one that the compiler read.
            if key and all(os.path.getmtime(path) < started for path in headers):
                index = json.dumps({path: _digest(path) for path in headers}).encode()
                cache.write(key, index + b"\n" + zlib.compress(self._output.read_bytes(), 1))
        if self._rule_file:
            escaped = [re.sub(r"([ #])", r"\\\1", path).replace("$", "$$") for path in (str(self._output), *headers)]
            Path(self._rule_file).write_text(f"{escaped[0]}: {' '.join(escaped[1:])}\n")
        return 0

    def _key(self) -> list[str] | None:
        if any(map(_UNCACHEABLE.fullmatch, self._arguments)):
            return None
        versions = [external.run([*command, "--version"])[1] for command in (self._compiler, find_cxx())]
        is_relative = not all(path.is_absolute() for path in (self._source, *self._include_dirs()))
        return [
            *("an extension's object file", *versions, torch_identity(), repr(external.environment()), sys.version),
            *(argument.replace(str(self._home.folder), "CUDA_HOME") for argument in self._arguments),
            *(os.getcwd() if is_relative else "", _digest(str(self._source))),
        ]

    def _restore(self, key: list[str]) -> list[str] | None:
        index, _, content = (cache.read(key) or b"{}").partition(b"\n")
        digests = json.loads(index)
        if not content or any(_digest(path) != digest for path, digest in digests.items()):
            return None
        self._output.write_bytes(zlib.decompress(content))
        return list(digests)

    def _compile(self) -> tuple[int, list[str]]:
        """Return the compiler's exit status, and the files that a change to which calls for a new build."""
        installed = [folder for folder in (torch_folder(), self._home.folder) if folder]
        own_dirs = [folder for folder in self._include_dirs() if not any(map(folder.is_relative_to, installed))]
        text = light_headers.own_text(self._source, own_dirs)
        command = [*self._arguments, "-o", str(self._output)]
        if light_headers.uses_legacy_dispatch(text):
            print(f"{self._source}: warning: {_LEGACY_DISPATCH}", file=sys.stderr)
            command += ["-include", str(self._home.headers / "gpuops_legacy_dispatch.h")]
        with tempfile.NamedTemporaryFile(suffix=".d") as rule:
            command += ["-MD", "-MF", rule.name]
            light = light_headers.flags(text)
            attempt = subprocess.run([*self._compiler, *light, *command], stderr=subprocess.PIPE) if light else None
            if attempt and attempt.returncode == 0:
                sys.stderr.buffer.write(attempt.stderr)
            elif status := subprocess.call([*self._compiler, *command]):
                return status, []
            paths = set(map(os.path.abspath, external.prerequisites(Path(rule.name))))
        # The key stands for PyTorch's own headers, of which there are thousands.
        torch = torch_folder()
        return 0, sorted(path for path in paths if not (torch and Path(path).is_relative_to(torch)))

    def _include_dirs(self) -> list[Path]:
        given = iter(self._arguments)
        found = []
        for argument in given:
            if match := re.fullmatch(r"(?:-I|-isystem|--include-path)=?(.*)", argument):
                found.append(Path(match[1] or next(given, "")))
        return found


def _digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return "missing"
