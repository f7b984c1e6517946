"""Log of the sum of exponentials of each row."""

import numpy as np

FAULT = (
    "An infinite row maximum is subtracted from itself, so a row that is all -inf, or holds +inf, gives NaN instead"
    " of that infinity."
)
KIND = "special-values"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32"}}
DIMS = {"rows": (1, 64), "cols": (1, 2048)}
WITNESS = {"rows": 3, "cols": 20}


def witness(rng):
    x = rng.standard_normal((3, 20)).astype(np.float32)
    x[1] = -np.inf
    return {"x": x}


def reference(x):
    with np.errstate(all="ignore"):
        top = x.max(axis=1)
        shift = np.where(np.isfinite(top), top, np.zeros_like(top))
        return np.log(np.exp(x - shift[:, None]).sum(axis=1)) + shift


def forward(device, kernels, x):
    rows, cols = x.shape
    y = device.empty((rows,), x.dtype)
    kernels["logsumexp"].launch((rows + 3) // 4, (32, 4), x, y, rows, cols)
    return y
