"""Matrix product, tiled through shared memory."""

FAULT = (
    "The left tile's load has no guard on the inner dimension, so when k is not a multiple of 16 it reads up to 15 "
    "floats past the end of a, which are then multiplied by the right tile's zero padding."
)
KIND = "out-of-bounds"
INPUTS = {
    "a": {"shape": "m k", "dtype": "float32", "low": -10, "high": 10},
    "b": {"shape": "k n", "dtype": "float32", "low": -10, "high": 10},
}
DIMS = {"m": (1, 256), "k": (1, 512), "n": (1, 256)}
WITNESS = {"m": 16, "k": 20, "n": 16}


def reference(a, b):
    return a @ b


def forward(device, kernels, a, b):
    m, k = a.shape
    n = b.shape[1]
    y = device.empty((m, n), a.dtype)
    kernels["matmul"].launch(((n + 15) // 16, (m + 15) // 16), (16, 16), a, b, y, m, k, n)
    return y
