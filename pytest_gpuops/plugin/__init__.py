"""Options, fixtures and reporting: the only code that imports pytest.

pytest loads this package in every suite, and each module adds to that start. So the parts that a run may not need are
loaded only when it does, and none imports anything heavy until a fixture is used.
"""

import sys
from collections.abc import Generator

import pytest

from . import options
from .fixtures import (
    _gpuops_needs_pytest_benchmark,
    autotune,
    benchmark_op,
    check_op,
    device,
    gpuops_device,
    load_kernels,
    pytest_runtest_makereport,
    pytest_runtest_setup,
)
from .options import DEVICES_MODULE, pytest_addoption, pytest_load_initial_conftests

__all__ = [
    "_gpuops_needs_pytest_benchmark",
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
    if options.may_use_gpu(config):
        from . import gpu_assignment, isolation

        for part in (gpu_assignment, isolation):
            config.pluginmanager.register(part, part.__name__)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    options.apply(config)
    if options.build_settings(config):
        from . import building

        building.apply(config)
    is_tuned = config.getoption("gpuops_timeout") != options.DEFAULT_TIMEOUT or config.getini("gpuops_suppress")
    if is_tuned or config.getoption("gpuops_strict") or config.getoption("gpuops_debug"):
        from . import run_settings

        run_settings.apply(config)
    # Otherwise reporting starts with the first test that uses a device.
    hears_other_processes = options.may_use_gpu(config) or config.getoption("dist", "no") != "no"
    is_asked_for = any(config.getoption(name, None) for name in ("gpuops_plot", "gpuops_coverage", "benchmark_compare"))
    if hears_other_processes or is_asked_for or DEVICES_MODULE in sys.modules:
        from .summary import start_reporting

        start_reporting(config).ignore_earlier_launches()
