"""Checks launch arguments against a kernel's parameter types, and converts them."""

import ctypes
import math
import numbers
import operator
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ..compiler import Parameter
from ..errors import IntegerTooLarge
from .array import BaseDevice, BorrowedArray, DeviceArray
from .backend import Memory
from .structs import StructWriter, has_named_fields
from .tensor_maps import TensorMap, tensor_maps_in

Converter = Callable[[Any, list[Memory]], Any]
"""Returns what `Layout` packs for one argument, and adds the memory that it points into to the list."""

_STRUCT_CODES = {
    "bool": "?",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float32": "f",
    "float64": "d",
}


def _is_scalar(parameter: Parameter) -> bool:
    return not parameter.is_pointer and parameter.element is not None and parameter.element.itemsize == parameter.width


def _struct_code(parameter: Parameter) -> str:
    if parameter.is_pointer:
        return "Q"
    if _is_scalar(parameter) and str(parameter.element) in _STRUCT_CODES:
        return _STRUCT_CODES[str(parameter.element)]
    return f"{parameter.size}s"


class Layout:
    """Where each converted argument lies in a kernel's block of parameters."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.offsets: list[int] = []
        codes, end = "=", 0
        for parameter in parameters:
            padding = -end % parameter.alignment
            self.offsets.append(end + padding)
            codes += f"{padding}x{_struct_code(parameter)}"
            end += padding + parameter.size
        self.struct = struct.Struct(codes)


def require_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"Kernels and host functions are looked up by name, and {name!r} is not a string.")
    return name


def describe(parameter: Parameter) -> str:
    if parameter.element is None:
        base = f"{parameter.width}-byte type" if parameter.width else "void"
    else:
        lanes = parameter.width // parameter.element.itemsize
        base = f"{parameter.element}x{lanes}" if lanes > 1 else str(parameter.element)
    return f"{base}{'*' if parameter.is_pointer else ''} {parameter.name}".strip()


class Signature:
    """A function's parameters, with a converter for each. `place` tells a user where its arguments go."""

    def __init__(
        self, name: str, parameters: Sequence[Parameter], converter: Callable[[Parameter], Converter], place: str = ""
    ) -> None:
        self._name, self._parameters, self._place = name, parameters, place
        # Numbered here, since a zip or an enumerate in each launch would be slower.
        self._converters = list(enumerate(map(converter, parameters)))

    def __str__(self) -> str:
        return f"{self._name}({', '.join(map(describe, self._parameters))})"

    def convert(self, arguments: Sequence[Any], memories: list[Memory]) -> list[Any]:
        __tracebackhide__ = True
        if len(arguments) != len(self._converters):
            raise TypeError(f"{self} takes {len(self._converters)} arguments{self._place}, not {len(arguments)}.")
        values: list[Any] = []
        try:
            for place, convert in self._converters:
                values.append(convert(arguments[place], memories))
        except (TypeError, ValueError) as error:
            kind = next((kind for kind in (TypeError, IntegerTooLarge) if isinstance(error, kind)), ValueError)
            parameter = describe(self._parameters[len(values)])
            raise kind(f"Argument {len(values) + 1} of {self._name}, `{parameter}`: {error}") from None
        return values


def make_converter(parameter: Parameter, device: BaseDevice, *, for_kernel: bool = False) -> Converter:
    """Outside checks, a kernel's launch has no use for the memory of a `BorrowedArray`, so that is not listed."""
    if parameter.is_pointer and parameter.layout:
        return _pointer_to_struct(parameter, device)
    if parameter.is_pointer:
        return _pointer(accepted_dtypes(parameter), device, BorrowedArray if for_kernel else None)
    if parameter.untyped:
        return _untyped(parameter, _struct(parameter, device))
    if parameter.element is None:
        return _struct(parameter, device)
    scalar = _scalar(parameter.element)
    if _struct_code(parameter).endswith("s"):
        return _as_bytes(scalar, parameter.element, parameter.width // parameter.element.itemsize)
    return scalar


def accepted_dtypes(parameter: Parameter) -> tuple[np.dtype[Any], ...] | None:
    """None for any. Vectors of integers, such as `uint4*`, are the usual way to move data of any type."""
    element = parameter.element
    if element is None or (element.kind in "iu" and parameter.width > element.itemsize):
        return None
    return (element, np.dtype(np.bool_)) if element.kind in "iu" and element.itemsize == 1 else (element,)


def _pointer(
    dtypes: tuple[np.dtype[Any], ...] | None, device: BaseDevice, unlisted: type[Any] | None = None
) -> Converter:
    def convert(value: Any, memories: list[Memory]) -> int:
        is_borrowed = type(value) is unlisted and value.device is device
        if is_borrowed and (dtypes is None or value.dtype in dtypes) and not device.is_checking:
            return value.pointer  # type: ignore[no-any-return]
        if type(value) is DeviceArray and value.device is device:
            memory, start = value.memory, value.start
        elif value is None:
            return 0
        elif (native := device.backend.borrow_native(value)) is not None:
            memory, start = native, 0
        else:
            value = on_device(value, device)
            memory, start = value.memory, value.start
        if dtypes is not None and value.dtype not in dtypes:
            raise wrong_dtype(value.dtype, dtypes[0])
        memories.append(memory)
        return memory.address + start

    return convert


def wrong_dtype(given: object, wanted: object) -> TypeError:
    return TypeError(
        f"the array's dtype is {given}, not {wanted}. "
        "Convert it, or pass array.view(dtype) if the kernel means to reinterpret the bytes."
    )


def on_device(value: Any, device: BaseDevice) -> DeviceArray:
    if isinstance(value, DeviceArray):
        if value.device is not device:
            raise TypeError(f"{value!r} is not on {device.info.name}. Copy it with device.array(array.numpy()).")
        return value
    # The emulator could read a NumPy array, but then a test would pass here and fail on a GPU.
    if isinstance(value, np.ndarray):
        layout = "" if value.flags.c_contiguous else ", and not contiguous"
        raise TypeError(f"a NumPy array is in host memory{layout}. Copy it to the device with device.array().")
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{_show(value)} is not a device array. Make one with device.array(), or pass None for null.")
    return device.adopt(value)


def _scalar(dtype: np.dtype[Any]) -> Converter:
    if dtype.kind == "b":
        return _integer(0, 1)
    if dtype.kind in "iu":
        return _integer(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return _real(dtype)


def _integer(low: int, high: int) -> Converter:
    def convert(value: Any, _: list[Memory]) -> int:
        if type(value) is int:
            number = value
        elif isinstance(value, numbers.Integral | np.bool_):
            number = int(value)
        elif isinstance(value, np.ndarray) and value.shape == () and value.dtype.kind in "iu":
            number = operator.index(value)
        else:
            raise TypeError(f"{_show(value)} is not an integer. Pass a Python or NumPy integer.")
        if not low <= number <= high:
            raise IntegerTooLarge(
                f"{number} does not fit, since the range is {low} to {high}. Widen the parameter's type."
            )
        return number

    return convert


def _real(dtype: np.dtype[Any]) -> Converter:
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    largest = float(limits.max)
    # Less than half a unit in the last place past the largest value still rounds to it.
    half_unit = math.ldexp(float(limits.eps), math.frexp(largest)[1] - 2)

    def convert(value: Any, _: list[Memory]) -> float:
        if type(value) is not float and not _is_real(value):
            raise TypeError(f"{_show(value)} is not a real number. Pass a Python or NumPy scalar.")
        try:
            number = float(value)
            fits = not half_unit <= abs(number) - largest < math.inf
        except OverflowError:
            fits = False
        if not fits:
            raise ValueError(f"{value} does not fit, since the largest is {largest:g}. Widen the parameter's type.")
        return number

    return convert


def _is_real(value: Any) -> bool:
    if isinstance(value, np.generic | np.ndarray):
        return value.shape == () and np.can_cast(value.dtype, np.float64, "same_kind")
    return isinstance(value, numbers.Real)


def _as_bytes(scalar: Converter, dtype: np.dtype[Any], lanes: int) -> Converter:
    def convert(value: Any, memories: list[Memory]) -> bytes:
        parts = (value,) if lanes == 1 else value
        if not isinstance(parts, tuple | list) or len(parts) != lanes:
            raise TypeError(f"{_show(value)} is not a tuple of {lanes} numbers.")
        return np.array([scalar(part, memories) for part in parts], dtype).tobytes()

    return convert


def _by_field_name(parameter: Parameter, device: BaseDevice) -> Callable[[Any, list[Memory]], bytes]:
    converter = cache(lambda leaf, _layout: make_converter(leaf, device))

    def convert(value: Any, memories: list[Memory]) -> bytes:
        def to_bytes(leaf: Parameter, part: Any) -> bytes:
            return struct.pack(f"={_struct_code(leaf)}", converter(leaf, leaf.layout)(part, memories))

        if parameter.layout is None:
            raise TypeError(
                "the names of a struct's fields are known only for kernels that are compiled from CUDA source. "
                "Pass a tuple of its fields, each a device array or a sized NumPy value such as np.int32(3)."
            )
        return StructWriter(to_bytes).write(parameter.layout(), value)

    return convert


def _pointer_to_struct(parameter: Parameter, device: BaseDevice) -> Converter:
    """A dict, or a list of them, is copied to the device for this launch."""
    pointer, by_field_name = _pointer(None, device), _by_field_name(parameter, device)

    def convert(value: Any, memories: list[Memory]) -> Any:
        items = value if isinstance(value, list) else [value]
        for tensor_map in tensor_maps_in(value):
            pointer(tensor_map.array, memories)
        if not isinstance(value, DeviceArray) and all(map(has_named_fields, items)):
            data = np.frombuffer(b"".join(by_field_name(item, memories) for item in items), np.uint8)
            # Not `device.array`, which a check may misalign on purpose.
            memories.append(copy := device.backend.allocate(data.size, data.dtype, skew=0, zeroed=False))
            copy.write(data)
            return copy.address
        return pointer(value, memories)

    return convert


def _struct(parameter: Parameter, device: BaseDevice) -> Converter:
    size, pointer, by_field_name = parameter.width, _pointer(None, device), _by_field_name(parameter, device)

    def lay_out(value: Any, memories: list[Memory]) -> tuple[bytes, int]:
        """Return the bytes of a value, padded as C would, and its alignment."""
        if isinstance(value, tuple):
            data, strictest = b"", 1
            for field in value:
                field_data, alignment = lay_out(field, memories)
                data += bytes(-len(data) % alignment) + field_data
                strictest = max(strictest, alignment)
            return data + bytes(-len(data) % strictest), strictest
        if isinstance(value, np.generic | np.ndarray):
            return value.tobytes(), value.dtype.alignment
        if isinstance(value, ctypes.Structure):
            return bytes(value), ctypes.alignment(value)
        if isinstance(value, bytes):
            return value, 64 if isinstance(value, TensorMap) else 1
        if value is None or hasattr(value, "__dlpack__"):
            return struct.pack("Q", pointer(value, memories)), 8
        raise TypeError(
            f"{_show(value)} has no fixed layout. Pass a struct as a dict of its fields by name, or as a tuple of "
            "its fields, each a device array or a sized NumPy value such as np.int32(3)."
        )

    def convert(value: Any, memories: list[Memory]) -> bytes:
        for tensor_map in tensor_maps_in(value):
            pointer(tensor_map.array, memories)
        # An array can fill one of PyTorch's accessors, which hold its sizes and strides too.
        is_accessor = (
            size > 8 and parameter.layout and hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        )
        # A named tuple of sized values has always been laid out by position.
        is_record = hasattr(value, "_fields") and any(type(part) in (bool, int, float) for part in value)
        if is_accessor or is_record or has_named_fields(value):
            return by_field_name(value, memories)
        data = lay_out(value, memories)[0] or bytes(1)  # An empty struct still takes a byte.
        if len(data) != size:
            raise ValueError(
                f"the value takes {len(data)} bytes, not {size}. Match the struct's fields and padding, "
                "or pass a dict of its fields by name."
            )
        return data

    return convert


def _untyped(parameter: Parameter, sized: Converter) -> Converter:
    """In code that came compiled, the argument's own type has to stand in for the parameter's."""
    size = parameter.width
    integer = _integer(-(2 ** (8 * size - 1)), 2 ** (8 * size) - 1)

    def convert(value: Any, memories: list[Memory]) -> Any:
        if isinstance(value, np.ndarray) and value.ndim:
            raise TypeError("a NumPy array is in host memory. Copy it to the device with device.array().")
        if type(value) is float and parameter.untyped == "bits" and size in (4, 8):
            return np.dtype(f"f{size}").type(_real(np.dtype(f"f{size}"))(value, memories)).tobytes()
        is_number = isinstance(value, numbers.Real)
        if size <= 8 and (isinstance(value, numbers.Integral) or (is_number and parameter.untyped == "integer")):
            return (integer(value, memories) % 2 ** (8 * size)).to_bytes(size, "little")
        return sized(value, memories)

    return convert


def _show(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 and "\n" not in text else f"a value of type {type(value).__name__}"
