"""max(x, 0). NaN stays NaN, and the gradient at 0 is 0."""

import numpy as np

from pytest_gpuops import DeviceArray, Implementation, Kernels, Op, tensor

from .tiles import CUDA_TYPES, FLOATS, KERNELS, PER_THREAD, blocks_for

THREADS = 128


def forward(kernels: Kernels, tiles: int, x: DeviceArray, y: DeviceArray, mask: DeviceArray | None = None) -> None:
    kernels[f"relu<{CUDA_TYPES[x.dtype]}>"].launch(tiles, THREADS, x, y, mask, x.size)


def backward(kernels: Kernels, tiles: int, mask: DeviceArray, grad_y: DeviceArray, grad_x: DeviceArray) -> None:
    kernels[f"relu_grad<{CUDA_TYPES[grad_y.dtype]}>"].launch(tiles, THREADS, mask, grad_y, grad_x, grad_y.size)


custom_relu = Op(
    "custom_relu",
    inputs={"x": tensor("...", FLOATS)},
    outputs={"y": "..."},
    saved={"mask": tensor(f"tiles {THREADS}", "uint8")},
    derived={"tiles": lambda x: blocks_for(x.size, THREADS * PER_THREAD)},
    cuda=Implementation(KERNELS / "relu.cu", forward, backward),
    reference=lambda x: np.maximum(x, 0),
    elementwise=True,
    deterministic=True,
)
