"""Dot product of two vectors, returned as an array of one element."""

FAULT = "The float4 path has no scalar tail, so the last n % 4 products are left out whenever n is not a multiple of 4."
KIND = "value"
INPUTS = {
    "a": {"shape": "n", "dtype": "float32", "low": -10, "high": 10},
    "b": {"shape": "n", "dtype": "float32", "low": -10, "high": 10},
}
DIMS = {"n": (1, 100000)}
WITNESS = {"n": 39}


def reference(a, b):
    return (a * b).sum(keepdims=True)


def forward(device, kernels, a, b):
    n = a.size
    blocks = min(32, (n + 1023) // 1024)
    partials = device.empty((blocks,), a.dtype)
    y = device.empty((1,), a.dtype)
    kernels["dot_partials"].launch(blocks, 256, a, b, partials, n)
    kernels["dot_finish"].launch(1, 32, partials, y, blocks)
    return y
