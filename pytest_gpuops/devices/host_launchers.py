"""`kernels.host`: the C++ host functions of a CUDA source, called with checked arguments.

This file converts the arguments and the result. A `Runner` makes the call: `EmulatedRunner` against the stand-in for
the CUDA runtime, and gpu/host_code.py's against the real one, after a rehearsal with the first.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from .. import run_notes
from ..compiler import HostFunction, Parameter, Program
from ..runtime.launchers import Build, LauncherProgram
from .arguments import Converter, Signature, make_converter, require_name
from .array import BaseDevice
from .backend import Memory
from .host import host_array, returned_value
from .host_calls import Call, EmulatedRunner, HostBytes, Pointer, Runner, runtime_for
from .structs import has_named_fields

__all__ = ["Launchers", "runtime_for"]

CarryVariables = Callable[[object, Mapping[str, str], Callable[[str], Memory]], None]
"""Gives the variables of one build of the source, which the object stands for, the values that they have now."""


class Launchers:
    """Maps a host function's name, such as "ops::relu" or "relu<float>", to its `Launcher`."""

    def __init__(self, device: BaseDevice, program: Program, carry_variables: CarryVariables) -> None:
        self._device = device
        self._source_name = program.source.name
        self._program = LauncherProgram(program, for_gpu=not device.info.emulated)
        self._carry_variables = carry_variables
        self._runners: dict[Build, Runner] = {}
        self._launchers: dict[str, Launcher] = {}

    def __getitem__(self, name: str) -> "Launcher":
        __tracebackhide__ = True
        if require_name(name) not in self._launchers:
            build, address = self._program.find(name)
            runner, place = self._runner(build), build.addresses.index(address)
            function = self._program.describe(name, address, runner.library, place)
            self._launchers[name] = Launcher(self._device, function, runner, place, self._carry_variables)
        return self._launchers[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._program.names())

    def __repr__(self) -> str:
        return f"<host functions of {self._source_name} on {self._device.info.name}>"

    def _runner(self, build: Build) -> Runner:
        if build not in self._runners:
            if self._runners and self._program.has_host_variables:
                run_notes.note(
                    f"{self._source_name}: a template instance or an overload was built on its own, with its own copy "
                    "of the host's global variables. Instantiate it explicitly in the file to share them."
                )
            if self._device.info.emulated:
                self._runners[build] = EmulatedRunner(self._device, build.libraries.emulated)
            else:
                from .gpu.host_code import GpuRunner

                self._runners[build] = GpuRunner(self._device, build.libraries, self._program.has_host_variables)
        return self._runners[build]


class Launcher:
    """One host function, which knows its parameters' types."""

    def __init__(
        self, device: BaseDevice, function: HostFunction, runner: Runner, place: int, carry_variables: CarryVariables
    ) -> None:
        self.name = function.name
        self._device = device
        self._function = function
        self._runner = runner
        self._place = place
        self._carry_variables = carry_variables
        self._signature = Signature(self.name, function.parameters, partial(_converter, device))

    def __repr__(self) -> str:
        return f"<host function {self._signature}>"

    def __call__(self, *args: Any) -> Any:
        """Run the function, wait for the device, and return the function's result.

        A pointer takes a device array, a NumPy array for host memory, or None. A stream takes None.
        """
        __tracebackhide__ = True
        memories: list[Memory] = []
        values = self._signature.convert(args, memories)
        variables = self._runner.variables
        self._carry_variables(self._runner, {name: name for name in variables}, variables.__getitem__)
        run_notes.count("host function calls")
        result, rehearsed = self._runner.run(Call(self._function, self._place, values, memories))
        if self._function.result.is_pointer:
            return Pointer.from_results(result, rehearsed)
        return returned_value(self._function.result, result)

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        """To ctypes this is the function's address, so `jax.ffi.pycapsule(kernels.host["Handler"])` works."""
        if not self._device.info.emulated:
            run_notes.note(f"{self.name} is called by other code than ours, so it is not rehearsed on the emulator")
        elif "jax" in sys.modules:
            import_module("pytest_gpuops.interop.jax.emulated_ffi.registration").redirect_handlers()
        return ctypes.c_void_p(self._runner.library.address(self._place))


def _converter(device: BaseDevice, parameter: Parameter) -> Converter:
    """Host code may expect memory of either side, and only the argument says which."""
    if not parameter.is_pointer:
        return make_converter(parameter, device)
    on_device, check_host_array = make_converter(replace(parameter, layout=None), device), host_array(parameter)
    struct = make_converter(replace(parameter, is_pointer=False), device) if parameter.layout else None

    def convert(value: Any, memories: list[Memory]) -> Any:
        if isinstance(value, Pointer):
            return value
        if isinstance(value, np.ndarray):
            check_host_array(value, memories)
            return value
        if isinstance(value, str) and parameter.is_read_only and parameter.width == 1:
            return HostBytes(value.encode() + b"\0")
        if struct and has_named_fields(value):
            return HostBytes(struct(value, memories))
        if isinstance(value, int) and not parameter.width:
            raise TypeError(f"{value} is no pointer. For a stream, pass None.")
        return on_device(value, memories)

    return convert
