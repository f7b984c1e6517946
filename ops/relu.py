"""max(x, 0). NaN stays NaN, and the gradient at 0 is 0."""

import numpy as np

from pytest_gpuops import DeviceArray, HostKernels, Implementation, Kernels, Op, tensor

from .cpu import FLAGS, Array, threads_for
from .tiles import CUDA_TYPES, FLOATS, KERNELS, PER_THREAD, blocks_for

THREADS = 128  # Also the mask's bytes for each tile, which relu.cpp relies on.


def forward(kernels: Kernels, tiles: int, x: DeviceArray, y: DeviceArray, mask: DeviceArray | None = None) -> None:
    kernels[f"relu<{CUDA_TYPES[x.dtype]}>"].launch(tiles, THREADS, x, y, mask, x.size)


def backward(kernels: Kernels, tiles: int, mask: DeviceArray, grad_y: DeviceArray, grad_x: DeviceArray) -> None:
    kernels[f"relu_grad<{CUDA_TYPES[grad_y.dtype]}>"].launch(tiles, THREADS, mask, grad_y, grad_x, grad_y.size)


def cpu_forward(kernels: HostKernels, x: Array, y: Array, mask: Array | None = None) -> None:
    kernels[f"relu_{x.dtype}"](x, y, mask, x.size, threads_for(x.size))


def cpu_backward(kernels: HostKernels, mask: Array, grad_y: Array, grad_x: Array) -> None:
    kernels[f"relu_grad_{grad_y.dtype}"](mask, grad_y, grad_x, grad_y.size, threads_for(grad_y.size))


custom_relu = Op(
    "custom_relu",
    inputs={"x": tensor("...", FLOATS)},
    outputs={"y": "..."},
    saved={"mask": tensor(f"tiles {THREADS}", "uint8")},
    derived={"tiles": lambda x: blocks_for(x.size, THREADS * PER_THREAD)},
    cuda=Implementation(KERNELS / "relu.cu", forward, backward),
    cpu=Implementation(KERNELS / "relu.cpp", cpu_forward, cpu_backward, flags=FLAGS),
    reference=lambda x: np.maximum(x, 0),
    elementwise=True,
    deterministic=True,
)
