"""The fixtures for devices and compiled kernels."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .building import build_defaults
from .cards import open_device

if TYPE_CHECKING:
    from ..devices import Device, Kernels

_TEST_FOLDER = pytest.StashKey[Path]()


@pytest.fixture(scope="session")
def gpuops_device(pytestconfig: pytest.Config) -> "Device":
    """The same as `device`, for suites that have a `device` fixture of their own."""
    return open_device(pytestconfig)


@pytest.fixture(scope="session")
def device(gpuops_device: "Device") -> "Device":
    """The device that runs kernels: the GPU under --gpu, otherwise the emulator."""
    return gpuops_device


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[_TEST_FOLDER] = item.path.parent


# Session scope lets fixtures of any scope use it, and keeps Hypothesis's health check quiet.
@pytest.fixture(scope="session")
def load_kernels(pytestconfig: pytest.Config, gpuops_device: "Device") -> "Callable[..., Kernels]":
    """Compile a CUDA or C++ file, or the text in source=, for the device. A relative path starts at the test file."""

    defaults = build_defaults(pytestconfig)

    def load(path: str | os.PathLike[str] | None = None, **options: Any) -> "Kernels":
        __tracebackhide__ = True
        return gpuops_device.load_kernels(
            path, relative_to=pytestconfig.stash[_TEST_FOLDER], defaults=defaults, **options
        )

    return load
