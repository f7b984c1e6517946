"""Options, fixtures and reporting: the only code that imports pytest.

pytest loads this package in every suite, so its modules import nothing heavy until a fixture is used.
"""

import pytest

from . import benchmarks, building, cards, checking, fixtures, isolation, options, requirements, summary, tuning


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # Not through `pytest_plugins`, which searches all installed packages once for each name.
    for part in (options, cards, requirements, building, fixtures, checking, benchmarks, tuning, summary, isolation):
        pluginmanager.register(part, part.__name__)
