"""The host's side of kernels/tile.cuh."""

THREADS = 256
TILE = THREADS * 8
CUDA_TYPES = {"float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float", "float64": "double"}


def count_tiles(size: int) -> int:
    return -(-size // TILE)
