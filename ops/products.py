"""The matrix products of dense_outer, in each of its variants."""

from dataclasses import dataclass

from pytest_gpuops import DeviceArray, DeviceInfo, Kernels

from . import cublas
from .tiles import blocks_for

THREADS = 256
_TILE_SIDE = 64
# Two padded panels of kernels/product.cuh. Two such stages also hold its partial sums.
_STAGE_BYTES = 2 * 4 * _TILE_SIDE * (_TILE_SIDE + 16)
_MAX_STAGES = 4
_CPP_BOOL = ("false", "true")


def has_tf32(info: DeviceInfo) -> bool:
    return info.compute_capability >= (8, 0)


@dataclass(slots=True)
class Products:
    variant: str
    kernels: Kernels
    info: DeviceInfo
    stream: int | None

    def multiply(
        self,
        a: DeviceArray,
        b: DeviceArray,
        result: DeviceArray,
        *,
        transposed_a: bool = False,
        transposed_b: bool = False,
        bias: DeviceArray | None = None,
        gate: DeviceArray | None = None,
    ) -> None:
        """result = a @ b; with a bias, relu(result + bias); with a gate, zero wherever the gate is not positive."""
        rows, cols = result.shape
        arguments = a, b, bias, gate, result, rows, cols, a.shape[0 if transposed_a else 1]
        layout = f"{_CPP_BOOL[transposed_a]}, {_CPP_BOOL[transposed_b]}"
        if self.variant == "tuned":
            stages = min(_MAX_STAGES, self.info.max_shared_per_block // _STAGE_BYTES)
            tiles = blocks_for(rows, _TILE_SIDE) * blocks_for(cols, _TILE_SIDE)
            self.kernels[f"product<{stages}, {layout}>"].launch(
                tiles, THREADS, *arguments, shared=stages * _STAGE_BYTES
            )
        elif self.variant == "naive":
            self.kernels[f"naive_product<{layout}>"].launch(blocks_for(result.size, THREADS), THREADS, *arguments)
        else:
            cublas.multiply(a, b, result, transposed_a, transposed_b, self.stream or 0)
            if bias is not None or gate is not None:
                self.kernels["finish_product"].launch(
                    blocks_for(result.size, THREADS), THREADS, bias, gate, result, rows, cols
                )
