"""Manhattan distance between matching rows of two matrices."""

import numpy as np

FAULT = (
    "Each thread handles a single column instead of striding over the row, so columns beyond the 1024-thread block "
    "limit are ignored."
)
KIND = "value"
INPUTS = {
    "a": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100},
    "b": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100},
}
DIMS = {"rows": (1, 64), "cols": (1, 4096)}
WITNESS = {"rows": 2, "cols": 1280}


def reference(a, b):
    return np.abs(a - b).sum(axis=1)


def forward(device, kernels, a, b):
    rows, cols = a.shape
    threads = min(1024, (cols + 31) // 32 * 32)
    y = device.empty((rows,), a.dtype)
    kernels["l1_distance"].launch(rows, threads, a, b, y, cols)
    return y
