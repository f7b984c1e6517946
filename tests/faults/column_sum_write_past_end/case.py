"""Sum of each column of a matrix."""

FAULT = (
    "The final store has no column guard, so when cols is not a multiple of 32 up to 31 zeros land past the end of "
    "an otherwise right result."
)
KIND = "out-of-bounds"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100}}
DIMS = {"rows": (1, 512), "cols": (1, 2048)}
WITNESS = {"rows": 10, "cols": 40}


def reference(x):
    return x.sum(axis=0)


def forward(device, kernels, x):
    rows, cols = x.shape
    y = device.empty((cols,), x.dtype)
    kernels["column_sum"].launch((cols + 31) // 32, (32, 8), x, y, rows, cols)
    return y
