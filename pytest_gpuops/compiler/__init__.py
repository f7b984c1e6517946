"""Turns source files into PTX, cubins and CPU libraries, and learns the kernels' signatures."""

from .binary import Binary
from .host_program import HostFunction, HostProgram
from .loading import load_program
from .options import BuildOptions, Defaults
from .prebuilt import Prebuilt
from .program import CompiledKernel, Program
from .signature import Parameter
from .snapshot import Snapshot
from .source import Source

__all__ = [
    "Binary",
    "BuildOptions",
    "CompiledKernel",
    "Defaults",
    "HostFunction",
    "HostProgram",
    "Parameter",
    "Prebuilt",
    "Program",
    "Snapshot",
    "Source",
    "load_program",
]
