"""What a launch costs the host, how true the clock is, and what the ops allocate. All need a GPU."""

import numpy as np
import pytest
import torch

from gpuops_examples import custom_relu, dense_outer, foo
from pytest_gpuops import tensor

pytestmark = pytest.mark.gpuops_requires(gpu=True)

ADD = """
extern "C" __global__ void add(const float* a, const float* b, float* sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}
"""
SHAPES = {
    custom_relu: [(2**28,)],
    foo: [(2**28,), (2**28,)],
    dense_outer: [(1024, 1024), (1024, 1024), (1024,), (1024, 512)],
}


def test_launch_against_cupy(device, load_kernels, benchmark_op, record_property):
    import cupy

    kernel, output = load_kernels(source=ADD)["add"], device.empty(1024)
    raw_kernel, raw_output, count = cupy.RawKernel(ADD, "add"), cupy.empty(1024, "float32"), np.int32(1024)

    def launch(a, b):
        kernel.launch(4, 256, a, b, output, 1024)
        return output

    def raw_launch(a, b):
        raw_kernel((4,), (256,), (a, b, raw_output, count))
        return raw_output

    inputs = {"a": tensor("1024"), "b": tensor("1024")}
    timings = benchmark_op(
        {"kernel.launch": launch}, np.add, inputs=inputs, baselines={"cupy.RawKernel": raw_launch}, clock="wall"
    )
    if timings:
        ratio = timings["kernel.launch"].host / timings["cupy.RawKernel"].host
        record_property("kernel.launch over a RawKernel call, host time", f"{ratio:.3f}")


def test_clock_against_triton(benchmark_op, record_property):
    do_bench = pytest.importorskip("triton.testing").do_bench
    timings = benchmark_op(
        {"torch": torch.relu}, lambda x: np.maximum(x, 0), inputs={"x": tensor("n")}, dims={"n": 2**28}
    )
    x = torch.rand(2**28, device="cuda") * 2 - 1
    theirs = do_bench(lambda: torch.relu(x), return_mode="median") / 1e3
    if timings:
        record_property("our median over do_bench's", f"{timings['torch'].median / theirs:.4f}")


@pytest.mark.parametrize("gradients", [False, True], ids=["forward", "gradients"])
@pytest.mark.parametrize("op", SHAPES, ids=["custom_relu", "foo", "dense_outer"])
def test_peak_allocation(request, record_property, op, gradients):
    import cupy

    inputs = [torch.randn(shape, device="cuda", requires_grad=gradients) for shape in SHAPES[op]]
    cotangent = torch.randn_like(op(*inputs))
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    own_pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(own_pool.malloc), torch.autograd.set_multithreading_enabled(False):
        output = op(*inputs)
        results = [output, *(torch.autograd.grad(output, inputs, cotangent) if gradients else ())]
    peak = torch.cuda.max_memory_allocated() - before + own_pool.total_bytes()
    needed = sum(result.nbytes for result in results)
    record_property(
        f"peak allocation of {request.node.callspec.id}",
        f"{needed / 2**20:,.1f} MiB of results, and {(peak - needed) / 2**20:,.2f} MiB saved or scratch",
    )
