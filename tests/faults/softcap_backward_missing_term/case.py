"""Soft cap on bfloat16 logits: 50 * tanh(x / 50)."""

import ml_dtypes  # noqa: F401  (gives numpy the "bfloat16" dtype name)
import numpy as np

FAULT = (
    "The backward kernel drops the tanh-squared term and passes the cotangent straight through, which exceeds "
    "bfloat16 rounding only for |x| above about 5."
)
KIND = "gradient"
INPUTS = {"x": {"shape": "rows cols", "dtype": "bfloat16", "low": -128, "high": 128}}
DIMS = {"rows": (1, 64), "cols": (1, 4096)}
WITNESS = {"rows": 2, "cols": 40}


def reference(x):
    cap = x.dtype.type(50)
    return cap * np.tanh(x / cap)


def forward(device, kernels, x):
    y = device.empty(x.shape, x.dtype)
    kernels["softcap"].launch((x.size + 255) // 256, 256, x, y, x.size)
    return y


def backward(device, kernels, x, grad_y):
    grad_x = device.empty(x.shape, x.dtype)
    kernels["softcap_grad"].launch((x.size + 255) // 256, 256, x, grad_y, grad_x, x.size)
    return (grad_x,)
