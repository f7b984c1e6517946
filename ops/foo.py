"""sum(a * (b + 1)), with the same bits on every run."""

from pytest_gpuops.devices import Device, DeviceArray, Kernels

from .tiles import CUDA_TYPES, THREADS, count_tiles

# Fixed, not fitted to the card, so that the order of the additions is the same on every device.
MAX_BLOCKS = 8192


def forward(device: Device, kernels: Kernels, a: DeviceArray, b: DeviceArray) -> DeviceArray:
    element = CUDA_TYPES[a.dtype.name]
    blocks = max(1, min(count_tiles(a.size), MAX_BLOCKS))
    result = device.empty((), a.dtype)
    partials = device.empty(blocks, "float64" if element == "double" else "float32") if blocks > 1 else None
    kernels[f"foo<{element}>"].launch(blocks, THREADS, a, b, partials, result, a.size)
    if partials is not None:
        kernels[f"foo_finish<{element}>"].launch(1, THREADS, partials, result, blocks)
    return result


def backward(
    device: Device, kernels: Kernels, a: DeviceArray, b: DeviceArray, grad_result: DeviceArray
) -> tuple[DeviceArray, DeviceArray]:
    grad_a, grad_b = device.empty(a.shape, a.dtype), device.empty(b.shape, b.dtype)
    kernel = kernels[f"foo_grad<{CUDA_TYPES[a.dtype.name]}>"]
    kernel.launch(count_tiles(a.size), THREADS, a, b, grad_result, grad_a, grad_b, a.size)
    return grad_a, grad_b
