"""Maximum of each pair of neighbours in a row; an odd last element is dropped."""

FAULT = "The backward kernel gives the whole cotangent to every element that equals the maximum, so a tie doubles it."
KIND = "gradient"
INPUTS = {"x": {"shape": "rows cols", "dtype": "float32", "low": -100, "high": 100}}
DIMS = {"rows": (1, 16), "cols": (2, 1024)}


def reference(x):
    rows, cols = x.shape
    return x[:, : cols // 2 * 2].reshape(rows, cols // 2, 2).max(axis=2)


def forward(device, kernels, x):
    rows, cols = x.shape
    y = device.empty((rows, cols // 2), x.dtype)
    kernels["max_pool"].launch(rows, 64, x, y, cols)
    return y


def backward(device, kernels, x, grad_y):
    rows, cols = x.shape
    grad_x = device.zeros(x.shape, x.dtype)
    kernels["max_pool_grad"].launch(rows, 64, x, grad_y, grad_x, cols)
    return (grad_x,)
