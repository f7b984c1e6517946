"""Options, fixtures and reporting: the only code that imports pytest.

pytest loads this package in every suite, and each module adds to that start. So the parts that a run may not need are
loaded only when it does, and none imports anything heavy until a fixture is used.
"""

from collections.abc import Generator

import pytest

from . import options
from .fixtures import (
    autotune,
    benchmark_op,
    check_op,
    device,
    gpuops_device,
    load_kernels,
    pytest_runtest_makereport,
    pytest_runtest_setup,
)
from .options import pytest_addoption, pytest_load_initial_conftests
from .summary import Summary

__all__ = [
    "autotune",
    "benchmark_op",
    "check_op",
    "device",
    "gpuops_device",
    "load_kernels",
    "pytest_addoption",
    "pytest_load_initial_conftests",
    "pytest_runtest_makereport",
    "pytest_runtest_setup",
]


# Before xdist asks how many workers to start.
@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if options.asked_for_gpu(config) or options.device_name(config) != "emulator":
        from . import cards, isolation

        for part in (cards, isolation):
            config.pluginmanager.register(part, part.__name__)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    options.apply(config)
    config.pluginmanager.register(Summary(), "gpuops-summary")
    if hasattr(config.option, "benchmark_storage"):
        from .benchmarks import Benchmarks

        config.pluginmanager.register(Benchmarks(), "gpuops-benchmarks")
