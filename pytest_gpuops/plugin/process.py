"""The state of this process, read without loading anything."""

import sys
from typing import TYPE_CHECKING

import pytest

from .options import DEVICES_MODULE, sanitizer_tool

if TYPE_CHECKING:
    from ..devices import Device


def open_devices() -> "list[Device]":
    """The devices that this process has used, found without importing their package."""
    registry = sys.modules.get(DEVICES_MODULE)
    return registry.open_devices() if registry else []


def device_lost() -> bool:
    return any(device.lost for device in open_devices())


def is_worker(config: pytest.Config) -> bool:
    """Is this one of xdist's workers, or its child? Not by the environment, which a test's own runs inherit."""
    return hasattr(config, "workerinput") or config.getoption("gpuops_in_worker", False)


def why_times_mislead(config: pytest.Config) -> str | None:
    if is_worker(config):
        return "xdist's workers disturb each other"
    if config.getoption("gpuops_debug") or sanitizer_tool(config):
        return "--gpuops-debug and --gpuops-sanitize slow kernels down"
    return None
