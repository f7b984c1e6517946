"""The matrix products of dense_outer, in each of its variants."""

from dataclasses import dataclass

from pytest_gpuops import DeviceArray, DeviceInfo, Kernels

from . import cublas
from .tiles import blocks_for

THREADS = 256
_TILE_COLS = 64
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
            self._on_tensor_cores(arguments, rows, cols, layout)
        elif self.variant == "naive":
            self.kernels[f"naive_product<{layout}>"].launch(blocks_for(result.size, THREADS), THREADS, *arguments)
        else:
            cublas.multiply(a, b, result, transposed_a, transposed_b, self.stream or 0)
            if bias is not None or gate is not None:
                self.kernels["finish_product"].launch(
                    blocks_for(result.size, THREADS), THREADS, bias, gate, result, rows, cols
                )

    def _on_tensor_cores(self, arguments: tuple[object, ...], rows: int, cols: int, layout: str) -> None:
        # The taller tile loads less for its arithmetic, but the shorter one may be needed to fill the card.
        across = blocks_for(cols, _TILE_COLS)
        tile_rows = 64 if blocks_for(rows, 64) * across <= self.info.multiprocessors else 128
        step = 4096 // tile_rows
        # Enough for the padded panels of kernels/product.cuh in any layout. Two stages also hold its partial sums.
        stage_bytes = 4 * (tile_rows + _TILE_COLS) * (step + 16)
        stages = min(_MAX_STAGES, self.info.max_shared_per_block // stage_bytes)
        kernel = self.kernels[f"product<{tile_rows}, {stages}, {layout}>"]
        kernel.launch(blocks_for(rows, tile_rows) * across, THREADS, *arguments, shared=stages * stage_bytes)
