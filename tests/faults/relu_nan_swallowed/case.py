"""Rectified linear unit on an array of any rank; NaN stays NaN."""

import numpy as np

FAULT = "A bare fmaxf returns its other operand for NaN, so NaN inputs come out as 0."
KIND = "special-values"
INPUTS = {"x": {"shape": "...", "dtype": "float32"}}
DIMS = {}
WITNESS = {"...": (3, 5)}


def witness(rng):
    x = rng.standard_normal((3, 5)).astype(np.float32)
    x[1, 2] = np.nan
    return {"x": x}


def reference(x):
    return np.maximum(x, x.dtype.type(0))


def forward(device, kernels, x):
    y = device.empty(x.shape, x.dtype)
    blocks = max(1, min(128, (x.size + 255) // 256))
    kernels["relu"].launch(blocks, 256, x, y, x.size)
    return y
