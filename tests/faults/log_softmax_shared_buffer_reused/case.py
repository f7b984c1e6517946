"""Log-softmax of each row."""

import numpy as np

FAULT = (
    "The shared buffer of the maximum is reused for the sum with no barrier between, so in any launch a fast warp "
    "may overwrite a slot that a slow warp has yet to read."
)
KIND = "race"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100}}
DIMS = {"rows": (1, 64), "cols": (1, 4096)}
WITNESS = {"rows": 16, "cols": 256}


def reference(x):
    shifted = x - x.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def forward(device, kernels, x):
    rows, cols = x.shape
    y = device.empty(x.shape, x.dtype)
    kernels["log_softmax"].launch(rows, 256, x, y, cols)
    return y
