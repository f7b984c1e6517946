"""CUB's device algorithms and Thrust, whose host code asks the runtime about kernels and the device."""

import numpy as np
import pytest

from pytest_gpuops import CheckFailure, run_notes

VALUES = np.arange(20_011, dtype=np.int32) % 7


@pytest.fixture(scope="module")
def host(load_kernels):
    return load_kernels("libraries.cu").host


def test_cub_scans_across_blocks(host, device):
    x, y = device.array(VALUES), device.empty(VALUES.size, np.int32)
    with run_notes.collect() as entries:
        host["running_total"](x, y, x.size, None)
    assert np.array_equal(y.numpy(), VALUES.cumsum())
    assert entries["notes"] == []


def test_thrust_selects_in_place_with_no_race(host, device):
    values = np.arange(7001, dtype=np.int32) // 8
    x = device.array(values)
    kept = host["without_repeats"](x, x.size)
    assert np.array_equal(x.numpy()[:kept], np.unique(values))


def test_thrust_reduces_and_its_faults_show(host):
    assert host["total"](VALUES, VALUES.size, 0) == VALUES.sum()
    with pytest.raises(CheckFailure, match=r"The launch is at .*libraries.cu:19") as caught:
        host["total"](VALUES, VALUES.size, 1)
    assert caught.value.kind == "out-of-bounds"
