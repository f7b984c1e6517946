"""Adds to a test's failure what only the plugin knows."""

import pytest

from ..errors import CheckFailure


def annotate(item: pytest.Item, error: BaseException) -> None:
    if isinstance(error, CheckFailure):
        _record_for_junit(item, error)
    elif isinstance(error, AttributeError):
        # A suite's own `device` silently replaces ours.
        given = getattr(item, "funcargs", None) or {}
        if "device" in given and error.obj is given["device"] is not given.get("gpuops_device", error.obj):
            error.add_note("This `device` is the suite's own fixture. That of pytest-gpuops is also `gpuops_device`.")


def _record_for_junit(item: pytest.Item, failure: CheckFailure) -> None:
    item.user_properties.append(("gpuops_kind", failure.kind))
    if failure.sizes:
        sizes = ", ".join(f"{name}={size}" for name, size in failure.sizes.items())
        item.user_properties.append(("gpuops_sizes", sizes))
