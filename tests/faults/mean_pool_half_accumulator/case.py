"""Mean over the time axis of half-precision sequences."""

import numpy as np

FAULT = (
    "The sum is kept in half precision, so long sequences with a non-zero mean stall or drift far beyond one "
    "rounding of the result."
)
KIND = "precision"
INPUTS = {"x": {"shape": "batch steps channels", "dtype": "float16", "low": -10, "high": 10}}
DIMS = {"batch": (1, 4), "steps": (1, 4096), "channels": (1, 96)}
WITNESS = {"batch": 1, "steps": 4096, "channels": 8}


def witness(rng):
    return {"x": rng.uniform(0.5, 1.0, (1, 4096, 8)).astype(np.float16)}


def reference(x):
    return x.mean(axis=1)


def forward(device, kernels, x):
    batch, steps, channels = x.shape
    y = device.empty((batch, channels), x.dtype)
    kernels["mean_pool"].launch(((channels + 63) // 64, batch), 64, x, y, steps, channels)
    return y
