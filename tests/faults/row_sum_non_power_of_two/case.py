"""Sum of each row of a matrix."""

FAULT = (
    "The shared-memory tree rounds down when it halves an odd count, losing elements when cols is below 256 and not"
    " a power of two."
)
KIND = "value"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100}}
DIMS = {"rows": (1, 64), "cols": (1, 4096)}
WITNESS = {"rows": 3, "cols": 96}


def reference(x):
    return x.sum(axis=1)


def forward(device, kernels, x):
    rows, cols = x.shape
    threads = min(cols, 256)
    y = device.empty((rows,), x.dtype)
    kernels["row_sum"].launch(rows, threads, x, y, cols, shared=4 * threads)
    return y
