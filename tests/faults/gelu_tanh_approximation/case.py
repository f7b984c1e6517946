"""The exact GELU: x times the normal distribution function."""

import math

import numpy as np

FAULT = "The kernel computes the tanh approximation, which is up to 0.0005 off."
KIND = "precision"
INPUTS = {"x": {"shape": "n", "dtype": "float32", "low": -20, "high": 20}}
DIMS = {"n": (1, 5000)}


def reference(x):
    return 0.5 * x * (1 + np.vectorize(math.erf, otypes=[float])(x / np.sqrt(2)))


def forward(device, kernels, x):
    y = device.empty(x.shape, x.dtype)
    kernels["gelu"].launch((x.size + 255) // 256, 256, x, y, x.size)
    return y
