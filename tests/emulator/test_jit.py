import subprocess
import sys

import numpy as np
import pytest

from pytest_gpuops import CheckFailure, get_device
from pytest_gpuops.emulator import jit

# Leaves free pages only at 8 GiB intervals, as a process is once CUDA has reserved its address ranges.
SCATTERED = """
import ctypes, mmap
from pytest_gpuops.devices import get_device

device = get_device("emulator")
kernels = device.load_kernels(source="__global__ void k(float* y) { y[0] = y[0] * 1.25f + 3.5f; }")
kernel, y = kernels["k"], device.zeros(1)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
def reserve(size):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    return libc.mmap(None, ctypes.c_size_t(size), 0, flags, -1, ctypes.c_long(0))
ranges = [reserve(8 << 30) for _ in range(200)]
for shift in range(32, 11, -1):
    while reserve(1 << shift) > min(ranges):
        pass
for start in ranges:
    libc.munmap(ctypes.c_void_p(start + (4 << 30)), ctypes.c_size_t(mmap.PAGESIZE))
kernel.launch(1, 1, y)
print(y.numpy()[0])
"""


def test_code_loads_into_a_scattered_address_space():
    result = subprocess.run([sys.executable, "-c", SCATTERED], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout.strip()) == (0, "3.5"), result.stderr


def test_code_that_is_too_large_to_optimise_has_the_same_results_and_checks(monkeypatch):
    monkeypatch.setattr(jit, "_HUGE_IR", 0)
    device = get_device("emulator")
    source = "__global__ void unoptimised(const float* x, float* y) { y[threadIdx.x] = 3 * x[threadIdx.x]; }"
    kernel, x, y = device.load_kernels(source=source)["unoptimised"], np.arange(5, dtype="float32"), device.empty(5)
    kernel.launch(1, 5, device.array(x), y)
    np.testing.assert_array_equal(y.numpy(), 3 * x)
    with pytest.raises(CheckFailure, match="out-of-bounds"):
        kernel.launch(1, 6, device.array(x), y)
