"""A dense, row-major array on a device, and the part of a device that makes such arrays."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, SupportsIndex

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..host_bytes import ALIGNMENT
from . import dlpack, poison
from .backend import Backend, Memory
from .faults import FaultLog

ShapeLike = SupportsIndex | Iterable[SupportsIndex]


def as_shape(shape: ShapeLike) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, (tuple, Iterable)) else (shape,)))
    except TypeError:
        raise TypeError(f"The shape {shape!r} is not an integer or a tuple of integers.") from None
    if sizes and min(sizes) < 0:
        raise ValueError(f"The shape {shape!r} has a negative size.")
    return sizes


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    result: np.dtype[Any] = np.dtype(dtype)
    if result.hasobject or result.kind in "SUMm" or not result.isnative or not result.itemsize:
        raise TypeError(f"A device array cannot hold {result!r}. Use a numeric dtype in the machine's byte order.")
    return result


class DeviceArray:
    """Made by a `Device`, and passed to its kernels."""

    __slots__ = ("__weakref__", "device", "dtype", "memory", "shape", "size", "start")

    def __init__(
        self, device: "BaseDevice", memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any], start: int = 0
    ) -> None:
        self.device = device
        self.memory = memory
        self.start = start
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def address(self) -> int:
        """The pointer that kernels see, for use in a struct or a table of pointers."""
        if not self.device.info.emulated:
            self.memory.export()
        return self.memory.address + self.start

    def numpy(self) -> NDArray[Any]:
        """Wait for the device, and return a copy on the host."""
        return np.ndarray(self.shape, self.dtype, self._bytes())

    def reshape(self, *shape: Any) -> "DeviceArray":
        """The same memory in another shape. One size may be -1."""
        new_shape = np.broadcast_to(np.False_, self.size).reshape(*shape).shape
        return DeviceArray(self.device, self.memory, new_shape, self.dtype, self.start)

    def view(self, dtype: DTypeLike) -> "DeviceArray":
        """The same memory, flat, read as another dtype."""
        new_dtype = as_dtype(dtype)
        if self.nbytes % new_dtype.itemsize:
            raise ValueError(f"The {self.nbytes} bytes of {self!r} are not a whole number of {new_dtype} elements.")
        return DeviceArray(self.device, self.memory, (self.nbytes // new_dtype.itemsize,), new_dtype, self.start)

    def __getitem__(self, index: SupportsIndex | slice) -> "DeviceArray":
        """The same memory, cut along the first axis."""
        if not self.shape or not isinstance(index, SupportsIndex | slice):
            raise IndexError(f"Cannot index {self!r} with {index!r}. Only the first axis can be indexed or sliced.")
        try:
            rows = range(self.shape[0])[index]
        except IndexError:
            raise IndexError(f"The index {index!r} is outside {self!r}.") from None
        if isinstance(rows, int):
            first, shape = rows, self.shape[1:]
        elif rows.step == 1:
            first, shape = rows.start, (len(rows), *self.shape[1:])
        else:
            raise ValueError(f"A step of {rows.step} would make a non-contiguous array. Slice on the host instead.")
        start = self.start + first * math.prod(self.shape[1:]) * self.dtype.itemsize
        return DeviceArray(self.device, self.memory, shape, self.dtype, start)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("An array of rank 0 has no length.")
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A device array reaches the host only as a copy.")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.device.info.name}>"

    def unwritten(self) -> NDArray[np.bool_] | None:
        """Which elements were never written, or were computed from uninitialised memory? None if there are none."""
        shadow = self.memory.shadow
        if shadow is None:
            mask = poison.intact(self._bytes(), self.dtype)
        elif (uninitialised := shadow.uninitialised()) is None:
            return None
        else:
            mask = np.asarray(
                uninitialised[self.start : self.start + self.nbytes].reshape(-1, self.dtype.itemsize).any(axis=1)
            )
        return mask.reshape(self.shape) if mask.any() else None

    @property
    def unwritten_is_certain(self) -> bool:
        return self.memory.shadow is not None or poison.is_unmistakable(self.dtype)

    def unwritten_origin(self, flat_index: int) -> str | None:
        """Say which read of uninitialised memory an element comes from, if that is known."""
        shadow = self.memory.shadow
        if shadow is None or (uninitialised := shadow.uninitialised()) is None:
            return None
        first = self.start + flat_index * self.dtype.itemsize
        return shadow.origin(first + int(uninitialised[first : first + self.dtype.itemsize].argmax()))

    def _bytes(self) -> NDArray[np.uint8]:
        return self.memory.read(self.start, self.start + self.size * self.dtype.itemsize)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.backend.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device not in (None, self.__dlpack_device__()):
            if copy is False or dl_device != (dlpack.CPU, 0):
                raise BufferError(f"{self!r} cannot be shared on DLPack device {dl_device}. Copy it with .numpy().")
            host = self.numpy()
            return dlpack.export(dlpack.View(host.ctypes.data, self.shape, self.dtype, dl_device), host, max_version)
        if copy:
            return self.device.array(self.numpy()).__dlpack__(stream=stream, max_version=max_version)
        if stream != dlpack.NO_ORDERING:
            self.device.backend.order_before(stream or dlpack.DEFAULT_STREAM)
        view = dlpack.View(self.memory.export() + self.start, self.shape, self.dtype, self.__dlpack_device__())
        return dlpack.export(view, self, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        stream = self.device.backend.stream
        if stream is None:
            raise AttributeError(f"{self!r} is in host memory, so it has no __cuda_array_interface__. Use DLPack.")
        return {
            "version": 3,
            "data": (self.memory.export() + self.start if self.size else 0, False),
            "shape": self.shape,
            "strides": None,
            "typestr": self.dtype.str,
            "stream": stream or dlpack.DEFAULT_STREAM,
        }


class BorrowedArray(DeviceArray):
    """A framework's array on a GPU, for one call of an op. Its `Memory` is made only if something asks for it.

    Outside checks a launch needs just the pointer, and making objects would be a large part of its time.
    """

    __slots__ = ("__dict__", "pointer")
    pointer: int
    start = 0

    @cached_property
    def memory(self) -> Memory:  # type: ignore[override]
        return self.device.backend.borrow(self.pointer, self.nbytes, None)

    @staticmethod
    def maker(
        device: "BaseDevice", layouts: Iterable[tuple[tuple[int, ...], np.dtype[Any]]]
    ) -> Callable[[Iterable[int]], list[Any]]:
        """A function that makes an array for each pointer, with the shapes and dtypes of `layouts`."""
        fields, new = [(device, shape, dtype, math.prod(shape)) for shape, dtype in layouts], object.__new__

        def make(pointers: Iterable[int]) -> list[Any]:
            arrays: list[Any] = []
            for pointer in pointers:
                array = new(BorrowedArray)
                array.pointer = pointer
                array.device, array.shape, array.dtype, array.size = fields[len(arrays)]
                arrays.append(array)
            return arrays

        return make


class BaseDevice:
    """The part of a `Device` that arrays and kernels rely on: its memory, and the state of the running check."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.info = backend.info
        self.launches = 0
        self.is_checking = False
        self.faults = FaultLog()
        self.stands_in_for_gpu = False
        """Is this the emulator, and are a framework's arrays on GPU 0 really in its memory?"""
        self._offset = 0
        # Makes the new arrays while huge sizes are probed. See probing.py.
        self.probe_allocator: Callable[..., Memory] | None = None

    @property
    def is_probing(self) -> bool:
        return self.probe_allocator is not None

    def __repr__(self) -> str:
        return f"<device {self.info.name}>"

    def empty(self, shape: ShapeLike, dtype: DTypeLike = "float32") -> DeviceArray:
        return self.allocate(as_shape(shape), as_dtype(dtype))

    def zeros(self, shape: ShapeLike, dtype: DTypeLike = "float32") -> DeviceArray:
        return self.allocate(as_shape(shape), as_dtype(dtype), zeroed=True)

    def array(self, host_array: ArrayLike) -> DeviceArray:
        """Copy an array from the host, keeping its shape and dtype."""
        host = np.asarray(host_array, order="C")
        # On the emulator, zeros cost less than poison does.
        array = self.allocate(host.shape, as_dtype(host.dtype), zeroed=self.info.emulated and not self.probe_allocator)
        array.memory.write(host.ravel().view(np.uint8))
        return array

    def allocate(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], *, zeroed: bool = False, aligned: bool = False
    ) -> DeviceArray:
        """With `aligned`, the array ignores the `offset` of `checking`."""
        nbytes = math.prod(shape) * dtype.itemsize
        if self.probe_allocator:
            return DeviceArray(self, self.probe_allocator(nbytes, dtype, zeroed=zeroed), shape, dtype)
        if nbytes > self.info.memory:
            raise MemoryError(
                f"A {dtype} array of shape {shape} takes {nbytes:,} bytes, and {self.info.name} has "
                f"{self.info.memory:,}. Use smaller sizes."
            )
        skew = 0 if aligned else self._offset * dtype.itemsize % ALIGNMENT
        return DeviceArray(self, self.backend.allocate(nbytes, dtype, skew=skew, zeroed=zeroed), shape, dtype)

    def borrow(self, pointer: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> DeviceArray:
        """Wrap contiguous memory that `owner` keeps alive, with no copy."""
        return DeviceArray(self, self.backend.borrow(pointer, math.prod(shape) * dtype.itemsize, owner), shape, dtype)

    def adopt(self, array: Any) -> DeviceArray:
        """Wrap another library's array, which must be contiguous and on this device, with no copy."""
        kind = f"{type(array).__module__.partition('.')[0]} array"
        location = tuple(map(int, array.__dlpack_device__()))
        if location != self.backend.dlpack_device and not (self.stands_in_for_gpu and location == (dlpack.CUDA, 0)):
            place = f"on GPU {location[1]}" if location[0] == dlpack.CUDA else "in host memory"
            raise TypeError(f"the {kind} is {place}, not on {self.info.name}. Copy it there with device.array().")
        # PyTorch negates and conjugates lazily, and DLPack would hand over the bytes as they were.
        for lazily, fix in (("is_neg", "resolve_neg"), ("is_conj", "resolve_conj")):
            if getattr(array, lazily, bool)():
                raise ValueError(f"the {kind}'s memory does not hold its values, since .{lazily}(). Pass .{fix}().")
        if getattr(array, "requires_grad", False):
            array = array.detach()  # PyTorch refuses to export it otherwise, even inside an autograd.Function.
        stream = self.backend.stream
        capsule = array.__dlpack__() if stream is None else array.__dlpack__(stream=stream or dlpack.DEFAULT_STREAM)
        view = dlpack.read(capsule)
        if not view.contiguous:
            raise ValueError(f"the {kind} of shape {view.shape} is not contiguous. Pass a contiguous, row-major copy.")
        if not view.pointer and 0 not in view.shape:
            raise ValueError(f"the {kind} has no memory, like some of autograd's zeros. Pass a copy.")
        return self.borrow(view.pointer, view.shape, view.dtype, capsule)

    def record_fault(self, fault: Exception) -> None:
        """Make the running check fail with `fault`, even if the code that caused it catches the exception."""
        self.faults.record(fault)

    def synchronize(self) -> None:
        """Wait for the launches so far, and raise `CheckFailure` if one of them faulted."""
        self.backend.synchronize()

    @property
    def lost(self) -> bool:
        return self.backend.lost

    @contextmanager
    def checking(self, *, offset: int = 0) -> Iterator[None]:
        """Look for faults with all means. New arrays start `offset` elements past their natural alignment."""
        outer = self._offset, self.is_checking
        self._offset, self.is_checking = offset, True
        try:
            with self.faults.watch(), self.backend.checking():
                yield
        finally:
            self._offset, self.is_checking = outer
