"""The fixtures for devices and compiled kernels."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pytest

from ..errors import GpuUnavailable
from .options import device_name, no_gpu_message, prepare_device

if TYPE_CHECKING:
    from ..devices import Device, Kernels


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


# Module scope knows the test file, suits users' module-wide fixtures, and keeps Hypothesis's health check quiet.
@pytest.fixture(scope="module")
def load_kernels(request: pytest.FixtureRequest, gpuops_device: "Device") -> "Callable[..., Kernels]":
    """Compile a CUDA file, or the text in source=, for the device. A relative path starts at the test file."""
    return partial(gpuops_device.load_kernels, relative_to=request.path.parent)
