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


@pytest.mark.parametrize(("wide", "total"), [("false", 2 * 18 + 4), ("true", 2 * 28 + 4)])
def test_a_run_that_is_checked_for_races(suite, wide, total):
    name, y = f"watched_run<{wide}>", np.zeros(64, "float32")
    assert suite.run(name, 1, 64, 0, 1, y)[0] == total
    suite.fails("race", name, 1, 64, 0, 0, y)  # the next turn overwrites what other lanes read
    suite.fails("race", name, 1, 64, 24, 1, y)  # only the last loads reach the other warp's elements


@pytest.mark.parametrize(
    ("place", "kind"),
    [
        (31 * 65, None),
        (31 * 64 + 30, "race"),
        (30 * 64 + 31, "race"),
        (31 * 64 + 32, "out-of-bounds"),
        (32 * 64 + 31, "out-of-bounds"),
    ],
)
def test_the_last_of_many_quick_stores(suite, place, kind):
    places = np.int32([*range(0, 31 * 65, 65), place])
    if kind:
        suite.fails(kind, "store_each", 1, 32, places, X, Y)
    else:
        assert suite.run("store_each", 1, 32, places, X, Y).tolist() == X.tolist()
