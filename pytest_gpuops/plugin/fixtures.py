"""The fixtures. Each loads its code when a test first asks for it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .options import INSTALL_BENCHMARKS, MARKER

if TYPE_CHECKING:
    from ..checks.entry import CheckOp
    from ..devices import Device, Kernels
    from ..timing.tuner import Autotune

_TEST_FOLDER = pytest.StashKey[Path]()


def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[_TEST_FOLDER] = item.path.parent
    if item.get_closest_marker(MARKER):
        from .requirements import skip_if_unmet

        skip_if_unmet(item)


@pytest.fixture(scope="session")
def gpuops_device(pytestconfig: pytest.Config) -> "Device":
    """The same as `device`, for suites that have a `device` fixture of their own."""
    from .cards import open_device

    return open_device(pytestconfig)


@pytest.fixture(scope="session")
def device(gpuops_device: "Device") -> "Device":
    """The device that runs kernels: the GPU under --gpu, otherwise the emulator."""
    return gpuops_device


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """A suite's own `device` silently replaces ours."""
    if call.excinfo and isinstance(error := call.excinfo.value, AttributeError):
        given = getattr(item, "funcargs", None) or {}
        if "device" in given and error.obj is given["device"] is not given.get("gpuops_device", error.obj):
            error.add_note("This `device` is the suite's own fixture. That of pytest-gpuops is also `gpuops_device`.")


# Session scope lets fixtures of any scope use it, and keeps Hypothesis's health check quiet.
@pytest.fixture(scope="session")
def load_kernels(pytestconfig: pytest.Config, gpuops_device: "Device") -> "Callable[..., Kernels]":
    """Compile a CUDA or C++ file, or the text in source=, for the device. A relative path starts at the test file."""
    from .building import build_defaults

    defaults = build_defaults(pytestconfig)

    def load(path: str | os.PathLike[str] | None = None, **options: Any) -> "Kernels":
        __tracebackhide__ = True
        return gpuops_device.load_kernels(
            path, relative_to=pytestconfig.stash[_TEST_FOLDER], defaults=defaults, **options
        )

    return load


@pytest.fixture
def check_op(request: pytest.FixtureRequest, gpuops_device: "Device") -> "CheckOp":
    """Check an op's values, gradients and memory accesses against a reference, on generated inputs."""
    from .checking import check_op_for

    return check_op_for(request.node, gpuops_device)


@pytest.fixture
def autotune(request: pytest.FixtureRequest, gpuops_device: "Device") -> "Autotune":
    """Find the fastest configuration of a kernel among those that are right, and remember it."""
    from .tuning import autotune_for

    return autotune_for(request, gpuops_device)


# Where pytest-benchmark is loaded, the real one in benchmarks.py replaces this.
@pytest.fixture
def benchmark_op() -> None:
    """Needs pytest-benchmark."""
    pytest.fail(
        f"benchmark_op needs pytest-benchmark, which is missing or disabled. {INSTALL_BENCHMARKS}", pytrace=False
    )
