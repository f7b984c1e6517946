"""How often each label occurs, times a weight per label."""

import numpy as np

FAULT = (
    "Each thread clears one shared bin only, so with more than 256 bins the rest start from whatever shared memory "
    "held."
)
KIND = "uninitialised"
INPUTS = {
    "labels": {"shape": "n", "dtype": "int32", "low": 0, "high": "bins"},
    "weights": {"shape": "bins", "dtype": "float32", "low": 0, "high": 10},
}
DIMS = {"n": (1, 100000), "bins": (1, 1024)}
WITNESS = {"n": 5000, "bins": 600}


def reference(labels, weights):
    return np.bincount(labels, minlength=len(weights)).astype(weights.dtype) * weights


def forward(device, kernels, labels, weights):
    n, bins = labels.size, weights.size
    counts = device.zeros((bins,), np.dtype("int32"))
    y = device.empty((bins,), weights.dtype)
    kernels["count_labels"].launch(min(32, (n + 1023) // 1024), 256, labels, counts, n, bins, shared=4 * bins)
    kernels["weigh_counts"].launch((bins + 255) // 256, 256, counts, weights, y, bins)
    return y
