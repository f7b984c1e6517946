"""Quantises each row to int8 by its own scale, rounding ties to even."""

import numpy as np

FAULT = "roundf takes a tie away from zero, so it is one off where x / scale is exactly half an odd integer."
KIND = "value"
INPUTS = {
    "x": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100},
    "scale": {"shape": "rows", "dtype": "float32", "low": 0.01, "high": 4},
}
DIMS = {"rows": (1, 32), "cols": (1, 2048)}


def reference(x, scale):
    return np.clip(np.rint(x / scale[:, None]), -128, 127).astype(np.int8)


def forward(device, kernels, x, scale):
    rows, cols = x.shape
    q = device.empty(x.shape, "int8")
    kernels["quantise"].launch(rows, 128, x, scale, q, cols)
    return q
