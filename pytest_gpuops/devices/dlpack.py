"""Reads and writes DLPack capsules. NumPy's own support covers neither bfloat16 nor device memory."""

import ctypes
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ..host_bytes import array_at

CPU = 1
CUDA = 2
# Values of the protocol's `stream` argument.
DEFAULT_STREAM = 1
NO_ORDERING = -1

_TYPE_CODES: dict[np.dtype[Any], int] = {
    **{np.dtype(f"i{size}"): 0 for size in (1, 2, 4, 8)},
    **{np.dtype(f"u{size}"): 1 for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): 2 for size in (2, 4, 8)},
    np.dtype(ml_dtypes.bfloat16): 4,
    np.dtype(np.complex64): 5,
    np.dtype(np.complex128): 5,
    np.dtype(np.bool_): 6,
    np.dtype(ml_dtypes.float8_e4m3fn): 10,
    np.dtype(ml_dtypes.float8_e5m2): 12,
}
_DTYPES = {(code, 8 * dtype.itemsize): dtype for dtype, code in _TYPE_CODES.items()}
_VERSIONED_HEADER_SIZE = 32
# Older releases make only unversioned capsules, which every consumer must accept.
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class View(NamedTuple):
    pointer: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: tuple[int, int]
    contiguous: bool = True


def _tensor(capsule: object) -> _Tensor:
    name = _capsule_name(capsule)
    header = _VERSIONED_HEADER_SIZE if name == b"dltensor_versioned" else 0
    return _Tensor.from_address(_capsule_pointer(capsule, name) + header)


def read(capsule: object) -> View:
    """Describe a capsule's memory, which lives as long as the capsule does."""
    tensor = _tensor(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise TypeError(f"Arrays of DLPack type code {tensor.code} with {tensor.bits} bits are not supported.")
    shape = tuple(tensor.shape[: tensor.ndim])
    contiguous = not tensor.strides or _is_row_major(shape, tensor.strides[: tensor.ndim])
    return View(tensor.data + tensor.byte_offset, shape, dtype, (tensor.device_type, tensor.device_id), contiguous)


def address(capsule: object) -> int:
    """Just the pointer of an unversioned capsule, several times faster than `read`."""
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    return tensor.data + tensor.byte_offset  # type: ignore[no-any-return]


def _is_row_major(shape: tuple[int, ...], strides: list[int]) -> bool:
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return 0 in shape
        expected *= size
    return True


def export(view: View, owner: object, max_version: tuple[int, int] | None) -> object:
    """Make a capsule that keeps `owner` alive.

    NumPy builds it, without touching the data, and we correct its description. That leaves the deleter in C:
    one written in Python would crash when a framework frees the tensor while the interpreter shuts down.
    """
    if view.dtype not in _TYPE_CODES:
        raise BufferError(f"DLPack has no type for {view.dtype}. Use .view() to share the bytes as another dtype.")
    same_size = "<c16" if view.dtype.itemsize == 16 else f"<u{view.dtype.itemsize}"
    array = array_at(view.pointer, view.shape, same_size, owner=owner)
    capsule = array.__dlpack__(max_version=max_version) if _NUMPY_HAS_VERSIONS else array.__dlpack__()
    tensor = _tensor(capsule)
    tensor.data = view.pointer
    tensor.code = _TYPE_CODES[view.dtype]
    tensor.device_type, tensor.device_id = view.device
    return capsule
