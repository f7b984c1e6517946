"""The index of the first maximum of each row."""

FAULT = "Lanes with equal maxima do not compare their indices, so a tie may go to a later column."
KIND = "value"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100}}
DIMS = {"rows": (1, 32), "cols": (1, 4096)}


def reference(x):
    return x.argmax(axis=1)


def forward(device, kernels, x):
    rows, cols = x.shape
    index = device.empty((rows,), "int32")
    kernels["argmax"].launch(rows, 32, x, index, cols)
    return index
