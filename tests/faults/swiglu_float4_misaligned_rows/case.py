"""Gated activation on packed rows: silu(x[:, 0]) * x[:, 1]."""

import numpy as np

FAULT = (
    "Only the base pointers are tested for 16-byte alignment, so float4 accesses are misaligned when dim is above 4"
    " and not a multiple of 4."
)
KIND = "misaligned"
INPUTS = {"x": {"shape": "rows 2 dim", "dtype": "float32", "low": -30, "high": 30}}
DIMS = {"rows": (1, 64), "dim": (1, 4096)}
WITNESS = {"rows": 4, "dim": 10}


def reference(x):
    gate, value = x[:, 0], x[:, 1]
    return gate / (1 + np.exp(-gate)) * value


def forward(device, kernels, x):
    rows, _, dim = x.shape
    y = device.empty((rows, dim), x.dtype)
    kernels["swiglu"].launch(rows, 128, x, y, dim)
    return y
