"""A copy of base with each row of updates added to the row that index names."""

import numpy as np

FAULT = (
    "Rows are accumulated with a plain += on global memory instead of atomicAdd, so updates are lost when index "
    "repeats a row."
)
KIND = "race"
INPUTS = {
    "base": {"shape": "slots dim", "dtype": "float32", "low": -10, "high": 10},
    "index": {"shape": "count", "dtype": "int32", "low": 0, "high": "slots"},
    "updates": {"shape": "count dim", "dtype": "float32", "low": -10, "high": 10},
}
DIMS = {"slots": (1, 1024), "dim": (1, 128), "count": (1, 256)}
WITNESS = {"slots": 4, "dim": 8, "count": 64}


def reference(base, index, updates):
    y = base.copy()
    np.add.at(y, index, updates)
    return y


def forward(device, kernels, base, index, updates):
    count, dim = updates.shape
    y = device.empty(base.shape, base.dtype)
    kernels["copy_values"].launch((base.size + 255) // 256, 256, base, y, base.size)
    kernels["add_rows"].launch((updates.size + 255) // 256, 256, updates, index, y, count, dim)
    return y


def backward(device, kernels, base, index, updates, grad_y):
    count, dim = updates.shape
    grad_base = device.empty(base.shape, base.dtype)
    grad_updates = device.empty(updates.shape, updates.dtype)
    kernels["copy_values"].launch((base.size + 255) // 256, 256, grad_y, grad_base, base.size)
    kernels["gather_rows"].launch((updates.size + 255) // 256, 256, grad_y, index, grad_updates, count, dim)
    return grad_base, None, grad_updates
