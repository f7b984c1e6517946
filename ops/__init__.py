"""Example ops, written on the public API of pytest-gpuops."""

from .dense_outer import dense_outer
from .foo import foo
from .relu import custom_relu

__all__ = ["custom_relu", "dense_outer", "foo"]
