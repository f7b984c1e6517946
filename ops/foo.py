"""sum(a * (b + 1)), with the same bits on every run."""

import numpy as np

from pytest_gpuops import DeviceArray, HostKernels, Implementation, Kernels, Op, tensor

from .cpu import FLAGS, Array, threads_for
from .tiles import CUDA_TYPES, FLOATS, KERNELS, PER_THREAD, blocks_for

THREADS = 512
TILE = THREADS * PER_THREAD
# Fixed, not fitted to the card, so that the order of the additions is the same on every device.
MAX_BLOCKS = 8192


def count_partials(size: int) -> int:
    """One for each block, or none where a single block writes the result itself."""
    return min(blocks_for(size, TILE), MAX_BLOCKS) if size > TILE else 0


def forward(kernels: Kernels, a: DeviceArray, b: DeviceArray, total: DeviceArray, partials: DeviceArray) -> None:
    element, blocks = CUDA_TYPES[a.dtype], partials.size
    if blocks == 0:
        kernels[f"foo<{element}>"].launch(1, THREADS, a, b, None, total, a.size)
        return
    sums = partials if element == "double" else partials.view("float32")
    kernels[f"foo<{element}>"].launch(blocks, THREADS, a, b, sums, total, a.size)
    kernels[f"foo_finish<{element}>"].launch(1, THREADS, sums, total, blocks)


def backward(
    kernels: Kernels, a: DeviceArray, b: DeviceArray, grad_total: DeviceArray, grad_a: DeviceArray, grad_b: DeviceArray
) -> None:
    kernel = kernels[f"foo_grad<{CUDA_TYPES[a.dtype]}>"]
    kernel.launch(blocks_for(a.size, TILE), THREADS, a, b, grad_total, grad_a, grad_b, a.size)


def cpu_forward(kernels: HostKernels, a: Array, b: Array, total: Array) -> None:
    kernels[f"foo_{a.dtype}"](a, b, total, a.size, threads_for(a.size))


def cpu_backward(kernels: HostKernels, a: Array, b: Array, grad_total: Array, grad_a: Array, grad_b: Array) -> None:
    kernels[f"foo_grad_{a.dtype}"](a, b, grad_total, grad_a, grad_b, a.size, threads_for(a.size))


foo = Op(
    "foo",
    inputs={"a": tensor("...", FLOATS), "b": tensor("...", FLOATS)},
    outputs={"total": ""},
    scratch={"partials": tensor("blocks", "float64")},
    derived={"blocks": lambda a: count_partials(a.size)},
    cuda=Implementation(KERNELS / "foo.cu", forward, backward),
    cpu=Implementation(KERNELS / "foo.cpp", cpu_forward, cpu_backward, flags=FLAGS),
    reference=lambda a, b: np.sum(a * (b + 1)),
    deterministic=True,
)
