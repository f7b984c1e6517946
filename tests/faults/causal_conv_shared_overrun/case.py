"""Causal depthwise 1-D convolution: y[c, t] is the sum over j of w[c, j] * x[c, t - j]."""

import numpy as np

FAULT = "The static shared window has room for only 16 taps, so filters of 17 to 32 taps write and read past its end."
KIND = "out-of-bounds"
INPUTS = {
    "x": {"shape": "channels length", "dtype": "float32", "low": -10, "high": 10},
    "w": {"shape": "channels taps", "dtype": "float32", "low": -2, "high": 2},
}
DIMS = {"channels": (1, 32), "length": (1, 4096), "taps": (1, 32)}
WITNESS = {"channels": 2, "length": 300, "taps": 31}


def reference(x, w):
    length = x.shape[1]
    y = np.zeros_like(x)
    for j in range(min(w.shape[1], length)):
        y[:, j:] += w[:, j, None] * x[:, : length - j]
    return y


def forward(device, kernels, x, w):
    channels, length = x.shape
    y = device.empty(x.shape, x.dtype)
    kernels["causal_conv"].launch(((length + 255) // 256, channels), 256, x, w, y, length, w.shape[1])
    return y
