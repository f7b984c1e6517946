"""Command-line options and settings, and what they ask of a run."""

import argparse
import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from importlib import util
from pathlib import Path
from typing import Any

import pytest

_GPU_FLAG_OWNER = pytest.StashKey[str]()
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
INSTALL_BENCHMARKS = "Install pytest-gpuops with its `benchmark` extra."
# Until something imports this, no kernel can have run.
DEVICES_MODULE = "pytest_gpuops.devices.registry"
DEFAULT_TIMEOUT = 30.0
MARKER = "gpuops_requires"
MARKER_USAGE = f"{MARKER}(gpu=True, compute_capability=(9, 0), memory=16 * 2**30)"

# The name after "gpuops_", then the type in the configuration and the help.
_BUILD_SETTINGS: dict[str, tuple[Any, str]] = {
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


def _device_name(text: str) -> str:
    if not re.fullmatch(r"emulator|gpu(:(0|[1-9]\d*))?", text):
        raise argparse.ArgumentTypeError(f"there is no device {text!r}; use emulator, gpu or gpu:N")
    return text


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of examples; give an integer, zero or more")
    return int(text)


_EMULATION = "give PyTorch an emulated cuda device, for unedited extensions and tests. No effect under --gpu"
# The name after "--gpuops-", and the help.
_FLAGS = {
    "sanitize": "run the tests on the GPU under NVIDIA's compute-sanitizer, and fail each test that causes a finding",
    "debug": "check unoptimised builds of all kernels, in which the optimiser has hidden no fault",
    "strict": "fail on a read with no acquire, which the CUDA memory model forbids and hardware usually forgives",
    "retune": "make autotune search again, even where it remembers a winner",
    "emulate-cuda": _EMULATION,
}
# Those that take a value have its reader and its name first.
_OPTIONS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "device": (_device_name, "DEVICE", "emulator (the default), gpu or gpu:N. --gpu is short for --gpuops-device=gpu"),
    "timeout": (_seconds, "SECONDS", "when a kernel on a GPU, or host code, counts as hung (default: 30)"),
    "coverage": (Path, "FILE", "write the line and branch coverage of the launched kernels here, in the LCOV format"),
    "examples": (_count, "N", "how many random examples each check_op tries besides its corners, with progress shown"),
    "replay": (str, "EXAMPLE", "try this first. A failure's replay command has it where the seed alone would not do"),
    "plot": (Path, "FILE", "write a plot of each benchmark's throughput against size to a .png, .svg or .pdf file"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuops", "CUDA kernel testing")
    for name, (reader, value, meaning) in _OPTIONS.items():
        default = DEFAULT_TIMEOUT if name == "timeout" else None
        group.addoption(f"--gpuops-{name}", type=reader, metavar=value, default=default, help=meaning)
    for name, meaning in _FLAGS.items():
        group.addoption(f"--gpuops-{name}", action="store_true", help=meaning)
    tools = "memcheck", "racecheck", "initcheck", "synccheck"
    group.addoption("--gpuops-sanitize-tool", choices=tools, help="as --gpuops-sanitize, in place of memcheck")
    parser.addini("gpuops_suppress", 'known faults to let pass, one a line, as in "race sum.cu:42"', "linelist")
    parser.addini("gpuops_emulate_cuda", _EMULATION, "bool", default=False)
    for name, (kind, meaning) in _BUILD_SETTINGS.items():
        parser.addini(f"gpuops_{name}", f"default for load_kernels: {meaning}", kind, default=None)


# Outside pytest's capture, so that a long first build shows its progress.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    if _asks_for_emulated_cuda(early_config):
        from .emulated_cuda import start

        start(early_config, args)  # Before any conftest.py can import PyTorch.
    result = yield
    # Many repositories have a --gpu of their own, and registering it twice stops pytest. So ours comes last.
    if "--gpu" in args:
        try:
            parser.getgroup("gpuops").addoption("--gpu", action="store_true", help=argparse.SUPPRESS)
        except (ValueError, argparse.ArgumentError):
            early_config.stash[_GPU_FLAG_OWNER] = "suite"
        else:
            early_config.stash[_GPU_FLAG_OWNER] = "plugin"
    return result


@contextmanager
def reading(setting: str) -> Iterator[str]:
    """Blame this setting of the pytest configuration for an error in the block."""
    try:
        yield setting
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"{setting} in the pytest configuration is wrong: {error}") from None


def _asks_for_emulated_cuda(config: pytest.Config) -> bool:
    with reading("gpuops_emulate_cuda") as setting:
        is_asked = config.known_args_namespace.gpuops_emulate_cuda or config.getini(setting)
    return bool(is_asked) or os.environ.get("GPUOPS_EMULATE_CUDA") == "1"  # `pytest-gpuops run` sets that.


def apply(config: pytest.Config) -> None:
    """Refuse wrong options before any test runs."""
    config.addinivalue_line(
        "markers", f"{MARKER_USAGE}: skip unless kernels run on a real GPU, or a device with that much"
    )
    plot: Path | None = config.getoption("gpuops_plot")
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise pytest.UsageError(f"--gpuops-plot={plot} must end in one of {', '.join(_PLOT_SUFFIXES)}.")
    if plot and util.find_spec("matplotlib") is None:
        raise pytest.UsageError(f"--gpuops-plot needs matplotlib. {INSTALL_BENCHMARKS}")
    if (path := coverage_file(config)) and path.is_dir():
        raise pytest.UsageError(f"--gpuops-coverage={path} is a folder. Name a file, such as kernels.lcov.")


def coverage_file(config: pytest.Config) -> Path | None:
    path: Path | None = config.getoption("gpuops_coverage")
    return None if path is None else config.invocation_params.dir / path


def build_settings(config: pytest.Config) -> dict[str, Any]:
    chosen = {}
    for name in _BUILD_SETTINGS:
        with reading(f"gpuops_{name}") as setting:
            if (value := config.getini(setting)) is not None:
                chosen[name] = value
    return chosen


def sanitizer_tool(config: pytest.Config) -> str | None:
    chosen: str | None = config.getoption("gpuops_sanitize_tool")
    return chosen or ("memcheck" if config.getoption("gpuops_sanitize") else None)


def device_name(config: pytest.Config) -> str:
    chosen: str | None = config.getoption("gpuops_device")
    wants_gpu = _GPU_FLAG_OWNER in config.stash or sanitizer_tool(config)
    return chosen or ("gpu" if wants_gpu else "emulator")


def asked_for_gpu(config: pytest.Config) -> bool:
    """A suite's own --gpu may have nothing to do with us, so it counts only once a test uses our device."""
    by_flag = config.stash.get(_GPU_FLAG_OWNER, None) == "plugin" or sanitizer_tool(config)
    return bool(by_flag) or config.getoption("gpuops_device") not in (None, "emulator")


def may_use_gpu(config: pytest.Config) -> bool:
    return asked_for_gpu(config) or device_name(config) != "emulator"
