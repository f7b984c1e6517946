"""Scaled dot-product attention, with an online softmax over tiles of keys."""

import numpy as np
from scipy.special import softmax

FAULT = "The running denominator is not rescaled when a later tile raises the maximum, which needs over 64 keys."
KIND = "value"
INPUTS = {
    "q": {"shape": "queries dim", "dtype": "float32", "low": -8, "high": 8},
    "k": {"shape": "keys dim", "dtype": "float32", "low": -8, "high": 8},
    "v": {"shape": "keys dim", "dtype": "float32", "low": -8, "high": 8},
}
DIMS = {"queries": (1, 16), "keys": (1, 200), "dim": (1, 16)}


def reference(q, k, v):
    return softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1) @ v


def forward(device, kernels, q, k, v):
    queries, dim = q.shape
    y = device.empty(q.shape, q.dtype)
    kernels["attention"].launch(queries, dim, q, k, v, y, k.shape[0], dim)
    return y
