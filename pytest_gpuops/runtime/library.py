"""Joins the loaded stand-in to the emulator, and keeps the faults that it finds until somebody takes them."""

import atexit
import ctypes
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple, cast

from .. import emulator, run_notes
from ..compiler.host_program import load_library
from ..emulator import footprints, launch_hooks
from ..emulator.allocation import space
from ..emulator.kernel import LoadedKernel
from ..errors import CheckFailure, FailureKind, LaunchFailure, Unsupported
from ..ptx.demangle import variable_name
from ..settings import settings
from ..spec.launch import LaunchConfig
from . import build, guard, host_lines, tensor_maps
from .modules import KernelInfo, Modules
from .reports import Reports

# The first launches also pay for translating their kernels, so they are not timed.
_FEW_LAUNCHES, _MANY_LAUNCHES = 50, 2000
_REHEARSAL_SECONDS = 5.0

_Dim3 = ctypes.c_uint32 * 3
_Address, _Text, _Number = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint64


class _LaunchRequest(ctypes.Structure):
    """state.h has the same fields, as it has those of `_Callbacks`."""

    _fields_ = [
        *((name, _Dim3) for name in ("grid", "block", "cluster")),
        *((name, ctypes.c_uint32) for name in ("shared", "cooperative", "exact_reads", "host_is_registered")),
        ("arguments", ctypes.POINTER(_Address)),
        ("frames", ctypes.POINTER(ctypes.c_size_t)),
        ("frame_count", ctypes.c_int),
    ]


class _Callbacks(ctypes.Structure):
    _fields_ = [
        ("launch", ctypes.CFUNCTYPE(_Address, _Address, _Text, ctypes.POINTER(_LaunchRequest))),
        ("describe", ctypes.CFUNCTYPE(_Address, _Address, _Text, ctypes.c_int, ctypes.POINTER(KernelInfo))),
        ("variable", ctypes.CFUNCTYPE(_Address, _Address, _Text, ctypes.POINTER(_Number))),
        ("copy_origins", ctypes.CFUNCTYPE(_Address, _Number, _Number, _Number)),
        ("shadow_for", ctypes.CFUNCTYPE(_Address, _Number, _Text, ctypes.POINTER(ctypes.c_uint8))),
        ("record", ctypes.CFUNCTYPE(_Address, _Text, _Text)),
        ("record_crash", ctypes.CFUNCTYPE(_Address, ctypes.POINTER(guard.Report))),
    ]


_TextReceiver = ctypes.CFUNCTYPE(None, _Text)
_ErrorReceiver = ctypes.CFUNCTYPE(
    None, _Text, _Text, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_size_t), ctypes.c_int
)


class ReturnedError(NamedTuple):
    """An error code that a CUDA call gave to host code."""

    name: str
    text: str
    frames: list[int]
    has_result: bool
    """False for a launch with <<<...>>>."""
    collected: bool
    """By cudaGetLastError or cudaPeekAtLastError."""

    def __str__(self) -> str:
        place = host_lines.describe(self.frames)
        return f"{place}{': ' if place else ''}{self.text} ({self.name})"

    def is_unnoticed(self) -> bool:
        return not self.collected and not (self.has_result and host_lines.uses_result(self.frames))


class _Call(NamedTuple):
    started: float
    launches_before: int
    seconds: float | None


class Runtime:
    """The one stand-in of this process.

    A fault cannot simply be raised where it is found, since C++ frames lie between here and the test. So it is stored,
    the stand-in throws a C++ exception to stop the host code, and `finish` raises the fault, whoever caught that.
    """

    def __init__(self) -> None:
        guard.library()
        self.library = library = load_library(build.stand_in_library())
        self.listeners: list[Callable[[Exception], None]] = []
        """Each is told of every fault, at once and on the thread that found it."""
        self.launch_listeners: list[Callable[[], None]] = []
        self.launches = 0
        self.reports = Reports(library)
        self.is_rehearsing = False
        self._is_quiet = False
        self._call: _Call | None = None
        self._faults: list[BaseException] = []
        self.modules = Modules()
        self._managed: list[emulator.Allocation] = []
        self._messages = threading.local()
        library.gpuops_generation.restype = _Number
        library.gpuops_generation.argtypes = [_Number]
        library.gpuops_note_launch.argtypes = [_Address, _Number, _TextReceiver]
        library.gpuops_set_call_seconds.argtypes = [ctypes.c_double]
        library.gpuops_set_call_seconds(settings.host_seconds)
        space.foreign_generation = library.gpuops_generation
        fields: Any = _Callbacks._fields_
        self._callbacks = _Callbacks(*(kind(self._storing_faults(getattr(self, f"_{name}"))) for name, kind in fields))
        library.gpuops_set_tensor_map_encoder(tensor_maps.ENCODER)
        library.gpuops_start(ctypes.byref(space.regions), ctypes.byref(self._callbacks))
        atexit.register(library.gpuops_python_exits)

    def allocation(self, address: int) -> emulator.Allocation | None:
        return space.owner(address)

    def watch(self, path: str | None = None) -> None:
        """Also catch crashes in libraries that Python calls directly: those with kernels, and the one at `path`."""
        guard.library().gpuops_guard_everywhere(settings.host_seconds)
        self.library.gpuops_set_call_seconds(settings.host_seconds)
        if path is not None:
            guard.watch(ctypes.CDLL(path))

    def trust(self, path: str) -> None:
        guard.watch(ctypes.CDLL(path), is_users=False)

    def take_faults(self) -> list[BaseException]:
        faults, self._faults = self._faults, []
        return faults

    def returned_errors(self) -> list[ReturnedError]:
        """Those since the last `finish`, oldest first."""
        errors: list[ReturnedError] = []
        if not self.library.gpuops_has_errors():
            return errors

        def receive(name: bytes, text: bytes, has_result: int, collected: int, frames: Any, count: int) -> None:
            errors.append(
                ReturnedError(name.decode(), text.decode(), frames[:count], bool(has_result), bool(collected))
            )

        self.library.gpuops_list_errors(_ErrorReceiver(receive))
        return errors

    def finish(self, *, with_errors: bool = True) -> None:
        """Wait for the device. Raise the first stored fault, or else an error that the host code never looked at."""
        __tracebackhide__ = True
        errors = self.returned_errors() if with_errors else []
        self.library.gpuops_settle()
        self.reports.forget_launches()
        if faults := self.take_faults():
            raise faults[0] from None
        for error in errors:
            if error.is_unnoticed():
                how = "Check the call's result" if error.has_result else "Call cudaGetLastError() after a launch"
                raise LaunchFailure("launch", f"{error}\nNothing collects this error. {how}.")

    @contextmanager
    def calling(self, array_names: Mapping[int, str], seconds: float | None, *, has_streams: bool) -> Iterator[None]:
        """Surrounds one call of a launcher. Whatever came before it has finished, as its caller has waited."""
        __tracebackhide__ = True
        outer, self._call = self._call, _Call(time.process_time(), self.launches, seconds)
        self.library.gpuops_begin_call(launch_hooks.probe is not None, has_streams)
        try:
            with self.reports.naming(array_names):
                yield
        except BaseException:
            self.library.gpuops_abandon_call()
            raise
        finally:
            self._call = outer
            self.library.gpuops_end_call()

    @contextmanager
    def ignoring_faults(self) -> Iterator[None]:
        faults, self._faults, self._is_quiet = self._faults, [], True
        try:
            yield
        finally:
            self._faults, self._is_quiet = faults, False

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Kernels print nothing, and a long one raises `Unsupported`."""
        self.is_rehearsing = True
        try:
            yield
        finally:
            self.is_rehearsing = False

    def _storing_faults(self, callback: Callable[..., None]) -> Callable[..., int | None]:
        @wraps(callback)
        def run(*arguments: Any) -> int | None:
            try:
                callback(*arguments)
            except BaseException as fault:  # ctypes would print it, and let the host code go on.
                self._faults.append(fault)
                if isinstance(fault, Exception) and not (self.is_rehearsing or self._is_quiet):
                    for listener in self.listeners:
                        listener(fault)
                text = str(fault) if isinstance(fault, CheckFailure) else f"{type(fault).__name__}: {fault}"
                self._messages.latest = ctypes.create_string_buffer(text.encode(errors="replace"))
                return ctypes.addressof(self._messages.latest)
            return None

        return run

    def _launch(self, ptx: int, symbol: bytes, pointer: Any) -> None:
        __tracebackhide__ = True
        module, name, request = self.modules.at(ptx, symbol), symbol.decode(), pointer.contents
        arguments = [self._with_device_addresses(each) for each in module.arguments(name, request.arguments)]
        races: list[bytes] = []

        def take_footprint(kernel: LoadedKernel, launch: Any) -> None:
            self.reports.remember_launch(launch.number, kernel, arguments)
            self.library.gpuops_note_launch(ctypes.addressof(launch), launch.number, _TextReceiver(races.append))

        self._count_launch()
        grid, block, cluster = tuple(request.grid), tuple(request.block), tuple(request.cluster)
        config = LaunchConfig(grid, block, request.shared, cluster if cluster[0] else None, bool(request.cooperative))
        try:
            with footprints.taken_by(take_footprint, exact_reads=bool(request.exact_reads)):
                module.emulated.launch(name, config, arguments, self.is_rehearsing)
        except CheckFailure as failure:
            if request.host_is_registered and "host memory" in failure.detail:
                raise Unsupported(
                    f"A kernel's use of memory from cudaHostRegister is not emulated: {failure.detail}"
                ) from None
            if place := host_lines.describe(request.frames[: request.frame_count]):
                failure.detail += f"\nThe launch is at {place}, with a grid of {grid} and blocks of {block}."
                failure.args = failure.kind, failure.detail
            raise
        for race in races:
            self._record(b"race", race)

    def _count_launch(self) -> None:
        """A host loop that launches for ever spends nearly all its time here, where the guard does not count it."""
        self.launches += 1
        for listener in () if self.is_rehearsing else self.launch_listeners:
            listener()
        if self._call is None or not self._call.seconds:
            return
        spent, launches = time.process_time() - self._call.started, self.launches - self._call.launches_before
        if self.is_rehearsing and launches > _FEW_LAUNCHES and spent > _REHEARSAL_SECONDS:
            raise Unsupported(f"it takes over {_REHEARSAL_SECONDS:g} s on the emulator, too long to rehearse.")
        if launches > _MANY_LAUNCHES and spent > self._call.seconds:
            raise CheckFailure(
                "hang",
                f"The host code is still launching kernels after {launches:,} launches and {self._call.seconds:g} s. "
                "If it needs that long, raise --gpuops-timeout.",
            )

    def _with_device_addresses(self, argument: emulator.Argument) -> emulator.Argument:
        """The host knows a `__managed__` variable by another address than the emulator does."""
        if self._managed and len(argument.data) == 8:
            for variable in self._managed:
                offset = int.from_bytes(argument.data, "little") - variable.data.ctypes.data
                if 0 <= offset < variable.data.size:
                    return argument._replace(data=(variable.address + offset).to_bytes(8, "little"))
        return argument

    def _describe(self, ptx: int, symbol: bytes, with_registers: int, info: Any) -> None:
        self.modules.at(ptx, symbol).describe(symbol.decode(), info.contents, with_registers=bool(with_registers))

    def _variable(self, ptx: int, symbol: bytes, address: Any) -> None:
        module = self.modules.at(ptx)
        variable = module.emulated.variable(symbol.decode())
        if module.has_managed_variables and variable not in self._managed:
            self._managed.append(variable)
        self.reports.variable_names[variable] = variable_name(symbol.decode())
        address[0] = variable.address

    def _copy_origins(self, to: int, source: int, nbytes: int) -> None:
        target, origin = space.owner(to), space.owner(source)
        assert target is not None
        assert origin is not None
        target.copy_shadow(to - target.address, origin, source - origin.address, nbytes)

    def _shadow_for(self, address: int, origin: bytes, shadow: Any) -> None:
        allocation = space.owner(address)
        assert allocation is not None
        shadow[0] = allocation.shadow_for(self.reports.complete(origin.decode()))

    def _record(self, marked_kind: bytes, message: bytes) -> None:
        """A "!" before the kind says that the caller cannot go on, so no suppression applies."""
        kind, text = marked_kind.decode().removeprefix("!"), self.reports.complete(message.decode(errors="replace"))
        if kind == "note":
            run_notes.note(text)
        elif not marked_kind.startswith(b"!") and _is_suppressed(kind, text):
            return
        elif kind == "unsupported":
            raise Unsupported(text)
        else:
            raise (LaunchFailure if kind == "launch" else CheckFailure)(cast(FailureKind, kind), text)

    def _record_crash(self, report: Any) -> None:
        raise self.crash_failure(report.contents, "the host code")

    def crash_failure(self, report: guard.Report, culprit: str) -> CheckFailure:
        """Most error-checking macros call exit() or abort(). Then the CUDA error is what went wrong."""
        failure, errors = report.failure(culprit), self.returned_errors()
        if failure.kind == "value" and errors:
            return LaunchFailure("launch", f"{errors[-1]}\n{failure.detail}")
        return failure


def _is_suppressed(kind: str, text: str) -> bool:
    places = [(file, int(line)) for file, line in re.findall(r"([^\s(]+):(\d+)\b", text)]
    for rule in settings.suppressions:
        if rule.kind == kind and rule.covers(places):
            rule.count_use()
            return True
    return False


_starting = threading.Lock()
_started: list[Runtime] = []


def start() -> Runtime:
    with _starting:
        if not _started:
            _started.append(Runtime())
    return _started[0]
