"""Reads users' compiled host code, for reports: the source line of an address, and whether a call's result is used.

It uses addr2line and objdump, which come with g++. Neither runs unless there is something to report.
"""

import ctypes
import os
import platform
import re
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePath

from ..compiler import external
from ..compiler.host_program import loaded_files
from ..errors import CompilerMissing

_NOT_USERS = re.compile(
    r"-packages/(nvidia|torch|jaxlib|tensorflow)/|^/(usr/local|opt)/cuda[^/]*/|/targets/[^/]+/include/|^/usr/include/"
    r"|/cuda-[0-9a-f]{16}/include/|/include/c\+\+/|/lib/gcc/|/pytest_gpuops/|tmpxft_|\.stub\.c|^\?\?|/nvcc_internal"
)
_SCRATCH_FOLDER = re.compile(r"/[^\"\n]*/gpuops-\w+/(?=[^/\"\n]+[\":])")
_CALLERS_SHOWN = 2
_INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\t(?:(?:bnd|notrack|lock|repz?) )?(\w+) *(\S*)", re.MULTILINE)
_RESULT_REGISTER = re.compile(r"%(rax|eax|ax|al)\b")
_BYTES_READ = 256
_BRANCHES_FOLLOWED = 8
UNDEFINED = "gpuops_undefined_"
"""Starts the name of the closed pages that stand for a variable which no library defines."""


class _SymbolInfo(ctypes.Structure):
    _fields_ = [
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("start", ctypes.c_void_p),
    ]


def is_users(path: str) -> bool:
    return not _NOT_USERS.search(path)


def without_scratch_folder(text: str) -> str:
    """Compilers put their working folder before the name of a source that is in no file."""
    return _SCRATCH_FOLDER.sub("", text)


def describe(frames: Sequence[int]) -> str:
    """Such as "/src/k.cu:12 (called from k.cu:30)", in the form of a kernel's lines. Empty if none is known."""
    found = [line for address in frames for line in _lines(address)]
    # nvcc turns each kernel into a host function that calls a stub, and gives it the kernel's own line.
    stubs = [place for place, (function, _) in enumerate(found) if "__device_stub_" in function]
    found = found[stubs[-1] + 2 :] if stubs else found
    lines = list(dict.fromkeys(line for _, line in found if is_users(line) and not line.endswith((":?", ":0"))))
    callers = [PurePath(line).name for line in lines[1:][:_CALLERS_SHOWN]]
    return "".join(lines[:1]) + (f" (called from {', '.join(callers)})" if callers else "")


def uses_result(frames: Sequence[int]) -> bool:
    """Does the code look at, or keep, what its innermost call returned? `frames` are inside call instructions.

    CUDA cannot know whether a caller has handled the code that it returned, but the caller's machine code shows it.
    """
    if platform.machine() != "x86_64":
        return False
    pending = [(frames[0] + 1, 1)] if frames else []
    for _ in range(_BRANCHES_FOLLOWED):
        if not pending:
            break
        address, depth = pending.pop()
        base = library_of(address)[1]
        for mnemonic, operands in _instructions(address):
            sources, _, target = operands.rpartition(",")
            overwrites = mnemonic.startswith(("mov", "lea", "pop")) or (mnemonic == "xor" and sources == target)
            if overwrites and _RESULT_REGISTER.fullmatch(target) and ("mov" not in mnemonic or "ax" not in sources):
                break
            if _RESULT_REGISTER.search(operands) and not mnemonic.startswith("nop"):
                return True
            if mnemonic.startswith("j") and re.fullmatch(r"(0x)?[0-9a-f]+", operands):
                pending.append((base + int(operands, 16), depth))
            if mnemonic.startswith("ret") and depth < len(frames):
                pending.append((frames[depth] + 1, depth + 1))
            if mnemonic.startswith(("call", "ret", "jmp")):
                break
    return False


def undefined_variable(address: int) -> str | None:
    symbol = (_symbol_at(address).symbol or b"").decode()
    return spelled_out(symbol.removeprefix(UNDEFINED)) if symbol.startswith(UNDEFINED) else None


def spelled_out(symbol: str) -> str:
    """With the types of a function's parameters."""
    return external.run(["c++filt", symbol])[1].strip()


@lru_cache(maxsize=4096)
def _lines(address: int) -> list[tuple[str, str]]:
    """The function and the line, and then those of each call that it was inlined at."""
    path, base = library_of(address)
    text = without_scratch_folder(_inspect(path, ["addr2line", "-f", "-i", hex(address - base), "-e"]))
    rows = [re.sub(r" \(discriminator \d+\)", "", row) for row in text.splitlines() if not row.startswith("addr2line")]
    return [(function, os.path.normpath(line)) for function, line in zip(rows[::2], rows[1::2], strict=False)]


@lru_cache(maxsize=256)
def _instructions(address: int) -> list[tuple[str, str]]:
    path, base = library_of(address)
    span = [f"--start-address={address - base}", f"--stop-address={address - base + _BYTES_READ}"]
    text = _inspect(path, ["objdump", "-d", "--no-show-raw-insn", *span])
    return [(mnemonic, operands) for _, mnemonic, operands in _INSTRUCTION.findall(text)]


def _symbol_at(address: int) -> _SymbolInfo:
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info))
    return info


def library_of(address: int) -> tuple[str, int]:
    info = _symbol_at(address)
    return os.fsdecode(info.file or b""), info.base or 0


def _inspect(path: str, command: list[str]) -> str:
    with tempfile.NamedTemporaryFile(prefix="gpuops-") as copy:
        copy.write(loaded_files.get(path, b""))
        copy.flush()
        try:
            works, text = external.run([*command, copy.name if path in loaded_files else os.path.abspath(path)])
        except CompilerMissing:
            return ""
    return text if works else ""
