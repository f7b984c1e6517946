"""Calls a host function with the real CUDA runtime, after a rehearsal that gives the emulator's verdict."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from ... import emulator
from ...emulator import launch_hooks
from ...errors import CheckFailure, LaunchFailure, Unsupported
from ...host_bytes import Bytes
from ...runtime import guard, host_lines
from ...runtime.launchers import Library
from ...runtime.linking import Libraries
from ...settings import settings
from ..array import BaseDevice
from ..backend import Memory
from ..host_calls import Call, EmulatedRunner, HostBytes, Pointer, ThrownLaunchFailure
from ..rehearsing import rehearsing
from . import rehearsal
from .backend import GpuBackend
from .memory import GpuMemory


class _Variable(GpuMemory):
    """A device variable of the real library. What Python writes to it reaches the rehearsal's too."""

    twin: Memory | None = None

    def write(self, data: Bytes) -> None:
        super().write(data)
        if self.twin is not None:
            self.twin.write(data)


class GpuRunner:
    """The source is loaded twice, and each copy keeps its own state, such as a workspace that it has allocated."""

    def __init__(self, device: BaseDevice, libraries: Libraries, has_host_variables: bool) -> None:
        self._device = device
        self._backend = cast(GpuBackend, device.backend)
        self._context = self._backend.context
        self._emulated_content = libraries.emulated
        self._has_host_variables = has_host_variables
        self._missed_a_call = False
        with self._context.current():
            self.library = Library(libraries.real)

    @cached_property
    def _emulated(self) -> EmulatedRunner:
        with _output_held_back():
            return EmulatedRunner(self._device, self._emulated_content)

    @cached_property
    def variables(self) -> Mapping[str, Memory]:
        with self._context.current():
            found = {name: _Variable(self._context, *place, self) for name, place in self.library.variables().items()}
        for name, variable in found.items() if self._seconds() else ():
            variable.twin = self._emulated.variables.get(name)
        return found

    def run(self, call: Call) -> tuple[bytes, bytes | None]:
        __tracebackhide__ = True
        if launch_hooks.probe:
            raise Unsupported("Host code cannot run on the hollow arrays of a probe under --gpu.")
        seconds, context = self._seconds(), self._context
        with self._device.faults.recording():
            rehearsed = self._rehearse(call) if seconds else None
            if rehearsed is None:
                self._missed_a_call = True
                self._backend.checks.forget_shadows()
            # The function's work goes to the default stream, or to its own, which ours need not be ordered with.
            waits = bool(seconds or context.stream)
            if waits:
                context.wait()
            context.last_kernel = f"that {call.function.name} launched"
            self._device.launches += 1
            with context.current():
                result, ending = call.make(self.library, seconds, self._device.is_checking)
                name = ctypes.c_char_p()
                code = self.library.loaded.gpuops_take_error(ctypes.byref(name))
            if waits or ending is not None:
                context.wait_for_all_streams()
            is_explained = rehearsed is not None and self._emulated.returned_errors and ending is None
            is_returned = ending is None and len(result) == 4 and int.from_bytes(result, "little") == code
            self._judge(call, ending, (name.value or b"").decode() if code and not is_explained | is_returned else None)
            for memory in cast(list[GpuMemory], call.memories):
                memory.check_guards(f"The host function {call.function.name}", "an array")
        return result, rehearsed

    def _seconds(self) -> float | None:
        return settings.host_limit(is_checking=self._device.is_checking)

    def _judge(self, call: Call, ending: str | guard.Report | None, error: str | None) -> None:
        __tracebackhide__ = True
        missing = ctypes.c_char_p.in_dll(self.library.loaded, "gpuops_last_missing")
        if name := missing.value:
            missing.value = None
            spelled = host_lines.spelled_out(name.decode())
            raise Unsupported(f"{call.function.name} calls {spelled}, which no loaded file or library defines.")
        refusal = f"A CUDA call in {call.function.name} fails on the GPU with {error}."
        if isinstance(ending, guard.Report):
            failure = ending.failure(call.culprit)
            if error is None or failure.kind != "value":
                raise failure
            failure = LaunchFailure("launch", f"{refusal}\n{failure.detail}")
        elif ending is not None:
            raise ThrownLaunchFailure("launch", f"{refusal}\n{call.thrown(ending)}") if error else call.thrown(ending)
        elif error:
            failure = LaunchFailure("launch", f"{refusal} Nothing collects this error.")
        else:
            return
        self._device.record_fault(failure)
        raise failure

    def _rehearse(self, call: Call) -> bytes | None:
        """Raise what the emulator finds. Where it cannot tell, note why and return None."""
        __tracebackhide__ = True
        with rehearsing(call.function.name, may_hang=False):
            return self._emulate(call)
        return None

    def _emulate(self, call: Call) -> bytes:
        __tracebackhide__ = True
        memories = cast(list[GpuMemory], call.memories)
        on_host = [value for value in call.values if isinstance(value, np.ndarray)]
        if sum(m.nbytes for m in set(memories)) + sum(array.nbytes for array in on_host) > rehearsal.MAX_BYTES:
            raise Unsupported(f"it has over {rehearsal.MAX_BYTES // 2**20} MB of arguments")
        if self._missed_a_call and (self._has_host_variables or self.variables):
            raise Unsupported("its file's variables may hold the results of an earlier call that was not rehearsed")
        stand_ins = rehearsal.stand_ins_for(memories)
        values = [
            _translate(value, stand_ins) if parameter.is_pointer or parameter.element is None else value
            for parameter, value in zip(call.function.parameters, call.values, strict=True)
        ]
        runner, saved = self._emulated, [array.copy() for array in on_host]
        try:
            with _output_held_back(), runner.runtime.rehearsing():
                return runner.run(replace(call, values=values))[0]
        except CheckFailure as failure:
            contents = [allocation.data for allocation in stand_ins.values()]
            contents += [array.reshape(-1).view(np.uint8) for array in saved]
            contents += [np.frombuffer(value, np.uint8) for value in values if isinstance(value, bytes)]
            follows_pointers = failure.kind in ("out-of-bounds", "launch")
            if follows_pointers and rehearsal.hold_gpu_pointers(self._context, contents):
                raise Unsupported("it follows pointers that are stored in memory") from None
            if isinstance(failure, LaunchFailure) and not isinstance(failure, RuntimeError):
                self._device.record_fault(failure)
            raise
        finally:
            for array, before in zip(on_host, saved, strict=True):
                if array.flags.writeable:
                    array[...] = before


def _translate(value: Any, stand_ins: dict[range, emulator.Allocation]) -> Any:
    if isinstance(value, Pointer):
        if value.rehearsed is None:
            raise Unsupported("it takes a pointer from a call that was not rehearsed")
        return value.rehearsed
    if isinstance(value, HostBytes):
        return HostBytes(rehearsal.translate(bytes(value), stand_ins))
    return value if isinstance(value, np.ndarray) else rehearsal.translate(value, stand_ins)


@contextmanager
def _output_held_back() -> Iterator[None]:
    """Host code would print everything twice. What the rehearsal prints is shown only if the real run never comes."""
    libc = ctypes.CDLL(None)
    sys.stdout.flush()
    libc.fflush(None)
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    is_last_word = True
    with tempfile.TemporaryFile() as held:
        try:
            for descriptor in originals:
                os.dup2(held.fileno(), descriptor)
            yield
            is_last_word = False
        except Unsupported:
            is_last_word = False
            raise
        finally:
            libc.fflush(None)
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)
            if is_last_word:
                held.seek(0)
                os.write(1, held.read())
