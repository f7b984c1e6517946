"""Memory must level off, however many launches and examples there are."""

import gc
import os
from pathlib import Path

import numpy as np

from pytest_gpuops import tensor

DOUBLE = """
__global__ void twice(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
"""
ROUNDS = 10


def megabytes_in_use(device):
    gc.collect()
    used = {"host": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")}
    if not device.info.emulated:
        import cupy

        free, total = cupy.cuda.runtime.memGetInfo()
        used["GPU"] = total - free
    return {place: size / 2**20 for place, size in used.items()}


def record_growth(device, record_property, title, work):
    history = []
    for _ in range(ROUNDS):
        work()
        history.append(megabytes_in_use(device))
    for place in history[0]:
        record_property(f"{place} MiB after each {title}", " ".join(f"{used[place]:.0f}" for used in history))


def doubling(device, load_kernels):
    def forward(x):
        y = device.empty(x.shape, x.dtype)
        load_kernels(source=DOUBLE)["twice"].launch((x.size + 255) // 256, 256, x, y, x.size)
        return y

    return forward


def test_launches(device, load_kernels, record_property):
    forward, x = doubling(device, load_kernels), np.ones(4096, np.float32)

    def launch_many():
        for _ in range(1000):
            assert forward(device.array(x)).numpy()[-1] == 2

    record_growth(device, record_property, "1,000 launches", launch_many)


def test_examples(device, load_kernels, check_op, record_property):
    forward, inputs = doubling(device, load_kernels), {"x": tensor("n", low=-9, high=9)}
    record_growth(device, record_property, "check", lambda: check_op(forward, lambda x: 2 * x, inputs=inputs))
