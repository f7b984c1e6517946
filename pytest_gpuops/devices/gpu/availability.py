"""Finds out whether a GPU can be used, and if not why, without creating a context."""

import ctypes
import os
import sys
from importlib import metadata, util

from ...errors import GpuUnavailable

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DEVICE = 100


def load_driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL(_LIBRARY)
    except OSError:
        raise GpuUnavailable(
            f"NVIDIA's driver ({_LIBRARY}) is not installed. Install it, or start the container with `--gpus all`."
        ) from None
    status = driver.cuInit(0)
    if status == _NO_DEVICE:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        fix = "Check `nvidia-smi`." if visible is None else f"CUDA_VISIBLE_DEVICES is {visible!r}: correct or unset it."
        raise GpuUnavailable(f"NVIDIA's driver sees no GPU. {fix}")
    if status:
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        reason = name.value.decode() if name.value else f"error {status}"
        raise GpuUnavailable(f"NVIDIA's driver does not start ({reason}). Check `nvidia-smi`, or reinstall the driver.")
    return driver


def count_gpus() -> int:
    count = ctypes.c_int()
    load_driver().cuDeviceGetCount(ctypes.byref(count))
    return count.value


def driver_version() -> tuple[int, int]:
    """The newest CUDA version that the driver supports."""
    version = ctypes.c_int()
    load_driver().cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def require_gpu(index: int) -> None:
    """Raise `GpuUnavailable`, with the reason and the fix, unless kernels can run on that GPU."""
    count = count_gpus()
    if index >= count:
        raise GpuUnavailable(f"There is no GPU {index}, since the driver sees {count}. They are numbered from 0.")
    major, minor = driver_version()
    if major < 12:
        raise GpuUnavailable(f"The driver supports only CUDA {major}.{minor}. Update it to one for CUDA 12 or later.")
    install = f"Install pytest-gpuops with its `cu{min(major, 13)}` extra."
    if util.find_spec("cupy") is None:
        raise GpuUnavailable(f"CuPy is not installed. {install}")
    bindings = metadata.version("cuda-bindings")
    if int(bindings.partition(".")[0]) > major:
        raise GpuUnavailable(
            f"The driver supports CUDA {major}.{minor}, too old for cuda-bindings {bindings}. {install}"
        )
