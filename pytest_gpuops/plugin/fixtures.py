"""The fixtures for devices and compiled kernels."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import GpuUnavailable
from .options import device_name, no_gpu_message, prepare_device

if TYPE_CHECKING:
    from ..devices import Device, Kernels

_TEST_FOLDER = pytest.StashKey[Path]()


def open_devices() -> "list[Device]":
    """The devices that this process has used, found without importing their package."""
    registry = sys.modules.get("pytest_gpuops.devices.registry")
    return registry.open_devices() if registry else []


def device_lost() -> bool:
    return any(device.lost for device in open_devices())


@pytest.fixture(scope="session")
def gpuops_device(pytestconfig: pytest.Config) -> "Device":
    """The same as `device`, for suites that have a `device` fixture of their own."""
    from ..devices import get_device

    try:
        prepare_device(pytestconfig)
        return get_device(device_name(pytestconfig))
    except GpuUnavailable as reason:
        pytest.exit(no_gpu_message(reason), pytest.ExitCode.USAGE_ERROR)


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
    """Compile a CUDA file, or the text in source=, for the device. A relative path starts at the test file."""

    def load(path: str | os.PathLike[str] | None = None, **options: Any) -> "Kernels":
        __tracebackhide__ = True
        return gpuops_device.load_kernels(path, relative_to=pytestconfig.stash[_TEST_FOLDER], **options)

    return load
