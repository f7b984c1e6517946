"""Two dense layers and an outer product: x2 = (relu(x @ w1 + bias) @ w2) ** 2, out[b] = outer(x2[b], x2[b])."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuops import DeviceArray, DeviceInfo, HostKernels, Implementation, Kernels, Op, tensor

from . import cublas
from .cpu import FLAGS, Array, threads_for
from .products import THREADS, Products, has_tf32
from .tiles import KERNELS, blocks_for

VARIANTS = ("auto", "naive", "cublas", "tuned")
# An item's gradient is summed in shared memory, of which every supported GPU has 64 KB.
MAX_N = 12_288

_OUTER_THREADS = 128
_OUTER_BLOCK = 8 * _OUTER_THREADS
# Up to these many multiplications, of one item and of the batch, three launches would cost more than they save.
_ONE_LAUNCH_ITEM = 2**15
_ONE_LAUNCH_BATCH = 2**25
_ONE_LAUNCH_WIDTH = 2**12
# Three TF32 products beat one in float32 only on data-centre cards.
_FAST_TF32 = {(8, 0), (9, 0), (10, 0), (10, 3)}


def _choose(variant: str, info: DeviceInfo) -> str:
    if variant == "auto":
        if info.compute_capability not in _FAST_TF32 and cublas.is_installed():
            return "cublas"
        return "tuned" if has_tf32(info) else "naive"
    if variant not in VARIANTS:
        raise ValueError(f"dense_outer has no variant {variant!r}. The variants are: {', '.join(VARIANTS)}.")
    if variant == "cublas" and (info.emulated or not cublas.is_installed()):
        raise ValueError('variant="cublas" needs arrays on a GPU, and the nvidia-cublas package. Use variant="auto".')
    if variant == "tuned" and not has_tf32(info):
        raise ValueError(f'variant="tuned" needs compute capability 8.0, which {info.name} lacks. Use variant="auto".')
    return variant


def forward(
    kernels: Kernels,
    device_info: DeviceInfo,
    stream: int | None,
    variant: str,
    x: DeviceArray,
    w1: DeviceArray,
    bias: DeviceArray,
    w2: DeviceArray,
    hidden: DeviceArray,
    z: DeviceArray,
    squares: DeviceArray,
    out: DeviceArray,
) -> None:
    chosen = _choose(variant, device_info)
    (batch, inputs), (width, n) = x.shape, w2.shape
    work = (inputs + n) * width + n * n
    is_small = work <= _ONE_LAUNCH_ITEM and batch * work <= _ONE_LAUNCH_BATCH and width <= _ONE_LAUNCH_WIDTH
    if is_small and variant in ("auto", "tuned"):
        arguments = x, w1, bias, w2, hidden, z, out, inputs, width, n
        kernels["all_stages"].launch(batch, THREADS, *arguments, shared=4 * (width + n))
        return
    products = Products(chosen, kernels, device_info, stream)
    products.multiply(x, w1, hidden, bias=bias)
    if variant == "naive":
        kernels["naive_dense_square"].launch(
            blocks_for(z.size, THREADS), THREADS, hidden, w2, z, squares, batch, width, n
        )
        kernels["naive_outer"].launch(blocks_for(out.size, THREADS), THREADS, squares, out, batch, n)
    else:
        products.multiply(hidden, w2, z)
        blocks_an_item = blocks_for(n * n, _OUTER_BLOCK)
        kernels["outer"].launch(batch * blocks_an_item, _OUTER_THREADS, z, out, n, blocks_an_item)


def _sum_rows(kernels: Kernels, matrix: DeviceArray, sums: DeviceArray) -> None:
    rows = matrix.shape[0]
    block = 32, max(1, min(rows, 32))
    kernels["column_sums"].launch(blocks_for(sums.size, 32), block, matrix, sums, rows, sums.size)


def backward(
    kernels: Kernels,
    device_info: DeviceInfo,
    stream: int | None,
    variant: str,
    x: DeviceArray,
    w1: DeviceArray,
    w2: DeviceArray,
    hidden: DeviceArray,
    z: DeviceArray,
    grad_out: DeviceArray,
    z_gradient: DeviceArray,
    z_gradient_parts: DeviceArray,
    hidden_gradient: DeviceArray,
    grad_x: DeviceArray | None = None,
    grad_w1: DeviceArray | None = None,
    grad_bias: DeviceArray | None = None,
    grad_w2: DeviceArray | None = None,
) -> None:
    (batch, n), parts = z.shape, z_gradient_parts.shape[0]
    target = z_gradient_parts if parts else z_gradient
    kernels["outer_grad"].launch((batch, parts or 1), THREADS, z, grad_out, target, n, shared=4 * n)
    if parts:
        _sum_rows(kernels, z_gradient_parts, z_gradient)
    products = Products(_choose(variant, device_info), kernels, device_info, stream)
    if grad_w2 is not None:
        products.multiply(hidden, z_gradient, grad_w2, transposed_a=True)
    products.multiply(z_gradient, w2, hidden_gradient, transposed_b=True, gate=hidden)
    if grad_bias is not None:
        _sum_rows(kernels, hidden_gradient, grad_bias)
    if grad_w1 is not None:
        products.multiply(x, hidden_gradient, grad_w1, transposed_a=True)
    if grad_x is not None:
        products.multiply(hidden_gradient, w1, grad_x, transposed_b=True)


def _cpu_sizes(x: Array, w2: Array) -> tuple[int, ...]:
    """The four sizes, and the number of threads. A multiplication in registers costs a fraction of a write."""
    (batch, inputs), (width, n) = x.shape, w2.shape
    return batch, inputs, width, n, threads_for(batch * ((inputs + n) * width // 8 + n * n))


def cpu_forward(
    kernels: HostKernels,
    device_info: DeviceInfo,
    variant: str,
    x: Array,
    w1: Array,
    bias: Array,
    w2: Array,
    hidden: Array,
    z: Array,
    out: Array,
) -> None:
    _choose(variant, device_info)  # The CPU has one variant, but a wrong name is still an error.
    kernels["dense_outer"](x, w1, bias, w2, hidden, z, out, *_cpu_sizes(x, w2))


def cpu_backward(
    kernels: HostKernels,
    x: Array,
    w1: Array,
    w2: Array,
    hidden: Array,
    z: Array,
    grad_out: Array,
    z_gradient: Array,
    hidden_gradient: Array,
    grad_x: Array | None = None,
    grad_w1: Array | None = None,
    grad_bias: Array | None = None,
    grad_w2: Array | None = None,
) -> None:
    gradients = z_gradient, hidden_gradient, grad_x, grad_w1, grad_bias, grad_w2
    kernels["dense_outer_grad"](x, w1, w2, hidden, z, grad_out, *gradients, *_cpu_sizes(x, w2))


def _count_parts(batch: int, n: int) -> int:
    """How many blocks share an item's cotangent, so that a small batch fills the card; 0 where one block has it all."""
    parts = min(512 // max(batch, 1), n // 64)
    return parts if parts > 1 else 0


def reference(x: NDArray[Any], w1: NDArray[Any], bias: NDArray[Any], w2: NDArray[Any]) -> Any:
    x2 = (np.maximum(x @ w1 + bias, 0) @ w2) ** 2
    return x2[:, :, None] * x2[:, None, :]


dense_outer = Op(
    "dense_outer",
    inputs={
        "x": tensor("batch inputs"),
        "w1": tensor("inputs width"),
        "bias": tensor("width"),
        "w2": tensor("width n"),
    },
    outputs={"out": "batch n n"},
    saved={"hidden": "batch width", "z": "batch n"},
    scratch={
        "squares": "naive_batch n",
        "z_gradient": "batch n",
        "z_gradient_parts": "parts batch n",
        "hidden_gradient": "batch width",
    },
    derived={"naive_batch": lambda batch, variant: batch if variant == "naive" else 0, "parts": _count_parts},
    dims={"n": (0, MAX_N)},
    static={"variant": "auto"},
    cuda=Implementation(KERNELS / "dense_outer.cu", forward, backward),
    cpu=Implementation(KERNELS / "dense_outer.cpp", cpu_forward, cpu_backward, flags=FLAGS),
    reference=reference,
    deterministic=True,
)
