"""cuBLAS's float32 product, called directly: CuPy's wrapper refuses to run while a CUDA graph is being captured."""

import ctypes
import threading
from functools import cache
from typing import Any

from pytest_gpuops import DeviceArray

_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)


@cache
def _library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


@cache
def is_installed() -> bool:
    try:
        _library()
    except RuntimeError:
        return False
    return True


def _call(name: str, *args: Any) -> None:
    status = getattr(_library(), name)(*args)
    if status:
        raise RuntimeError(f'{name} failed with status {status}. Use variant="tuned" to do without cuBLAS.')


@cache
def _handle(gpu: int, thread: int) -> ctypes.c_void_p:
    """A handle holds its stream, so threads cannot share one."""
    handle = ctypes.c_void_p()
    _call("cublasCreate_v2", ctypes.byref(handle))
    return handle


def multiply(
    a: DeviceArray, b: DeviceArray, result: DeviceArray, transposed_a: bool, transposed_b: bool, stream: int
) -> None:
    import cupy

    rows, cols = result.shape
    depth = a.shape[0 if transposed_a else 1]
    gpu = result.__dlpack_device__()[1]
    a_pointer, b_pointer, result_pointer = (ctypes.c_void_p(array.address) for array in (a, b, result))
    with cupy.cuda.Device(gpu):
        handle = _handle(gpu, threading.get_ident())
        _call("cublasSetStream_v2", handle, ctypes.c_void_p(stream))
        # cuBLAS is column-major, where our result reads as its transpose: b' a'.
        _call(
            "cublasSgemm_v2",
            *(handle, transposed_b, transposed_a, cols, rows, depth, ctypes.byref(_ONE)),
            *(b_pointer, max(1, b.shape[1]), a_pointer, max(1, a.shape[1])),
            *(ctypes.byref(_ZERO), result_pointer, max(1, cols)),
        )
