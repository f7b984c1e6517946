"""One call of a host function, and how it runs against the stand-in for the CUDA runtime."""

import ctypes
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Protocol

import numpy as np

from .. import runtime
from ..compiler import HostFunction
from ..errors import CheckFailure, LaunchFailure, Unsupported
from ..host_bytes import aligned_bytes
from ..runtime import guard
from ..runtime.launchers import Library
from ..runtime.library import Runtime
from ..settings import settings
from .arguments import Layout
from .array import BaseDevice
from .backend import Memory
from .emulated_memory import EmulatedMemory
from .host_memory import Argument, guarded_copies


class HostBytes(bytes):
    """An argument that is passed as a pointer to a copy of it in host memory."""


class Pointer(int):
    """What a host function returned, which another may take. Under --gpu the rehearsal returned `rehearsed`."""

    rehearsed: int | None

    @classmethod
    def from_results(cls, result: bytes, rehearsed: bytes | None) -> "Pointer":
        pointer = cls.from_bytes(result, "little")
        pointer.rehearsed = None if rehearsed is None else int.from_bytes(rehearsed, "little")
        return pointer


class ThrownLaunchFailure(LaunchFailure, RuntimeError):
    """The host code collected an error from CUDA, and threw an exception."""


@dataclass(frozen=True)
class Call:
    function: HostFunction
    place: int
    values: list[Any]
    """As `Layout` packs them, or else NumPy arrays and `HostBytes`."""
    memories: list[Memory]

    @property
    def culprit(self) -> str:
        return f"the host function {self.function.name}"

    def make(
        self, library: Library, seconds: float | None, is_checking: bool
    ) -> tuple[bytes, str | guard.Report | None]:
        """Return the result, and the message of an exception or the report of a crash."""
        __tracebackhide__ = True
        parameters, values = self.function.parameters, list(self.values)
        layout, result = Layout(parameters), ctypes.create_string_buffer(self.function.result.size)
        arrays = [
            Argument(place, parameters[place], _aligned_copy(value) if isinstance(value, HostBytes) else value)
            for place, value in enumerate(values)
            if isinstance(value, np.ndarray | HostBytes)
        ]
        with guarded_copies(f"The host function {self.function.name}", arrays) as addresses:
            for place, address in addresses.items():
                values[place] = address
            packed, offsets = layout.struct.pack(*values), (ctypes.c_int * len(values))(*layout.offsets)
            ending = guard.call(library.entry(self.place), (packed, offsets, result), seconds, is_checking)
        if self.function.name == "main" and isinstance(ending, guard.Report) and ending.is_exit_with_success:
            ending = None  # That is how programs end, and the result is 0 already.
        return result.raw, ending

    def thrown(self, message: str) -> RuntimeError:
        return RuntimeError(f"The host function {self.function.name} threw: {message}")


class Runner(Protocol):
    """One loaded build of a source, on one device."""

    @property
    def library(self) -> Library: ...

    @property
    def variables(self) -> Mapping[str, Memory]: ...

    def run(self, call: Call) -> tuple[bytes, bytes | None]:
        """Return the function's result, and that of its rehearsal if it had one."""


@cache
def runtime_for(device: BaseDevice) -> Runtime:
    """The stand-in, which from now on counts its launches as the emulator's and tells it of each fault."""
    stand_in = runtime.load()

    def count() -> None:
        device.launches += 1

    if device.info.emulated:
        stand_in.listeners.append(device.record_fault)
        stand_in.launch_listeners.append(count)
    return stand_in


class EmulatedRunner:
    def __init__(self, device: BaseDevice, content: bytes) -> None:
        self._device = device
        self.runtime = runtime_for(device)
        self.library = Library(content)
        weakref.finalize(self, self.runtime.modules.forget, self.library.loaded._name).atexit = False
        self._has_streams = b"cudaStreamCreate" in content
        self.returned_errors = False
        """Did a CUDA call fail during the last run, noticed or not?"""

    @cached_property
    def variables(self) -> Mapping[str, Memory]:
        with self.runtime.ignoring_faults():  # Such as a variable that the compiler has dropped.
            found = {name: self.runtime.allocation(address) for name, (address, _) in self.library.variables().items()}
        return {name: EmulatedMemory(allocation, tracked=True) for name, allocation in found.items() if allocation}

    def run(self, call: Call) -> tuple[bytes, bytes | None]:
        __tracebackhide__ = True
        stand_in, seconds = self.runtime, settings.host_limit(is_checking=self._device.is_checking)
        pointers = zip(call.function.parameters, call.values, strict=True)
        names = {value: parameter.name for parameter, value in pointers if parameter.is_pointer and type(value) is int}
        with stand_in.calling(names, seconds, has_streams=self._has_streams):
            try:
                result, ending = call.make(self.library, seconds, self._device.is_checking)
                errors = stand_in.returned_errors()
                self.returned_errors = bool(errors)
                if isinstance(ending, guard.Report):
                    raise stand_in.crash_failure(ending, call.culprit)
                if ending is not None and errors:
                    raise ThrownLaunchFailure("launch", f"{errors[-1]}\n{call.thrown(ending)}")
                if ending is not None:
                    raise call.thrown(ending)
            except (CheckFailure, Unsupported, RuntimeError) as failure:
                stand_in.finish(with_errors=False)  # A stored fault is the cause of all that followed it.
                if not isinstance(failure, RuntimeError):
                    self._record(failure)
                raise
            try:
                stand_in.finish()
            except LaunchFailure as failure:
                self._record(failure)
                raise
        return result, None

    def _record(self, failure: CheckFailure | Unsupported) -> None:
        if not self.runtime.is_rehearsing:
            self._device.record_fault(failure)


def _aligned_copy(content: bytes) -> np.ndarray[Any, np.dtype[np.uint8]]:
    copy = aligned_bytes(len(content), 0)
    copy[:] = memoryview(content)
    return copy
