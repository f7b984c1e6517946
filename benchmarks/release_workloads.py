"""The work that against_release.py measures. It may use only what the release has."""

import json
import os
import resource
import runpy
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from gpuops_examples import custom_relu, foo
from pytest_gpuops import tensor

HERE = Path(__file__).parent
CORPUS = Path(os.environ.get("FAULTS_DIR", HERE.parent / "tests" / "faults"))


def record(group, workload, unit, amount):
    with open(os.environ["FIGURES"], "a") as figures:
        print(json.dumps([group, workload, unit, amount]), file=figures)


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


@pytest.mark.parametrize("name", ["custom_relu", "foo"])
def test_check_of_an_op(check_op, name):
    op = {"custom_relu": custom_relu, "foo": foo}[name]
    record("checks", name, "s", seconds(lambda: check_op(op, dims={"...": (0, 20_000)})))


@pytest.mark.parametrize("folder", [path.parent for path in sorted(CORPUS.glob("*/case.py"))], ids=lambda x: x.name)
def test_check_of_a_kernel(device, load_kernels, check_op, folder):
    case, kernels = runpy.run_path(str(folder / "case.py")), load_kernels(folder / "good.cu")
    passes = {name: partial(case[name], device, kernels) for name in ("forward", "backward") if name in case}
    inputs = {name: tensor(**spec) if isinstance(spec, dict) else spec for name, spec in case["INPUTS"].items()}
    options = {"inputs": inputs, "dims": case["DIMS"], "backward": passes.get("backward"), **case.get("OPTIONS", {})}
    record("checks", folder.name, "s", seconds(lambda: check_op(passes["forward"], case["reference"], **options)))


def values(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


# Each gives a grid, a block, the input arrays, the expected output and the other arguments.
def relu(scale):
    x = values(1_000_000 * scale)
    return -(-x.size // 256), 256, [x], np.maximum(x, 0), [x.size]


def row_sum(scale):
    x = values(512 * scale, 2048)
    return len(x), 32, [x], x.sum(axis=1), [2048]


def tiled_product(scale):
    a, b = values(128 * scale, 256), values(256, 256)
    return (16, len(a) // 16), (16, 16), [a, b], a @ b, [256]


def tensor_core_product(scale):
    a, b = values(256 * scale, 256, dtype=np.float16), values(256, 256, dtype=np.float16)
    return (16, len(a) // 16), 32, [a, b], a.astype(np.float32) @ b.astype(np.float32), [256]


def attention(scale):
    q, k, v = values(64 * scale, 64), values(256, 64), values(257, 64)[1:]
    weights = np.exp(q @ k.T / 8)
    return len(q) // 4, 128, [q, k, v], weights @ v / weights.sum(axis=1, keepdims=True), [256]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("problem", [relu, row_sum, tiled_product, tensor_core_product, attention])
def test_launch(device, load_kernels, problem):
    kernel, name, costs = load_kernels(HERE / "launches.cu")[problem.__name__], problem.__name__, {}
    for scale in (1, 10):
        grid, block, inputs, expected, sizes = problem(scale)
        times, growth = [], []
        for _ in range(7 if scale == 1 else 3):
            # A new output each time, so that definedness is tracked too.
            before = resident_bytes()
            arrays = [*map(device.array, inputs), device.empty(expected.shape)]
            times.append(seconds(partial(kernel.launch, grid, block, *arrays, *sizes)))
            growth.append(resident_bytes() - before)
            np.testing.assert_allclose(arrays[-1].numpy(), expected, atol=1e-3)
            del arrays
        costs[scale] = min(times), max(growth)
    record("launches", name, "ms", 1e3 * costs[1][0])
    record("launches at ten times the size", name, "times as long", costs[10][0] / costs[1][0])
    record("launches at ten times the size", name, "MiB", costs[10][1] / 2**20)
