"""Turns source files into PTX and cubins, and learns the kernels' signatures."""

from .binary import Binary
from .options import BuildOptions
from .program import CompiledKernel, Program
from .signature import Parameter
from .source import Source

__all__ = ["Binary", "BuildOptions", "CompiledKernel", "Parameter", "Program", "Source"]
