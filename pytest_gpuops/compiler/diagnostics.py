"""Reads the logs of NVRTC, nvcc, GCC and Clang."""

import re
from pathlib import Path

from ..errors import CompileError
from .snapshot import Stage

PROBE_FILE = Path(__file__).with_name("probe.cuh")
HOST_PROBE_FILE = Path(__file__).with_name("host_probe.h")
ARGUMENTS_FILE = Path(__file__).with_name("made_arguments.h")
EXPORT_FILE = Path(__file__).with_name("host_export.h")
NAMES_FILE = Path(__file__).with_name("kernel_names")

_OUR_FILES = [file.name for file in (PROBE_FILE, HOST_PROBE_FILE, ARGUMENTS_FILE, EXPORT_FILE, NAMES_FILE)]
_MAX_LINES = 60
_ERROR = re.compile(r"^(\S.*?)(?:\(\d+\)|:\d+(?::\d+)?): (?:catastrophic |fatal )?error", re.MULTILINE)
_WARNING = re.compile(r"^(?:\S.*\(\d+\): warning|Remark: ).*\n(?:.+\n)*\n?", re.MULTILINE)
_TALLY = re.compile(r"^.* detected in the compilation of .*\n?", re.MULTILINE)
_MISSING_HEADER = re.compile(
    r"""cannot open source file "(.+)"|could not open source file "(.+?)"|fatal error: (.+): No such file"""
    r"|fatal error: '(.+)' file not found"
)


def failure(source_name: str, compiler: str, log: str, stage: Stage) -> CompileError:
    log = _TALLY.sub("", stage.restore_paths(log)).strip()
    # The first error explains the rest, and must not be lost among warnings.
    start = first_error.start() if (first_error := _ERROR.search(log)) else 0
    lines = (_WARNING.sub("", log[:start]) + log[start:]).splitlines()
    first = next((place for place, line in enumerate(lines) if _ERROR.match(line)), 0) if len(lines) > _MAX_LINES else 0
    shown = lines[first : first + _MAX_LINES]
    if len(shown) < len(lines):
        shown.append(f"({len(lines) - len(shown)} more lines)")
    error = CompileError("\n".join([f"{source_name} does not compile with {compiler}:", *shown]))
    error.compiler, error.log = compiler, log
    return error


def with_advice(error: CompileError, advice: str) -> CompileError:
    error.args = (f"{error}\n\n{advice}",)
    return error


def missing_header(error: CompileError) -> str | None:
    match = _MISSING_HEADER.search(error.log)
    return "".join(match.groups("")) if match else None


def blames_a_name(error: CompileError) -> bool:
    """Is the source fine, and only the name of a kernel that we asked for wrong?"""
    files = _ERROR.findall(error.log)
    return bool(files) and all(Path(file).name in _OUR_FILES for file in files)


def blamed_places(error: CompileError) -> set[int]:
    """Which of the expressions that we asked for are wrong, or lead to an error in a template. Each has a line."""
    lines = re.findall(rf"{NAMES_FILE.name}[(:](\d+)|at line (\d+) of .*{NAMES_FILE.name}", error.log)
    return {int(direct or traced) - 1 for direct, traced in lines}


def calls_undefined(error: CompileError, identifier: str) -> bool:
    name = f"[\"']{re.escape(identifier)}[\"']"
    pattern = rf"{name} (is undefined|was not declared|is not a member)|(undeclared identifier|member( named)?) {name}"
    return re.search(pattern, error.log) is not None


def finds_overloads(error: CompileError) -> bool:
    return re.search(r"which instance of|unresolved overloaded|overloaded function type", error.log) is not None


def about_a_name(error: CompileError) -> str:
    """The compiler's first objection to a kernel's name, without the lines of ours in which it was raised."""
    first = _ERROR.search(error.log)
    if first is None or not blames_a_name(error):
        return str(error)
    objection = error.log[first.end() :].partition("\n")[0].removeprefix(": ")
    return f"The compiler says: {objection}."
