"""CPU kernels: C++ functions that are called with checked arguments."""

import ctypes
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import run_notes
from ..compiler import HostFunction, HostProgram, Parameter
from ..errors import CompilerMissing
from ..runtime import guard
from ..settings import settings
from .arguments import Converter, Layout, Signature, accepted_dtypes, make_converter, require_name, wrong_dtype
from .array import BaseDevice, DeviceArray
from .backend import Memory
from .host_memory import Argument, address_in_place, guarded_copies


class HostKernels:
    """Maps a function's name, such as "relu" or "relu<float>", to its `HostKernel`."""

    def __init__(self, device: BaseDevice, program: HostProgram) -> None:
        self._device = device
        self._program = program
        self._kernels: dict[str, HostKernel] = {}

    def __getitem__(self, name: str) -> "HostKernel":
        if require_name(name) not in self._kernels:
            self._kernels[name] = HostKernel(self._device, self._program.kernel(name))
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._program.kernel_names())

    @property
    def host(self) -> "HostKernels":
        """In a C++ file every function is a host function."""
        return self

    def __repr__(self) -> str:
        return f"<CPU kernels of {self._program.source.name}>"


class HostKernel:
    def __init__(self, device: BaseDevice, function: HostFunction) -> None:
        self.name = function.name
        self._device = device
        self._function = function
        self._layout = Layout(function.parameters)
        self._offsets = (ctypes.c_int * len(function.parameters))(*self._layout.offsets)
        self._signature = Signature(self.name, function.parameters, partial(_converter, device))
        self._pointer_places = [place for place, parameter in enumerate(function.parameters) if parameter.is_pointer]

    def __repr__(self) -> str:
        return f"<CPU kernel {self._signature}>"

    def __call__(self, *args: Any) -> Any:
        """Run the function on NumPy arrays, device arrays and scalars, and return its result."""
        __tracebackhide__ = True
        parameters, values = self._function.parameters, self._signature.convert(args, [])
        arrays = {place: args[place] for place in self._pointer_places if args[place] is not None}
        if self._device.is_checking or any(map(_is_on_a_gpu, arrays.values())):
            arguments = [Argument(place, parameters[place], array) for place, array in arrays.items()]
            with self._device.faults.recording(), guarded_copies(f"The CPU kernel {self.name}", arguments) as addresses:
                return self._run(values, addresses)
        return self._run(values, {place: address_in_place(array) for place, array in arrays.items()})

    def _run(self, values: list[Any], addresses: dict[int, int]) -> Any:
        __tracebackhide__ = True
        for place, address in addresses.items():
            values[place] = address
        run_notes.count("CPU kernel calls")
        result = ctypes.create_string_buffer(self._function.result.size)
        packed, seconds = self._layout.struct.pack(*values), settings.host_limit(is_checking=self._device.is_checking)
        if seconds and self._guarded_entry:
            ending = guard.call(self._guarded_entry, (packed, self._offsets, result), seconds, self._device.is_checking)
        else:
            thrown = self._function.call(packed, self._offsets, result)
            ending = None if thrown is None else thrown.decode(errors="replace")
        if isinstance(ending, guard.Report):
            self._device.record_fault(failure := ending.failure(f"the CPU kernel {self.name}"))
            raise failure
        if ending is not None:
            raise RuntimeError(f"The CPU kernel {self.name} threw: {ending}")
        return returned_value(self._function.result, result.raw)

    @cached_property
    def _guarded_entry(self) -> Any:
        try:
            guard.watch(self._function.library)
        except CompilerMissing:
            run_notes.note("a crash in a CPU kernel would end the run, as the guard against that needs g++")
            return None
        return self._function.call


def _is_on_a_gpu(array: Any) -> bool:
    return isinstance(array, DeviceArray) and not array.device.info.emulated


def returned_value(result: Parameter, data: bytes) -> Any:
    if result.is_pointer:
        return ctypes.c_size_t.from_buffer_copy(data).value
    if result.element is None:
        return data or None
    return np.frombuffer(data, result.element)[0]


def host_array(parameter: Parameter) -> Converter:
    """Only checks: the address depends on whether the array is copied."""
    dtypes = accepted_dtypes(parameter)

    def check(value: Any, _: list[Memory]) -> int:
        if value is None:
            return 0
        if not isinstance(value, np.ndarray | DeviceArray):
            raise TypeError(
                f"a {type(value).__name__} is not a NumPy or device array. Convert it, or pass None for null."
            )
        if value.dtype.hasobject or (dtypes is not None and value.dtype not in dtypes):
            raise wrong_dtype(value.dtype, dtypes[0] if dtypes else "plain data")
        if isinstance(value, np.ndarray):
            if not (value.flags.c_contiguous and value.flags.aligned):
                raise ValueError("the array is not contiguous and aligned. Pass a copy, such as array.copy().")
            if not (parameter.is_read_only or value.flags.writeable):
                raise ValueError("the array is read-only. Pass a copy, or declare the parameter const.")
        return 0

    return check


def _converter(device: BaseDevice, parameter: Parameter) -> Converter:
    if parameter.is_pointer:
        return host_array(parameter)
    convert = make_converter(parameter, device)

    def convert_plain(value: Any, memories: list[Memory]) -> Any:
        converted = convert(value, memories)
        if memories:
            raise TypeError("a struct for a CPU kernel cannot hold a device array. Make it a parameter of its own.")
        return converted

    return convert_plain
