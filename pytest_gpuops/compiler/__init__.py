"""Turns source files into PTX, cubins and CPU libraries, and learns the kernels' signatures.

`load_program` decides what kind of code a file is. For CUDA, the steps are these:

1. A `Snapshot` copies the source and the user's headers. Compilers read only that copy, so it is the cache's key.
2. A `Builder` tries the compilers in `routes.py` in turn, from NVRTC to nvcc with a framework's headers.
3. We append probe.cuh to the source, and ask the compiler for kernels of ours whose mangled names spell out each
   parameter's type (`signature.py`), and whose debugging information lists each struct's fields (`structs.py`).
4. A `Program` gives out the kernels by name, and builds a template's instances when they are asked for.

Beside step 2, `host_code.py` gets a file's launchers ready for runtime/linking.py.

So types and layouts always come from a real compiler. Our own reading of C++ (`cpp_declarations.py`) only guesses
names, and a wrong guess costs one more build.

A new build option is a field of `BuildOptions` and an entry in its `_READERS`. A new framework goes in `frameworks.py`.
"""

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
