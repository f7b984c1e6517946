"""Compiles the guard and the stand-in, once for each machine and CUDA version, and loads native libraries."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from .. import cache as disk_cache
from .. import files
from ..compiler import cxx, external, nvcc, toolkit
from ..compiler.headers import CUBLAS_FOLDER
from ..errors import CompilerMissing
from .flags import LIBRARY, link_flags, nvcc_arguments

__all__ = ["ABI", "FALLBACK_HEADERS", "include_dirs", "link_flags", "nvcc_arguments", "write_libraries"]

_HERE = Path(__file__).parent
_NATIVE = _HERE / "native"
_LAYOUT = _HERE.parent / "emulator" / "runtime" / "layout.h"
HEADERS = _HERE / "include"
FALLBACK_HEADERS = CUBLAS_FOLDER
ABI = disk_cache.digest([(HEADERS / "gpuops_runtime.h").read_bytes()])[:16]
"""Code that was linked against the stand-in stays valid for as long as this is the same."""

_CUBLAS_HEADERS = ("cublas_api.h", "cublasLt.h")
_GUARD_FILE, _STAND_IN_FILE = "libgpuops_guard.so", f"lib{LIBRARY}.so"
_ALIASES = ("libcudart.so", "libcudart_static.so", "libcudadevrt.so", "libcuda.so", "libcublas.so", "libcublasLt.so")
# With a version of their own, our symbols are never bound in place of a real libcudart's, nor its in place of ours.
_EXPORTS = "GPUOPS { global: cu*; __cuda*; gpuops_*; local: *; };"


@cache
def cuda_include_dirs() -> tuple[Path, ...]:
    """The headers of the nvcc in use."""
    nvcc.identity()  # It says how to install whatever is missing.
    _, steps = external.run([toolkit.find_nvcc(), "--dryrun", "-E", "-x", "cu", os.devnull])
    settings = " ".join(re.findall(r"^#\$ (?:SYSTEM_)?INCLUDES=(.*)", steps, re.MULTILINE))
    folders = [Path(os.path.normpath(folder)) for folder in re.findall(r'"(?:-I)?(/[^"]+)"', settings)]
    return tuple(dict.fromkeys([*folders, *toolkit.find().include_dirs]))


def include_dirs() -> list[Path]:
    return [HEADERS, *cuda_include_dirs()]


def compiler() -> tuple[str, ...]:
    """g++ where there is one, since it is nvcc's choice, and exceptions must pass between its code and ours."""
    return (found,) if (found := shutil.which("g++")) else cxx.find_compiler()


@cache
def guard_library() -> bytes:
    sources = [_NATIVE / name for name in ("guard.cpp", "guard.h", "libraries.h", "unwinding.h")]
    return compiled(_GUARD_FILE, sources, lambda _: [str(sources[0]), "-ldl", "-lrt"])


@cache
def stand_in_library() -> bytes:
    headers = [_cuda_header(name) for name in ("cuda_runtime_api.h", "driver_types.h", "cuda.h")]
    cublas = [folder / name for folder in [*cuda_include_dirs(), FALLBACK_HEADERS] for name in _CUBLAS_HEADERS]
    cublas = [header for header in cublas if header.exists()]
    ours = [*sorted(_NATIVE.iterdir()), HEADERS / "gpuops_runtime.h", *sorted(FALLBACK_HEADERS.glob("cublas*"))]
    ours += sorted(_LAYOUT.parent.glob("layout*.h"))

    def prepare(scratch: Path) -> list[str]:
        runtime_api, types, driver_api = (header.read_text(errors="replace") for header in headers)
        defined = set(
            re.findall(r"^cudaError_t (\w+)\(", "".join(map(Path.read_text, _NATIVE.iterdir())), re.MULTILINE)
        )
        per_thread = _per_thread_names(runtime_api)
        declared = _declared(runtime_api + driver_api + "".join(path.read_text(errors="replace") for path in cublas))
        generated = {
            "error_names.inc": _error_names(types),
            "per_thread_names.inc": "".join(f"PER_THREAD({n}, {s})\n" for n, s in per_thread.items() if n in defined),
            "missing.cpp": missing_functions([*declared, *map("".join, per_thread.items())]),
            "exports.map": _EXPORTS,
        }
        for name, text in generated.items():
            (scratch / name).write_text(text)
        (scratch / _GUARD_FILE).write_bytes(guard_library())
        folders = [scratch, _LAYOUT.parent, FALLBACK_HEADERS, *include_dirs()]
        sources = [str(_NATIVE / "stand_in.cpp"), "missing.cpp", _GUARD_FILE]
        return [*(f"-I{folder}" for folder in folders), *sources, "-Wl,--version-script=exports.map,-Bsymbolic"]

    return compiled(_STAND_IN_FILE, [*ours, *headers, *cublas], prepare)


def missing_functions(names: Iterable[str]) -> str:
    """C++ in which each of the functions, unless it is defined elsewhere too, raises `Unsupported` with its name."""
    lines = (
        f'__attribute__((weak)) int {name}() {{ return gpuops_missing("{name}"); }}\n' for name in sorted({*names})
    )
    return '#pragma GCC optimize("O0")\nextern "C" {\nint gpuops_missing(const char*);\n' + "".join(lines) + "}\n"


def write_libraries(folder: Path) -> None:
    """Put the stand-in there, under each name that a build may link. An unchanged file keeps its date."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in ((_GUARD_FILE, guard_library()), (_STAND_IN_FILE, stand_in_library())):
        if not (folder / name).exists() or (folder / name).read_bytes() != content:
            with files.replacing(folder / name) as partial:
                partial.write_bytes(content)
    for name in _ALIASES:
        try:
            (folder / name).symlink_to(_STAND_IN_FILE)
        except FileExistsError:
            continue


def compiled(name: str, inputs: Sequence[Path], prepare: Callable[[Path], list[str]]) -> bytes:
    def run_compiler() -> bytes:
        with tempfile.TemporaryDirectory(prefix="gpuops-") as folder:
            common = ["-std=c++17", "-O1", "-w", "-fPIC", "-pthread", "-shared", f"-Wl,-soname,{name}", "-o", name]
            works, log = external.run([*compiler(), *common, *prepare(Path(folder))], Path(folder))
            if not works:
                raise CompilerMissing(
                    f"{compiler()[0]} cannot build {name}. It needs g++ 9 or newer: `apt-get install g++`.\n{log}"
                )
            return Path(folder, name).read_bytes()

    contents = [path.read_bytes() for path in (*inputs, Path(__file__))]
    key: list[str | bytes] = [name, external.identify(compiler()).text, *contents]
    return disk_cache.cached(key, run_compiler, activity=f"building {name}")


def _cuda_header(name: str) -> Path:
    for folder in cuda_include_dirs():
        if (folder / name).exists():
            return folder / name
    raise CompilerMissing(f"CUDA's {name} is not installed. Install it with `pip install nvidia-cuda-runtime`.")


def _declared(headers: str) -> set[str]:
    """The functions' symbols. Macros give some of them a suffix, as in cuMemAlloc_v2."""
    plain = re.findall(r"(?:CUDARTAPI|CUDAAPI|CUBLASWINAPI)\s+(cu\w+)\s*\(", headers)
    plain += re.findall(r"cu\w+", "".join(re.findall(r"^GPUOPS_NOT_EMULATED\((.*?)\)", headers, re.M | re.DOTALL)))
    return {*plain, *re.findall(r"#define\s+cu\w+\s+(?:__CUDA_API_PT\w\w\()?(cu\w+_v\d)\b", headers)}


def _per_thread_names(runtime_api: str) -> dict[str, str]:
    """The suffix that each call gets under `--default-stream per-thread`."""
    found = re.findall(r"__CUDART_API_(PT\w\w)\((cuda\w+)\)", runtime_api)
    return {name: f"_{suffix.lower()}" for suffix, name in found} | {"__cudaLaunchKernel": "_ptsz"}


def _error_names(types: str) -> str:
    names = {int(code): name for name, code in re.findall(r"^\s+(cudaSuccess|cudaError\w+)\s*=\s*(\d+)", types, re.M)}
    return "".join(f'case {code}: return "{name}";\n' for code, name in names.items())
