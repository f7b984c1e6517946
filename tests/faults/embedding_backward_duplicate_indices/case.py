"""Looks up rows of an embedding table by token id."""

FAULT = (
    "The backward kernel assigns instead of adding, so an id that occurs more than once keeps only its last cotangent."
)
KIND = "gradient"
INPUTS = {
    "table": {"shape": "vocab dim", "dtype": "float32", "low": -10, "high": 10},
    "ids": {"shape": "tokens", "dtype": "int64", "low": 0, "high": "vocab"},
}
DIMS = {"vocab": (1, 4096), "dim": (1, 256), "tokens": (1, 256)}
WITNESS = {"vocab": 5, "dim": 8, "tokens": 12}


def reference(table, ids):
    return table[ids]


def forward(device, kernels, table, ids):
    dim = table.shape[1]
    y = device.empty((ids.size, dim), table.dtype)
    kernels["embedding"].launch(ids.size, 64, table, ids, y, dim)
    return y


def backward(device, kernels, table, ids, grad_y):
    dim = table.shape[1]
    grad_table = device.zeros(table.shape, table.dtype)
    kernels["embedding_grad"].launch((dim + 63) // 64, 64, ids, grad_y, grad_table, ids.size, dim)
    return grad_table, None
