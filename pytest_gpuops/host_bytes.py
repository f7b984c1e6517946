"""Raw memory on the host, as NumPy arrays. A check does these things thousands of times, so each is kept cheap."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bytes = NDArray[np.uint8]

ALIGNMENT = 256
"""What cudaMalloc promises, and so what kernels assume."""

# In NumPy's C interface, an array's pointer comes right after the header of a Python object.
_POINTER_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address
# One type for any length, since ctypes is slow to make a new one.
_memory_at = (ctypes.c_char * 2**62).from_address


def address_of(array: np.ndarray[Any, Any]) -> int:
    """The same as `array.ctypes.data`, in a tenth of the time."""
    return _word_at(id(array) + _POINTER_OFFSET).value


def array_at(
    address: int,
    shape: int | Sequence[int],
    dtype: DTypeLike = np.uint8,
    *,
    owner: object = None,
    strides: Sequence[int] | None = None,
) -> NDArray[Any]:
    """An array over memory that `owner` keeps alive. The memory is not touched, so it may be a GPU's."""
    memory: Any = _memory_at(address or ALIGNMENT)  # An empty array may have a null pointer, which NumPy refuses.
    memory.owner = owner
    return np.ndarray(shape, dtype, memory, 0, strides)


def aligned_bytes(nbytes: int, skew: int = 0, *, zeroed: bool = False) -> Bytes:
    """New memory that starts `skew` bytes past a multiple of `ALIGNMENT`."""
    padded = (np.zeros if zeroed else np.empty)(nbytes + ALIGNMENT, np.uint8)
    return np.ndarray(nbytes, np.uint8, padded, (skew - address_of(padded)) % ALIGNMENT)
