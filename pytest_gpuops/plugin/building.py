"""Defaults for build options in the pytest configuration, and --gpuops-debug."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..compiler import Defaults

# The name after "gpuops_", then the type in the configuration and the help.
_SETTINGS: dict[str, tuple[Any, str]] = {
    "include_dirs": ("args", "folders with headers"),
    "pre_includes": ("args", "headers to include before every source"),
    "defines": ("args", "macros, each NAME or NAME=VALUE"),
    "std": ("string", "the C++ standard, such as c++20"),
    "optimize": ("int", "the optimisation level, from 0 to 3"),
    "debug": ("bool", "build without optimisation"),
    "fast_math": ("bool", "trade accuracy for speed"),
    "max_registers": ("int", "the most registers that a CUDA thread may use"),
    "archs": ("args", "the CUDA architectures that the kernels are meant for"),
    "compiler": ("string", "the compiler for CUDA: auto, nvrtc or nvcc"),
    "cuda_flags": ("args", "raw flags for NVRTC or nvcc"),
    "host_flags": ("args", "raw flags for the C++ compiler of CPU kernels"),
    "library_dirs": ("args", "folders with libraries for CPU kernels"),
    "libraries": ("args", "libraries for CPU kernels"),
    "link_flags": ("args", "raw flags for linking CPU kernels"),
    "openmp": ("bool", "build CPU kernels with OpenMP"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpuops").addoption(
        "--gpuops-debug",
        action="store_true",
        help="check unoptimised builds of all kernels, in which the optimiser has hidden no fault",
    )
    for name, (kind, meaning) in _SETTINGS.items():
        parser.addini(f"gpuops_{name}", f"default for load_kernels: {meaning}", kind, default=None)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gpuops_debug"):
        patch = pytest.MonkeyPatch()
        patch.setenv("GPUOPS_DEBUG", "1")
        config.add_cleanup(patch.undo)
    if _chosen(config):
        build_defaults(config)  # A mistake stops the run here, once, and not in every test.


def build_defaults(config: pytest.Config) -> "Defaults":
    from ..compiler import BuildOptions, Defaults
    from ..compiler.loading import check_archs

    chosen = _chosen(config)
    folder: Path = config.inipath.parent if config.inipath else config.rootpath
    for_cuda = {"flags": chosen.pop("cuda_flags", []), "compiler": chosen.pop("compiler", "auto")}
    for_host = {"flags": chosen.pop("host_flags", [])}
    try:
        if for_cuda["compiler"] == "host":
            raise ValueError("gpuops_compiler chooses the compiler for CUDA: auto, nvrtc or nvcc.")
        defaults = Defaults(*(BuildOptions.from_keywords(chosen | own, folder) for own in (for_cuda, for_host)))
        check_archs(defaults.cuda.archs)
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"A gpuops_ setting in the pytest configuration is wrong. {error}") from None
    return defaults


def _chosen(config: pytest.Config) -> dict[str, Any]:
    chosen = {}
    for name in _SETTINGS:
        try:
            value = config.getini(f"gpuops_{name}")
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise pytest.UsageError(f"gpuops_{name} in the pytest configuration is wrong: {error}") from None
        if value is not None:
            chosen[name] = value
    return chosen
