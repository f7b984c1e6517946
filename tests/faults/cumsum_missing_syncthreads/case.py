"""Inclusive running sum along each row."""

import numpy as np

FAULT = (
    "No barrier separates a scan step's read from its write, so a warp can read a neighbour's already updated "
    "value; the race is in every launch and can change results once cols exceeds 32."
)
KIND = "race"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32", "low": -10, "high": 10}}
DIMS = {"rows": (1, 64), "cols": (1, 2048)}
WITNESS = {"rows": 16, "cols": 512}


def reference(x):
    return np.cumsum(x, axis=1)


def forward(device, kernels, x):
    rows, cols = x.shape
    y = device.empty(x.shape, x.dtype)
    kernels["cumsum"].launch(rows, 128, x, y, cols, 0)
    return y


def backward(device, kernels, x, grad_y):
    rows, cols = x.shape
    grad_x = device.empty(x.shape, x.dtype)
    kernels["cumsum"].launch(rows, 128, grad_y, grad_x, cols, 1)
    return (grad_x,)
