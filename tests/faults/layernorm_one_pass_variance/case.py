"""Layer normalisation of each row, with a gain and a bias per column."""

import numpy as np

FAULT = (
    "The variance is taken in one pass as mean(x^2) - mean(x)^2, which cancels when a row's mean is large beside "
    "its spread."
)
KIND = "precision"
INPUTS = {
    "x": {"shape": "rows cols", "dtype": "float32", "low": -1000, "high": 1000},
    "gain": {"shape": "cols", "dtype": "float32", "low": -4, "high": 4},
    "bias": {"shape": "cols", "dtype": "float32", "low": -4, "high": 4},
}
DIMS = {"rows": (1, 64), "cols": (1, 2048)}
WITNESS = {"rows": 8, "cols": 256}


def witness(rng):
    return {
        "x": rng.uniform(899.5, 900.5, (8, 256)).astype(np.float32),
        "gain": rng.uniform(0.5, 2, 256).astype(np.float32),
        "bias": rng.uniform(-1, 1, 256).astype(np.float32),
    }


def reference(x, gain, bias):
    centred = x - x.mean(axis=1, keepdims=True)
    variance = (centred * centred).mean(axis=1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gain + bias


def forward(device, kernels, x, gain, bias):
    rows, cols = x.shape
    y = device.empty(x.shape, x.dtype)
    kernels["layernorm"].launch((rows + 3) // 4, (32, 4), x, gain, bias, y, rows, cols)
    return y
