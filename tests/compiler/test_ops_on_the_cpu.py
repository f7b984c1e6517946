"""What `check_op` cannot reach in the three ops' CPU kernels: threads, every 16-bit value, and the fallback."""

import os
import subprocess
import sys

import numpy as np
import pytest

from gpuops_examples import custom_relu, dense_outer, foo
from gpuops_examples.cpu import FLAGS
from gpuops_examples.tiles import KERNELS

LARGE = 2**21 + 77


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_no_bit_depends_on_the_number_of_threads(monkeypatch, dtype):
    a, b = np.random.default_rng(0).standard_normal((2, LARGE), np.float32).astype(dtype)
    sums = set()
    for threads in ("1", "2", "7"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        sums.add(foo(a, b).tobytes())
        assert custom_relu(a).tobytes() == np.where(a > 0, a, np.zeros_like(a)).tobytes()
    (total,) = sums
    exact = np.dot(a.astype(float), b.astype(float) + 1)
    assert float(np.frombuffer(total, dtype)[0]) == pytest.approx(exact, rel=2**-8 if a.itemsize == 2 else 1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("scale", [1, 0.3, 1.5, 2**-9, 700])
def test_every_16_bit_value_is_converted_as_numpy_does(emulator, dtype, scale):
    values, cotangent = np.arange(2**16, dtype=np.uint16).view(dtype), np.array(scale, dtype)
    unused, scaled = np.empty_like(values), np.empty_like(values)
    kernel = emulator.load_kernels(KERNELS / "foo.cpp", flags=FLAGS)[f"foo_grad_{dtype}"]
    kernel(values, values, cotangent, unused, scaled, values.size, 3)
    with np.errstate(all="ignore"):
        expected = (values.astype("f4") * cotangent.astype("f4")).astype(dtype)
        np.testing.assert_array_equal(scaled.astype("f4"), expected.astype("f4"))
        np.testing.assert_array_equal(custom_relu(values).astype("f4"), np.maximum(values.astype("f4"), 0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_gradients_across_threads(emulator, dtype):
    a, b = np.random.default_rng(2).integers(-9, 9, (2, 40_077)).astype(dtype)
    first, second, mask = np.empty_like(a), np.empty_like(a), np.empty(40 * 128, np.uint8)
    relu = emulator.load_kernels(KERNELS / "relu.cpp", flags=FLAGS)
    relu[f"relu_{dtype}"](a, first, mask, a.size, 3)
    relu[f"relu_grad_{dtype}"](mask, b, second, a.size, 3)
    assert second.tobytes() == np.where(a > 0, b, np.zeros_like(b)).tobytes()
    foo_grad = emulator.load_kernels(KERNELS / "foo.cpp", flags=FLAGS)[f"foo_grad_{dtype}"]
    foo_grad(a, b, np.array(2, dtype), first, second, a.size, 3)
    np.testing.assert_array_equal(np.float64([first, second]), [2 * (b.astype(float) + 1), 2 * a.astype(float)])


def test_dense_outer_and_its_gradients_across_threads_and_patches(monkeypatch):
    torch = pytest.importorskip("torch")
    shapes = [(101, 300), (300, 270), (270,), (270, 67), (101, 67, 67)]
    *inputs, cotangent = (np.random.default_rng(1).standard_normal(shape, np.float32) / 8 for shape in shapes)

    def results(function, dtype):
        tensors = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in inputs]
        out = function(*tensors)
        return [out.detach(), *torch.autograd.grad(out, tensors, torch.tensor(cotangent, dtype=dtype))]

    def in_torch(x, w1, bias, w2):
        squares = (torch.relu(x @ w1 + bias) @ w2) ** 2
        return squares[:, :, None] * squares[:, None, :]

    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    threaded = results(dense_outer, torch.float32)
    for got, exact in zip(threaded, results(in_torch, torch.float64), strict=True):
        np.testing.assert_allclose(got, exact, rtol=0, atol=1e-5 * float(exact.abs().max()))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert all(map(torch.equal, threaded, results(dense_outer, torch.float32)))


def test_without_a_host_compiler_the_ops_run_on_the_emulator():
    script = """
import numpy as np
from gpuops_examples import custom_relu
from pytest_gpuops.devices import get_device
print(custom_relu(np.float32([-1, 2])), get_device("emulator").launches)
"""
    environment = {**os.environ, "CXX": "no-such-c++"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[0. 2.] 1\n"
