"""Sum of a long vector."""

FAULT = "Chunks are rounded down once the grid is at its cap, so above 262,144 elements up to 63 are left out."
KIND = "value"
INPUTS = {"x": {"shape": "n", "dtype": "float32", "low": -10, "high": 10}}
DIMS = {"n": (1, 500000)}


def reference(x):
    return x.sum()


def forward(device, kernels, x):
    total = device.zeros((), x.dtype)
    kernels["sum"].launch(min(64, (x.size + 4095) // 4096), 32, x, total, x.size)
    return total
