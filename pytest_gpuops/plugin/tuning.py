"""The `autotune` fixture."""

from contextlib import nullcontext
from typing import TYPE_CHECKING

import pytest

from .. import ledger
from .benchmarks import why_times_mislead
from .building import build_defaults

if TYPE_CHECKING:
    from ..devices import Device
    from ..timing.tuner import Autotune


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpuops").addoption(
        "--gpuops-retune", action="store_true", help="make autotune search again, even where it remembers a winner"
    )


@pytest.fixture
def autotune(request: pytest.FixtureRequest, gpuops_device: "Device") -> "Autotune":
    """Find the fastest configuration of a kernel among those that are right, and remember it."""
    from ..timing.tuner import Autotune

    plugins = request.config.pluginmanager
    terminal, capture = plugins.get_plugin("terminalreporter"), plugins.get_plugin("capturemanager")

    def show(line: str) -> None:
        if terminal is not None:
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                terminal.write(f"\n{line}", flush=True)

    if obstacle := why_times_mislead(request.config):
        ledger.note(f"autotune remembers no winner, since {obstacle}")
    retune = request.config.getoption("gpuops_retune")
    defaults = build_defaults(request.config)
    return Autotune(gpuops_device, request.path.parent, show, retune, remembers=not obstacle, defaults=defaults)
