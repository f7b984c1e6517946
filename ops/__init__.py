"""Example ops, written on the public API of pytest-gpuops."""

from .foo import foo
from .relu import custom_relu

__all__ = ["custom_relu", "foo"]
