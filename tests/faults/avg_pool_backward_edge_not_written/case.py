"""2 x 2 average pooling with stride 2; an odd last row or column is dropped."""

FAULT = (
    "The backward kernel never writes the zero gradient of the dropped last row or column, so with an odd height or"
    " width those entries keep whatever the buffer held."
)
KIND = "uninitialised"
INPUTS = {"x": {"shape": "planes height width", "dtype": "float32", "low": -100, "high": 100}}
DIMS = {"planes": (1, 16), "height": (2, 128), "width": (2, 128)}
WITNESS = {"planes": 2, "height": 7, "width": 10}


def reference(x):
    planes, height, width = x.shape
    out_h, out_w = height // 2, width // 2
    return x[:, : 2 * out_h, : 2 * out_w].reshape(planes, out_h, 2, out_w, 2).mean(axis=(2, 4))


def forward(device, kernels, x):
    planes, height, width = x.shape
    out_h, out_w = height // 2, width // 2
    y = device.empty((planes, out_h, out_w), x.dtype)
    kernels["avg_pool"].launch(((out_w + 15) // 16, (out_h + 15) // 16, planes), (16, 16), x, y, height, width)
    return y


def backward(device, kernels, x, grad_y):
    planes, height, width = x.shape
    grad_x = device.empty(x.shape, x.dtype)
    grid = ((width + 15) // 16, (height + 15) // 16, planes)
    kernels["avg_pool_grad"].launch(grid, (16, 16), grad_y, grad_x, height, width)
    return (grad_x,)
