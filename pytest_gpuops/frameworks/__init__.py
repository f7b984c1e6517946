"""Binds an op's kernels to NumPy, CuPy, TensorFlow, PyTorch and JAX. Each binding loads on first use."""

from .implementation import Implementation
from .op import Op

__all__ = ["Implementation", "Op"]
