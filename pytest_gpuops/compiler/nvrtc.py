"""Compiles with NVRTC, which needs no driver."""

from collections.abc import Sequence
from functools import cache

from ..errors import CompileError
from .binary import Binary
from .options import BuildOptions
from .source import Source


@cache
def version() -> str:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return f"NVRTC {major}.{minor}"


@cache
def _toolkit_headers() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    return [folder for library in ("cudart", "cccl") if (folder := find_nvidia_header_directory(library))]


def build(source: Source, options: BuildOptions, arch: str, expressions: Sequence[str]) -> Binary:
    # Importing cuda.core takes over a second, which a warm cache need not pay.
    from cuda.bindings import nvrtc
    from cuda.core import Program, ProgramOptions

    folders = [source.folder, *options.include_dirs] if source.folder else options.include_dirs
    program = Program(
        source.text,
        "c++",
        ProgramOptions(
            name=source.name,
            arch=arch,
            std="c++17",
            include_path=[*map(str, folders), *_toolkit_headers()],
            define_macro=list(options.defines) or None,
            debug=options.debug or None,
            lineinfo=not options.debug or None,
            use_fast_math=options.fast_math or None,
        ),
    )
    try:
        code = program.compile("cubin", name_expressions=list(expressions))
    except Exception as error:
        if type(error).__name__ != "NVRTCError":  # cuda.core keeps the class private.
            raise
        log = str(error).partition("compilation log:")[2] or str(error)
        raise CompileError(f"{source.name} does not compile:\n{log.strip(chr(0)).strip()}") from None
    # compile("ptx") would ask the driver for its version.
    _, size = nvrtc.nvrtcGetPTXSize(program.handle)
    ptx = b" " * size
    nvrtc.nvrtcGetPTX(program.handle, ptx)
    symbols = {expression: symbol.decode() for expression, symbol in code.symbol_mapping.items()}
    return Binary(ptx.rstrip(b"\0").decode(errors="replace"), bytes(code.code), symbols)
