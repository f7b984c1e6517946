"""max(x, 0). NaN stays NaN, and the gradient at 0 is 0."""

from pytest_gpuops.devices import Device, DeviceArray, Kernels

from .tiles import CUDA_TYPES, THREADS, count_tiles


def forward(device: Device, kernels: Kernels, x: DeviceArray, save: bool) -> tuple[DeviceArray, DeviceArray | None]:
    tiles = count_tiles(x.size)
    y = device.empty(x.shape, x.dtype)
    mask = device.empty(tiles * THREADS, "uint8") if save else None
    kernels[f"relu<{CUDA_TYPES[x.dtype.name]}>"].launch(tiles, THREADS, x, y, mask, x.size)
    return y, mask


def backward(device: Device, kernels: Kernels, mask: DeviceArray, grad_y: DeviceArray) -> DeviceArray:
    grad_x = device.empty(grad_y.shape, grad_y.dtype)
    kernel = kernels[f"relu_grad<{CUDA_TYPES[grad_y.dtype.name]}>"]
    kernel.launch(count_tiles(grad_y.size), THREADS, mask, grad_y, grad_x, grad_y.size)
    return grad_x
