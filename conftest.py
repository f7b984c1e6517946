"""Fixtures for this repository's own tests. The plugin itself loads by its entry point."""

import sys

import pytest


@pytest.fixture(scope="session")
def emulator():
    """The emulator, even under --gpu."""
    from pytest_gpuops.devices import get_device

    return get_device("emulator")


@pytest.fixture
def pytester(pytester, monkeypatch):
    # Inner runs must not take themselves for xdist's workers, in which pytest-benchmark is off.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    # Cached bytecode hides a change to a test file that keeps its size and comes within the same second.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return pytester
