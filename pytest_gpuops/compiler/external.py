"""Runs the compilers that are programs, and records which files outside the snapshot they read."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..errors import CompilerMissing, Unsupported
from .snapshot import Stage

TIME_LIMIT_SECONDS = 600

_RELEVANT_VARIABLE = re.compile(
    r"CPATH|C(PLUS)?_INCLUDE_PATH|(COMPILER|LIBRARY|LD_RUN)_PATH|GCC_EXEC_PREFIX|CCC_\w+|SDKROOT|SOURCE_DATE_EPOCH"
    r"|\w+_DEPLOYMENT_TARGET|NIX_\w+|NVCC_\w+|(CUDAFE|PTXAS|NVVM)_FLAGS|(SYSTEM_)?INCLUDES|CICC_PATH|NVVMIR_LIBRARY_DIR"
)
_SEARCH_LIST = re.compile(r"#include <\.\.\.> search starts here:\n(.*?)End of search list", re.DOTALL)


class Identity(NamedTuple):
    version: str
    text: str
    """Changes with the program, its version and what it predefines, such as the features that -march=native finds."""
    include_dirs: tuple[str, ...]


def environment() -> tuple[tuple[str, str], ...]:
    """The variables that change what a compiler makes."""
    return tuple(sorted((name, os.environ[name]) for name in os.environ if _RELEVANT_VARIABLE.fullmatch(name)))


def run(command: Sequence[str], folder: Path | None = None, variables: Mapping[str, str] = {}) -> tuple[bool, str]:
    """Return whether the program succeeded, and all that it printed."""
    try:
        finished = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C", **variables},  # We read the messages, so they must be in English.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIME_LIMIT_SECONDS,
        )
    except OSError as error:
        raise CompilerMissing(f"The compiler {command[0]} does not start ({error.strerror}). Reinstall it.") from None
    except subprocess.TimeoutExpired:
        raise Unsupported(
            f"The compiler did not finish in {TIME_LIMIT_SECONDS} s. Split the source or, if zig was building its "
            "C++ library for a new target, run the command again: it resumes."
        ) from None
    return finished.returncode == 0, finished.stdout.decode(errors="replace")


def identify(command: Sequence[str], flags: Sequence[str] = ()) -> Identity:
    """Ask a C++ compiler who it is."""
    program = shutil.which(command[0])
    if program is None:
        raise CompilerMissing(f"The C++ compiler {command[0]!r} is not installed. Install g++ or clang++, or set CXX.")
    return _identify((program, *command[1:]), tuple(flags), stamp(program), environment())


@lru_cache(maxsize=64)
def _identify(command: tuple[str, ...], flags: tuple[str, ...], *circumstances: object) -> Identity:
    works, version = run([*command, "--version"])
    if not works:
        raise CompilerMissing(f"The C++ compiler `{shlex.join(command)}` does not work. Set CXX to another.\n{version}")
    # A wrong flag is left for the real build to report.
    _, report = run([*command, *flags, "-E", "-dM", "-v", "-x", "c++", os.devnull])
    macros = sorted(re.findall(r"^#define .*", report, re.MULTILINE))
    search = _SEARCH_LIST.search(report)
    folders = tuple(os.path.abspath(line.strip()) for line in search[1].splitlines()) if search else ()
    return Identity(version.partition("\n")[0], repr((command, circumstances, version, macros)), folders)


def stamp(path: str | Path) -> str:
    """Changes when the file does, or when a folder gains or loses one."""
    try:
        status = os.stat(path)
    except OSError:
        return "absent"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def prerequisites(rule_file: Path) -> list[str]:
    """The files that a compiler's Make rule lists."""
    rule = os.fsdecode(rule_file.read_bytes()).replace("\\\n", " ").partition(": ")[2]
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", name) for name in re.findall(r"(?:\\ |\S)+", rule)]


def outside_headers(stage: Stage, rule_file: str, include_dirs: Iterable[str]) -> set[str]:
    """The headers in a compiler's Make rule, and the folders in which a new file would be found before them."""
    names = prerequisites(stage.root / rule_file)
    is_staged = {folder: stage.holds(folder) for folder in set(map(os.path.dirname, names))}
    root = os.path.join(stage.root, "")
    headers = {os.path.abspath(os.path.join(root, name)) for name in names if not is_staged[os.path.dirname(name)]}
    # A name through one of the stage's links would not outlive the stage.
    headers = {os.path.realpath(path) if path.startswith(root) else path for path in headers}
    searched = [Path(folder) for folder in include_dirs]
    parents = set(map(Path, set(map(os.path.dirname, headers))))
    subfolders = {parent.relative_to(top) for parent in parents for top in searched if parent.is_relative_to(top)}
    return headers | {str(top / subfolder) for top in searched for subfolder in {Path(), *subfolders}}
