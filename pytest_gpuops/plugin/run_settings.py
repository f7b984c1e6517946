"""Puts the options that reach every build and launch into effect, until the run ends."""

import pytest

from ..settings import settings
from ..suppressions import Suppression
from .options import reading


def apply(config: pytest.Config) -> None:
    with reading("gpuops_suppress") as setting:
        suppressions = [Suppression.parse(entry) for entry in config.getini(setting) if entry[:1] != "#"]
    patch = pytest.MonkeyPatch()
    patch.setattr(settings, "debug", config.getoption("gpuops_debug"))
    patch.setattr(settings, "strict", config.getoption("gpuops_strict"))
    patch.setattr(settings, "suppressions", suppressions)
    patch.setattr(settings, "host_seconds", config.getoption("gpuops_timeout"))
    config.add_cleanup(patch.undo)
