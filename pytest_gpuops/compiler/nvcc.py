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
from .frameworks import Framework
from .snapshot import Snapshot, Stage, line_marker, write_files

# A CUDA build of PyTorch pins the runtime's headers, so pip may pair them with a later nvcc of the same major version.
# That works, but CCCL stops with an error unless this macro is defined.
MIXED_VERSIONS = {"CCCL_DISABLE_CTK_COMPATIBILITY_CHECK": "1"}

LISTING_HEADERS = ("-MD", "-MF", "rule.d")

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
        raise CompilerMissing(
            f"nvcc needs {chosen}, which does not run. Install g++ with `apt-get install g++`, or set NVCC_CCBIN."
        ) from None


def naming_code(expressions: Sequence[str]) -> str:
    """Variables that hold the address of each kernel, so that the PTX spells out its mangled name."""
    lines = (f"__device__ void* gpuops_symbol_{place} = (void*)({name});\n" for place, name in enumerate(expressions))
    return line_marker(diagnostics.NAMES_FILE) + "".join(lines)


def source_arguments(
    snapshot: Snapshot,
    stage: Stage,
    *,
    frameworks: Sequence[Framework] | None = None,
    first_dirs: Sequence[Path] = (),
    last_dirs: Sequence[Path] = (),
) -> list[str]:
    """The staged source, with its macros and its folders of headers. Unless told, those of its frameworks too."""
    options = snapshot.options
    frameworks = snapshot.frameworks if frameworks is None else frameworks
    for flag in options.flags:
        if not _PLAIN_FLAG.fullmatch(flag):
            raise ValueError(
                f"nvcc would pass the flag {flag!r} through a shell, which would change it. "
                "Use defines= or include_dirs=, or write it with letters, digits and =,.+:/%- only."
            )
    defines = dict(define.split("=") for framework in frameworks for define in framework.defines)
    defines |= {**MIXED_VERSIONS, **dict(options.defines)}
    (stage.root / "defines.h").write_text("".join(f"#define {macro} {value}\n" for macro, value in defines.items()))
    missing = {name: text for framework in frameworks for name, text in framework.missing_headers.items()}
    early = [*stage.include_dirs, *first_dirs, *_toolkit_aliases(stage, frameworks)]
    early += [folder for framework in frameworks for folder in framework.include_dirs]
    # The wheels' headers come after nvcc's own, for libraries such as cuBLAS that are installed only there.
    late = [*toolkit.find().include_dirs, write_files(stage.root / "missing", missing), *last_dirs]
    standard = max([options.std, *(framework.std for framework in frameworks)])
    return [
        "-Xcompiler=-imacros,defines.h",
        *(f"-I{stage.link(f'include{place}', folder)}" for place, folder in enumerate(early)),
        *(f"-Xcompiler=-idirafter,{stage.link(f'last{place}', folder)}" for place, folder in enumerate(late)),
        *([f"-std={standard}"] if standard != options.std else []),
        *("--expt-relaxed-constexpr", "--extended-lambda", *LISTING_HEADERS),
        f"{stage.link('main', stage.main.parent)}/{stage.main.name}",
    ]


def _toolkit_aliases(stage: Stage, frameworks: Sequence[Framework]) -> list[Path]:
    """A folder in which each framework's name for CUDA's headers leads to nvcc's own."""
    links = [stage.root / "aliases" / framework.toolkit_alias for framework in frameworks if framework.toolkit_alias]
    for link in links:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(_programs_folder() / "../include")
    return [stage.root / "aliases"] if links else []


def dependencies(stage: Stage, rule_file: str = "rule.d") -> set[str]:
    """The files outside the stage that a run with `source_arguments` has read."""
    searched = [*_host_compiler().include_dirs, *map(str, toolkit.find().include_dirs)]
    # The wheels version these parts apart from nvcc itself.
    programs = {
        str(_programs_folder() / part) for part in ("ptxas", "../nvvm/bin/cicc", "../nvvm/libdevice/libdevice.10.bc")
    }
    return external.outside_headers(stage, rule_file, searched) | programs


def build(snapshot: Snapshot, stage: Stage, arch: str, expressions: Sequence[str], source: Sequence[str]) -> Binary:
    """`source` is what `source_arguments` gave."""
    name, flags = snapshot.source.name, cuda_flags.flags(snapshot.options, arch)
    run(name, stage, [*flags, *source, "-ptx", "-o", "named.ptx"])
    ptx, symbols = take_names((stage.root / "named.ptx").read_text(errors="replace"), expressions)
    (stage.root / "code.ptx").write_text(ptx)
    log = run(name, stage, [*flags, "-cubin", "code.ptx", "-o", "code.cubin"])
    return Binary(ptx, (stage.root / "code.cubin").read_bytes(), symbols, log)


def take_names(ptx: str, expressions: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The PTX without the variables of `naming_code`, and the symbol that they gave for each expression."""
    symbols = {expressions[int(place)]: symbol for place, symbol in _SYMBOL_VARIABLE.findall(ptx)}
    # In a debug build the debugging information still names them, so put 0 there.
    return re.sub(r"\bgpuops_symbol_\d+\b", "0", _SYMBOL_VARIABLE.sub("", ptx)), symbols


def _programs_folder() -> Path:
    """Where the real nvcc is, as the one that we found may be a script that starts it."""
    path = toolkit.find_nvcc()
    return _folder_of(path, external.stamp(path))


@lru_cache(maxsize=8)
def _folder_of(path: str, _stamp: str) -> Path:
    here = re.search(r"_HERE_=(.+)", external.run([path, "--dryrun", "-E", "-x", "cu", os.devnull])[1])
    return Path(here[1]) if here else Path(path).parent


def run(name: str, stage: Stage, arguments: Sequence[str]) -> str:
    return checked(name, stage, *external.run([toolkit.find_nvcc(), *arguments], stage.root, {"TMPDIR": "."}))


def checked(name: str, stage: Stage, works: bool, log: str) -> str:
    if works:
        return log
    if reason := _UNUSABLE_HOST_COMPILER.search(log):
        raise CompilerMissing(f"nvcc cannot use the host compiler. Set NVCC_CCBIN to one that it can.\n{reason[0]}")
    raise diagnostics.failure(name, "nvcc", log, stage)
