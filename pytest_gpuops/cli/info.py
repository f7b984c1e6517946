"""Show the devices, compilers and frameworks, and whether a GPU is usable."""

import argparse
import platform
import shlex
from collections.abc import Callable, Iterator
from importlib import metadata

from ..errors import CompilerMissing, GpuUnavailable
from . import cache

_FRAMEWORKS = {"NumPy": "numpy", "CuPy": "cupy", "PyTorch": "torch", "JAX": "jax", "TensorFlow": "tensorflow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> None:
    print(f"pytest-gpuops {metadata.version('pytest-gpuops')}, Python {platform.python_version()}")
    for title, rows in (("Devices", _devices()), ("Compilers", _compilers()), ("Frameworks", _frameworks())):
        print(f"\n{title}")
        for name, text in rows:
            print(f"  {name:<12}{text}")
    print(f"\nCache\n  {cache.describe()}")


def _devices() -> Iterator[tuple[str, str]]:
    from ..devices import get_device
    from ..devices.gpu.availability import count_gpus, driver_version

    def describe(name: str) -> str:
        info = get_device(name).info
        return "usable: {}, sm_{}{}, {:,.0f} GB".format(info.name, *info.compute_capability, info.memory / 2**30)

    yield "emulator", describe("emulator")
    try:
        count = count_gpus()
    except GpuUnavailable as reason:
        yield "gpu", f"not usable: {reason}"
        return
    yield "driver", "supports CUDA {}.{}".format(*driver_version())
    for name in (f"gpu:{index}" for index in range(max(count, 1))):
        yield name, _or_reason(describe, name)


def _compilers() -> Iterator[tuple[str, str]]:
    from ..compiler import cxx, external, nvcc, nvrtc, toolkit

    def describe_nvrtc() -> str:
        archs = nvrtc.architectures()
        return "{}.{}, {} to {}, {}".format(*nvrtc.version(), archs[0], archs[-1], toolkit.find().nvrtc)

    def describe_nvcc() -> str:
        nvcc.identity()  # Fails without a host compiler.
        return f"{nvcc.version()}, {toolkit.find_nvcc()}"

    def describe_cxx() -> str:
        command = cxx.find_compiler()
        return f"{external.identify(command).version}, {shlex.join(command)}"

    yield "NVRTC", _or_reason(describe_nvrtc)
    yield "nvcc", _or_reason(describe_nvcc)
    yield "C++", _or_reason(describe_cxx)
    yield "cross C++", _or_reason(lambda: shlex.join(cxx.find_cross_compiler()))


def _frameworks() -> Iterator[tuple[str, str]]:
    """From the packages' records, since importing them takes many seconds."""
    installed = {distribution.name.lower(): distribution for distribution in metadata.distributions()}
    for title, package in _FRAMEWORKS.items():
        names = (package, f"{package}-cpu", f"{package}_cpu", f"{package}-cuda13x", f"{package}-cuda12x")
        yield title, next((installed[name].version for name in names if name in installed), "not installed")


def _or_reason(describe: Callable[..., str], *arguments: str) -> str:
    try:
        return describe(*arguments)
    except (CompilerMissing, GpuUnavailable) as reason:
        return f"not usable: {reason}"
