"""What a small call of an op costs the host, against each framework's own ReLU. Needs a GPU.

python benchmarks/call_overhead.py
"""

import os
import statistics
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import torch
from jax.experimental.buffer_callback import buffer_callback

from gpuops_examples import custom_relu, foo
from pytest_gpuops.devices import get_device

SIZE = 1024
ROUNDS, CALLS = 21, 300
COPY = """
extern "C" __global__ void copy(const float* x, float* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
}
"""


def report(title, calls, wait):
    """Rounds are interleaved, so that a change in the machine's speed touches every line alike."""
    samples = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                result = call()
            wait(result)
            samples[name].append((time.perf_counter() - start) / CALLS * 1e6)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    baseline = next(iter(medians.values()))
    print(f"\n{title}")
    for name, median in medians.items():
        print(f"  {name:<44}{median:8.1f} us {median / baseline:6.2f} x")


def wait_for_gpu(_):
    torch.cuda.synchronize()


class PythonRelu(torch.autograd.Function):
    """What any gradient written in Python costs."""

    @staticmethod
    def forward(ctx, x):
        y = torch.relu(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, cotangent):
        return torch.ops.aten.threshold_backward(cotangent, *ctx.saved_tensors, 0)


def pytorch():
    x, leaf = torch.randn(SIZE, device="cuda"), torch.randn(SIZE, device="cuda", requires_grad=True)
    y = torch.randn_like(x)
    operator = custom_relu.torch_operator()
    forward = {
        "torch.relu": lambda: torch.relu(x),
        "custom_relu": lambda: custom_relu(x),
        "foo": lambda: foo(x, y),
        "custom_relu as a registered operator": lambda: operator(x),
    }
    report("PyTorch, eager", forward, wait_for_gpu)
    recording = {
        "torch.relu": lambda: torch.relu(leaf),
        "custom_relu": lambda: custom_relu(leaf),
        "torch.relu in an autograd.Function": lambda: PythonRelu.apply(leaf),
    }
    report("PyTorch, recording a gradient", recording, wait_for_gpu)
    both = {name: lambda call=call: torch.autograd.grad(call(), leaf, x) for name, call in recording.items()}
    report("PyTorch, forward and backward", both, wait_for_gpu)


def launches():
    device = get_device("gpu")
    kernel, raw = device.load_kernels(source=COPY)["copy"], cupy.RawKernel(COPY, "copy")
    ours, theirs, count = device.zeros(SIZE), cupy.zeros(SIZE, "float32"), cupy.int32(256)
    calls = {
        "cupy.RawKernel": lambda: raw((1,), (256,), (theirs, theirs, count)),
        "kernel.launch": lambda: kernel.launch(1, 256, ours, ours, 256),
        "kernel.launch on CuPy arrays": lambda: kernel.launch(1, 256, theirs, theirs, 256),
        "custom_relu on a CuPy array": lambda: custom_relu(theirs),
    }
    report("A launch", calls, wait_for_gpu)


def jax_jit():
    x = jax.numpy.ones(SIZE)
    functions = {
        "jit(jax.nn.relu)": jax.jit(jax.nn.relu),
        "jit(custom_relu)": jax.jit(custom_relu),
        "custom_relu": custom_relu,
        "a callback that does nothing": jax.jit(buffer_callback(lambda context, y, x: None, x)),
    }
    report("JAX, calls in a row", {name: lambda f=f: f(x) for name, f in functions.items()}, jax.block_until_ready)
    waiting = {name: lambda f=f: f(x).block_until_ready() for name, f in functions.items()}
    report("JAX, waiting for each call", waiting, jax.block_until_ready)


if __name__ == "__main__":
    print(f"{get_device('gpu').info.name}, PyTorch {torch.__version__}, JAX {jax.__version__}, {SIZE} float32 elements")
    pytorch()
    launches()
    jax_jit()
