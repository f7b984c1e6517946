"""Softmax of each row."""

import numpy as np

FAULT = (
    "The row maximum is not subtracted before exp, so a value above about 88 overflows and a row wholly below about"
    " -95 underflows."
)
KIND = "precision"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32", "low": -200, "high": 200}}
DIMS = {"rows": (1, 64), "cols": (1, 2048)}
WITNESS = {"rows": 3, "cols": 64}


def reference(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def forward(device, kernels, x):
    rows, cols = x.shape
    y = device.empty(x.shape, x.dtype)
    kernels["softmax"].launch((rows + 3) // 4, (32, 4), x, y, rows, cols)
    return y
