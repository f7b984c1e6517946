"""Maximum over the height and width of each image plane, in half precision."""

import numpy as np

FAULT = "The running maximum starts at 0, so a plane whose values are all negative gives 0."
KIND = "value"
INPUTS = {"x": {"shape": "batch channels height width", "dtype": "float16", "low": -1000, "high": 1000}}
DIMS = {"batch": (1, 8), "channels": (1, 32), "height": (1, 64), "width": (1, 64)}
WITNESS = {"batch": 2, "channels": 3, "height": 7, "width": 7}


def witness(rng):
    return {"x": rng.uniform(-50, -1, (2, 3, 7, 7)).astype(np.float16)}


def reference(x):
    return x.max(axis=(2, 3))


def forward(device, kernels, x):
    batch, channels, height, width = x.shape
    planes = batch * channels
    y = device.empty((batch, channels), x.dtype)
    kernels["global_max_pool"].launch((planes + 3) // 4, (32, 4), x, y, planes, height * width)
    return y
