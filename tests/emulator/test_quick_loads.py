"""The quick copy of a run of loads must miss no fault that checking each load would find."""

import numpy as np
import pytest

X = np.arange(32, dtype="float32")
Y = np.zeros(32, "float32")


def test_a_run_may_touch_either_end_of_its_array(suite):
    total = X[:8].sum() + X[24:].sum()
    for first, second in ((0, 24), (24, 0)):
        assert suite.run("sum_of_eight", 1, 1, X, first, second, Y)[0] == total
        assert suite.run("sum_of_shared", 1, 32, 32, first, second, Y)[0] == total


@pytest.mark.parametrize(("start", "outside"), [(25, 32), (-1, -1), (32, 32)])
def test_one_load_of_a_run_is_outside(suite, start, outside):
    assert f"reads x[{outside}]" in suite.fails("out-of-bounds", "sum_of_eight", 1, 1, X, 0, start, Y)
    assert "tile" in suite.fails("out-of-bounds", "sum_of_shared", 1, 32, 32, 0, start, Y)


def test_an_array_is_shorter_than_the_run(suite):
    assert "reads x[5]" in suite.fails("out-of-bounds", "sum_of_eight", 1, 1, X[:5], 0, 0, Y)


def test_one_load_of_a_run_is_garbage(suite):
    assert suite.run("sum_of_shared", 1, 32, 31, 0, 23, Y)[0] == X[:8].sum() + X[23:31].sum()
    assert suite.spoils("sum_of_shared", 1, 32, 31, 0, 24, Y)[0] == list(range(32))


def test_addresses_from_the_same_pointers_may_be_in_different_arrays(suite):
    a, b = X[:6], 100 + X[:6]
    odd = np.arange(6) % 2 == 1
    assert suite.run("either_array", 1, 1, a, b, 6, Y)[0] == (np.where(odd, a, b) - 2 * np.where(odd, b, a)).sum()
