"""Compiles with nvcc, which takes host code and the whole C++ library.

nvcc hands its own arguments to a shell. So no path or macro of the user's appears among them: folders are reached
through links, macros are in a file, and raw flags are limited to characters that a shell leaves alone.
"""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from ..errors import CompilerMissing
from . import cuda_flags, diagnostics, external, toolkit
from .binary import Binary
from .options import BuildOptions
from .snapshot import Stage, line_marker

_PLAIN_FLAG = re.compile(r"[\w=,.+:/%-]+", re.ASCII)
_SYMBOL_VARIABLE = re.compile(r"^.*\.global .*\bgpuops_symbol_(\d+) = (?:generic\()?([\w$]+).*\n", re.MULTILINE)
_UNUSABLE_HOST_COMPILER = re.compile(r".*(unsupported (GNU|clang) version|Failed to preprocess host compiler).*")


def version() -> str:
    path = toolkit.find_nvcc()
    return _version(path, external.stamp(path))


@lru_cache(maxsize=8)
def _version(path: str, _stamp: str) -> str:
    works, text = external.run([path, "--version"])
    release = re.search(r", V([\d.]+)", text)
    if not works or not release:
        raise CompilerMissing(f"{path} is not a working nvcc. {toolkit.GET_NVCC}")
    return release[1]


def identity() -> str:
    return repr((toolkit.find_nvcc(), version(), _host_compiler().text))


def _host_compiler() -> external.Identity:
    chosen = os.environ.get("NVCC_CCBIN") or "gcc"
    try:
        return external.identify([os.path.join(chosen, "gcc") if os.path.isdir(chosen) else chosen])
    except CompilerMissing:
        raise CompilerMissing(f"nvcc needs {chosen}, which does not run. Install g++, or set NVCC_CCBIN.") from None


def naming_code(expressions: Sequence[str]) -> str:
    """Variables that hold the address of each kernel, so that the PTX spells out its mangled name."""
    lines = (f"__device__ void* gpuops_symbol_{place} = (void*)({name});\n" for place, name in enumerate(expressions))
    return line_marker(diagnostics.NAMES_FILE) + "".join(lines)


def build(
    name: str, stage: Stage, options: BuildOptions, arch: str, expressions: Sequence[str], extra_dirs: Sequence[Path]
) -> tuple[Binary, set[str]]:
    """Return the code, and the files outside the stage that it depends on."""
    flags = cuda_flags.flags(options, arch)
    for flag in options.flags:
        if not _PLAIN_FLAG.fullmatch(flag):
            raise ValueError(
                f"nvcc would pass the flag {flag!r} through a shell, which would change it. "
                "Use defines= or include_dirs=, or write it with letters, digits and =,.+:/%- only."
            )
    (stage.root / "defines.h").write_text("".join(f"#define {macro} {value}\n" for macro, value in options.defines))
    # The wheels' headers come last, for libraries such as cuBLAS that are installed only there.
    last_dirs = [*toolkit.find().include_dirs, *extra_dirs]
    preprocessor = [
        "-Xcompiler=-imacros,defines.h",
        *(f"-I{stage.link(f'include{place}', folder)}" for place, folder in enumerate(stage.include_dirs)),
        *(f"-Xcompiler=-idirafter,{stage.link(f'last{place}', folder)}" for place, folder in enumerate(last_dirs)),
    ]
    main = f"{stage.link('main', stage.main.parent)}/{stage.main.name}"
    relaxations = ["--expt-relaxed-constexpr", "--extended-lambda"]
    _run(name, stage, [*flags, *preprocessor, *relaxations, "-MD", "-MF", "rule.d", "-ptx", main, "-o", "named.ptx"])
    named = (stage.root / "named.ptx").read_text(errors="replace")
    symbols = {expressions[int(place)]: symbol for place, symbol in _SYMBOL_VARIABLE.findall(named)}
    # A debug build's tables hold the variables' addresses, for which zero will do.
    ptx = re.sub(r"\bgpuops_symbol_\d+\b", "0", _SYMBOL_VARIABLE.sub("", named))
    (stage.root / "code.ptx").write_text(ptx)
    log = _run(name, stage, [*flags, "-cubin", "code.ptx", "-o", "code.cubin"])
    searched = [*_host_compiler().include_dirs, *map(str, toolkit.find().include_dirs)]
    dependencies = external.outside_headers(stage, "rule.d", searched) | _toolkit_programs()
    return Binary(ptx, (stage.root / "code.cubin").read_bytes(), symbols, log), dependencies


def _toolkit_programs() -> set[str]:
    """The parts that the wheels version apart from nvcc itself."""
    _, steps = external.run([toolkit.find_nvcc(), "--dryrun", "-E", "-x", "cu", os.devnull])
    here = re.search(r"_HERE_=(.+)", steps)
    parts = ("ptxas", "../nvvm/bin/cicc", "../nvvm/libdevice/libdevice.10.bc")
    return {os.path.join(here[1], part) for part in parts} if here else set()


def _run(name: str, stage: Stage, arguments: Sequence[str]) -> str:
    works, log = external.run([toolkit.find_nvcc(), *arguments], stage.root, {"TMPDIR": "."})
    if works:
        return log
    if reason := _UNUSABLE_HOST_COMPILER.search(log):
        raise CompilerMissing(f"nvcc cannot use the host compiler. Set NVCC_CCBIN to one that it can.\n{reason[0]}")
    raise diagnostics.failure(name, "nvcc", log, stage)
