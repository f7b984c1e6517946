"""Transposes every matrix in a batch."""

import numpy as np

FAULT = (
    "The kernel takes its two sizes as (width, height) while the caller passes (height, width), which scrambles "
    "non-square matrices with both sides above 1."
)
KIND = "value"
INPUTS = {"x": {"shape": "batch rows cols", "dtype": "float32", "low": -1000, "high": 1000}}
DIMS = {"batch": (1, 4), "rows": (1, 512), "cols": (1, 512)}
WITNESS = {"batch": 2, "rows": 32, "cols": 64}


def reference(x):
    return np.ascontiguousarray(x.transpose(0, 2, 1))


def forward(device, kernels, x):
    batch, rows, cols = x.shape
    y = device.empty((batch, cols, rows), x.dtype)
    tiles = ((rows + 31) // 32) * ((cols + 31) // 32)
    kernels["transpose"].launch((tiles, batch), (32, 8), x, y, rows, cols)
    return y


def backward(device, kernels, x, grad_y):
    return (forward(device, kernels, grad_y),)
