"""What the ops share: where their kernels are, and the host's side of kernels/tile.cuh."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

KERNELS = Path(str(files("gpuops_examples.kernels")))
PER_THREAD = 8
CUDA_TYPES = {
    np.dtype(np.float32): "float",
    np.dtype(np.float16): "__half",
    np.dtype(bfloat16): "__nv_bfloat16",
    np.dtype(np.float64): "double",
}
FLOATS = list(CUDA_TYPES)


def blocks_for(items: int, per_block: int) -> int:
    return (items + per_block - 1) // per_block
