"""Softmax of each row, with its gradient."""

import numpy as np

FAULT = (
    "The backward kernel uses the caller's cotangent as scratch space, so grad_x is right but grad_y is changed "
    "whenever cols is above 1."
)
KIND = "input-modified"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32", "low": -20, "high": 20}}
DIMS = {"rows": (1, 64), "cols": (1, 2048)}
WITNESS = {"rows": 4, "cols": 32}


def reference(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def forward(device, kernels, x):
    rows, cols = x.shape
    y = device.empty(x.shape, x.dtype)
    kernels["softmax"].launch((rows + 3) // 4, (32, 4), x, y, rows, cols)
    return y


def backward(device, kernels, x, grad_y):
    rows, cols = x.shape
    y = forward(device, kernels, x)
    grad_x = device.empty(x.shape, x.dtype)
    kernels["softmax_grad"].launch((rows + 3) // 4, (32, 4), y, grad_y, grad_x, rows, cols)
    return (grad_x,)
