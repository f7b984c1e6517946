"""Root-mean-square normalisation of each row, times a weight per column."""

import numpy as np

FAULT = "The row sum in the input gradient leaves out the weight, so grad_x is wrong unless the weights are all ones."
KIND = "gradient"
INPUTS = {
    "x": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100},
    "w": {"shape": "cols", "dtype": "float32", "low": -4, "high": 4},
}
DIMS = {"rows": (1, 64), "cols": (1, 2048)}
WITNESS = {"rows": 3, "cols": 16}


def reference(x, w):
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5) * w


def forward(device, kernels, x, w):
    rows, cols = x.shape
    y = device.empty(x.shape, x.dtype)
    kernels["rmsnorm"].launch(rows, 128, x, w, y, cols)
    return y


def backward(device, kernels, x, w, grad_y):
    rows, cols = x.shape
    grad_x = device.empty(x.shape, x.dtype)
    grad_w = device.empty(w.shape, w.dtype)
    scales = device.empty((rows,), x.dtype)
    kernels["rmsnorm_grad_x"].launch(rows, 128, x, w, grad_y, grad_x, scales, cols)
    kernels["rmsnorm_grad_w"].launch((cols + 127) // 128, 128, x, scales, grad_y, grad_w, rows, cols)
    return grad_x, grad_w
