"""Calls users' host code so that a segfault, `abort()`, `exit()` or endless loop raises an exception in Python.

native/guard.cpp does the work, in this process. It cannot undo damage: code that overwrites the heap before it
crashes may still take the process with it.
"""

import _ctypes
import ctypes
import os
import signal
from functools import cache
from typing import Any

from ..compiler.host_program import load_library
from ..errors import CheckFailure, Unsupported
from . import build, host_lines

RETURNED, THREW, SIGNALLED, EXITED, SPUN, BLOCKED, STOPPED = range(7)

_FRAMES = 24
_NULL_PAGES = 2**16
_DEVICE_ADDRESSES = range(2**48, 2**58)
_SIGNALS: dict[int, str] = {
    signal.SIGABRT: "calls abort(), as a failed assert or an exception that nothing catches does",
    signal.SIGFPE: "divides an integer by zero",
    signal.SIGILL: "runs an illegal instruction, as a trap or a missing return statement does",
    signal.SIGTRAP: "runs into a trap",
}

# A check that has met a hang goes on to smaller examples, which need not be given as long.
_IMPATIENCE = 10
_tests_with_a_hang: set[str] = set()


class Report(ctypes.Structure):
    """How a call ended. guard.h has the same fields."""

    _fields_ = [
        ("outcome", ctypes.c_int),
        ("detail", ctypes.c_int),
        ("address", ctypes.c_size_t),
        ("seconds", ctypes.c_double),
        ("frame_count", ctypes.c_int),
        ("frames", ctypes.c_size_t * _FRAMES),
        ("message", ctypes.c_char * 2048),
    ]

    @property
    def is_exit_with_success(self) -> bool:
        return bool(self.outcome == EXITED and self.detail == 0)

    def failure(self, culprit: str) -> CheckFailure:
        """For every outcome but an exception. `culprit` is a phrase such as "the CPU kernel relu"."""
        place = host_lines.describe(self.frames[: self.frame_count])
        subject = f"{place}: {culprit}" if place else culprit[0].upper() + culprit[1:]
        advice = "If it needs that long, raise --gpuops-timeout."
        if self.outcome == EXITED:
            return CheckFailure("value", f"{subject} calls exit({self.detail}).")
        if self.outcome == SPUN:
            return CheckFailure("hang", f"{subject} is still running after {self.seconds:g} s of CPU time. {advice}")
        if self.outcome == BLOCKED:
            return CheckFailure("hang", f"{subject} has been waiting for {self.seconds:g} s. {advice}")
        if self.detail in _SIGNALS:
            return CheckFailure("value", f"{subject} {_SIGNALS[self.detail]} ({signal.Signals(self.detail).name}).")
        if variable := host_lines.undefined_variable(self.address):
            raise Unsupported(
                f"{subject} uses {variable}, which no file that was loaded defines, so this code was not checked. "
                "Load a source that includes both files."
            )
        crash = f"{subject} crashes with a segmentation fault ({signal.Signals(self.detail).name})"
        # A processor does not say which address it was if that is too large for a process, as the emulator's are.
        if self.address in _DEVICE_ADDRESSES or self.address == 2**64 - 1:
            hint = "The host cannot read or write device memory: if that is a device pointer, use cudaMemcpy."
            return CheckFailure("out-of-bounds", f"{crash}, through a pointer to no host memory. {hint}")
        cause = ", through a null pointer" if self.address < _NULL_PAGES else ""
        return CheckFailure("out-of-bounds", f"{crash} at address {self.address:#x}{cause}.")


@cache
def library() -> ctypes.CDLL:
    loaded = load_library(build.guard_library())
    loaded.gpuops_guard_call.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_double, ctypes.c_void_p]
    loaded.gpuops_guard_report.restype = ctypes.POINTER(Report)
    loaded.gpuops_guard_everywhere.argtypes = [ctypes.c_double]
    loaded.gpuops_guard_watch_library.argtypes = [ctypes.c_void_p, ctypes.c_int]
    # ctypes calls through libffi, whose frames no exception may cross.
    loaded.gpuops_guard_set_ffi(getattr(ctypes.CDLL(getattr(_ctypes, "__file__", None)), "ffi_call", None))
    return loaded


def watch(loaded: ctypes.CDLL, *, is_users: bool = True) -> None:
    """Say whose code a library is. Only in users' code are `exit()` and, outside `call`, crashes caught."""
    link_map = ctypes.POINTER(ctypes.c_void_p)()
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(loaded._handle), 2, ctypes.byref(link_map))  # RTLD_DI_LINKMAP
    library().gpuops_guard_watch_library(link_map[2], is_users)  # The address of its dynamic section.


def call(
    function: Any, arguments: tuple[Any, Any, Any], seconds: float | None, is_checking: bool
) -> str | Report | None:
    """Call an entry that host_probe.h has made. Return the message of its exception, or the report of its crash."""
    guard, thrown = library(), ctypes.c_char_p()
    test = os.environ.get("PYTEST_CURRENT_TEST", "") if _tests_with_a_hang else None
    if seconds and test in _tests_with_a_hang and is_checking:
        seconds /= _IMPATIENCE
    outcome = guard.gpuops_guard_call(function, *arguments, seconds or 0, ctypes.byref(thrown))
    if outcome == RETURNED:
        return None if thrown.value is None else thrown.value.decode(errors="replace")
    report = Report.from_buffer_copy(guard.gpuops_guard_report().contents)
    if outcome in (THREW, STOPPED):
        return str(report.message.decode(errors="replace"))
    guard.gpuops_guard_stop_workers(function)
    if outcome in (SPUN, BLOCKED) and is_checking and "PYTEST_CURRENT_TEST" in os.environ:
        _tests_with_a_hang.add(os.environ["PYTEST_CURRENT_TEST"])
    return report
