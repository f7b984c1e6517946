"""The emulator's speed and memory with all checks on, against NumPy and numba's CUDA simulator. Needs no GPU.

python benchmarks/emulator.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pytest_gpuops.devices import get_device

BLOCK, TILE = 256, 16
MILLION = 1_000_000

device = get_device("emulator")
kernels = device.load_kernels(Path(__file__).with_name("launches.cu"))


def values(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def best_seconds(call, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def launch_seconds(name, grid, block, inputs, expected, size, repeats=5):
    """Each launch writes to a new array, so that definedness is tracked too."""
    arrays = [device.array(x) for x in inputs]
    outputs = [device.empty(expected.shape) for _ in range(repeats)]
    unused = iter(outputs)
    seconds = best_seconds(lambda: kernels[name].launch(grid, block, *arrays, next(unused), size), repeats)
    np.testing.assert_allclose(outputs[-1].numpy(), expected, atol=1e-3)
    return seconds


def relu_seconds(size, repeats=5):
    x = values(size)
    return launch_seconds("relu", -(-size // BLOCK), BLOCK, [x], np.maximum(x, 0), size, repeats)


def simulator_seconds(size):
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global cuda  # the simulator replaces this name in the kernel's globals
    from numba import cuda

    @cuda.jit
    def relu(x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = max(x[i], 0)

    x, y = values(size), np.empty(size, np.float32)
    seconds = best_seconds(lambda: relu[size // BLOCK, BLOCK](x, y), repeats=2)
    np.testing.assert_array_equal(y, np.maximum(x, 0))
    return seconds


def report_one_launch(size):
    """Print a first launch's CPU seconds and the growth of the process in bytes."""
    x, y = device.array(values(size)), device.zeros(size)
    start = time.process_time()
    kernels["relu"].launch(1, 1, x, y, 1)
    seconds = time.process_time() - start
    before = resident_bytes()
    kernels["relu"].launch(-(-size // BLOCK), BLOCK, x, y, size)
    print(seconds, resident_bytes() - before)


def resident_bytes():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize()


def in_new_process(size, cache):
    environment = {**os.environ, "GPUOPS_CACHE_DIR": cache}
    output = subprocess.check_output([sys.executable, __file__, str(size)], env=environment)
    return map(float, output.split())


def show(label, figure):
    print(f"{label:<52}{figure}")


def main():
    small, large = relu_seconds(MILLION), relu_seconds(10 * MILLION, repeats=3)
    x = values(MILLION)
    show("ReLU, 32 elements", f"{relu_seconds(32, repeats=200) * 1e3:.3f} ms")
    show("ReLU, 1M elements", f"{small * 1e3:.0f} ms")
    show("  against numpy.maximum (at most 60)", f"{small / best_seconds(lambda: np.maximum(x, 0), 20):.0f} x")
    show("  10M against 1M (linear is 10)", f"{large / small:.1f} x")
    show("numba's simulator, 16K elements (at least 2,000)", f"{simulator_seconds(2**14) / relu_seconds(2**14):,.0f} x")
    rows, square = values(256, 2048), values(256, 256)
    show("Row sums, 256 x 2048", f"{launch_seconds('row_sum', 256, 32, [rows], rows.sum(axis=1), 2048) * 1e3:.1f} ms")
    seconds = launch_seconds("tiled_product", (256 // TILE,) * 2, (TILE, TILE), [square, square], square @ square, 256)
    show("Tiled product, 256 x 256 x 256", f"{seconds * 1e3:.0f} ms")
    with tempfile.TemporaryDirectory() as cache:
        cold, _ = in_new_process(1, cache)
        stored = sorted(os.listdir(cache))
        warm, small_bytes = in_new_process(MILLION, cache)
        _, large_bytes = in_new_process(10 * MILLION, cache)
        compiled = len(os.listdir(cache)) - len(stored)
    show(
        "Growth for each element, at 1M and 10M",
        f"{small_bytes / MILLION:.1f} and {large_bytes / MILLION / 10:.1f} bytes",
    )
    show("First launch, empty cache", f"{cold:.1f} s")
    show("First launch, warm cache", f"{warm:.2f} s, {compiled} builds")


if __name__ == "__main__":
    report_one_launch(int(sys.argv[1])) if sys.argv[1:] else main()
