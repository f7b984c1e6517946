"""A device's memory as NumPy or CuPy arrays, so that large arrays are made and compared where they lie."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from ..devices import Device, DeviceArray, dlpack
from ..host_bytes import array_at
from ..interop import arrays
from ..spec.formats import Array
from ..verify.error_model.noise import by_value

LIBRARIES = ("numpy", "cupy", "torch", "jax")
_CHUNK = 2**24

# A NumPy array on the emulator, and a CuPy array on a GPU.
Local = Any


def chunks(size: int) -> Iterator[slice]:
    """Pieces of a flat array, small enough that their temporaries take little memory."""
    return (slice(start, min(start + _CHUNK, size)) for start in range(0, size, _CHUNK))


class Workspace:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.on_gpu = not device.info.emulated
        self.xp: Any = import_module("cupy") if self.on_gpu else np

    def selected(self) -> AbstractContextManager[object]:
        """Make CuPy use this device."""
        return self.xp.cuda.Device(self.device.backend.dlpack_device[1]) if self.on_gpu else nullcontext()

    def view(self, array: DeviceArray) -> Local:
        # As bytes, since neither library takes bfloat16 through every protocol.
        if self.on_gpu:
            raw = self.xp.asarray(array.view(np.uint8))
        else:
            raw = array_at(array.memory.export() + array.start, array.nbytes, owner=array)
        return raw.view(array.dtype).reshape(array.shape)

    def to_host(self, array: Local) -> Array:
        return np.asarray(array.get() if self.on_gpu else array.copy())

    def lend(self, array: Any, library: str | None) -> Any:
        """Show a device array or a local one to a library. Only NumPy beside a GPU gets a copy."""
        if library in ("torch", "jax"):
            return arrays.lend(array, library)
        if library is None:
            return array
        local = self.view(array) if isinstance(array, DeviceArray) else array
        return self.to_host(local) if library == "numpy" and self.on_gpu else local

    def take(self, value: Any) -> Local:
        """Any library's array as a contiguous local one, sharing its memory if that is possible."""
        if isinstance(value, DeviceArray):
            return self.view(value)
        if isinstance(value, np.ndarray | np.generic | self.xp.ndarray | float | int):
            return self.xp.asarray(value, order="C")
        if not hasattr(value, "__dlpack__"):
            raise TypeError(f"A function returned a {type(value).__name__}. Return an array, or a flat tuple of them.")
        value = arrays.shareable(value)
        if self.on_gpu and int(value.__dlpack_device__()[0]) == dlpack.CPU:
            return self.xp.asarray(np.from_dlpack(value))
        return self.view(self.device.adopt(value))

    def uniform(self, places: slice, key: int) -> Local:
        """Random float64 values from 0 to below 1: a hash of their places, which needs no cuRAND."""
        return np.abs(by_value(self.xp.arange(places.start, places.stop, dtype=np.float64), key)) % 1
