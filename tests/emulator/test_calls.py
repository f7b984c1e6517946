"""A debug build calls what an optimised one inlines. The verdicts must be the same."""

import numpy as np
import pytest

Y = np.zeros(64, "int32")


def test_narrow_and_struct_values_pass_through_calls(debug_suite):
    assert debug_suite.run("pass_values", 1, 4, Y)[:4].tolist() == [7, 3, 5, -3]


def test_each_call_has_a_barrier_of_its_own(debug_suite):
    assert "a different one" in debug_suite.fails("barrier", "barrier_in_two_calls", 1, 64, Y)


def test_branch_on_garbage_may_choose_between_calls(debug_suite, emulator):
    x = emulator.empty(4, "float32")
    assert not debug_suite.run("discard_a_choice", 1, 4, x, 0, np.zeros(4, "float32")).any()
    assert debug_suite.spoils("discard_a_choice", 1, 4, x, 2, np.zeros(4, "float32"))[0] == [0, 1]


def test_constructor_defines_bit_fields(debug_suite):
    assert debug_suite.run("read_bit_fields", 1, 1, 0, Y)[0] == 5
    assert debug_suite.spoils("read_bit_fields", 1, 1, 1, Y)[0] == [0]


@pytest.mark.parametrize(
    ("kernel", "rule"),
    [("cached_read_of_shared_memory", "__ldg() needs global"), ("atomic_on_local_memory", "an atomic needs global")],
)
def test_pointer_into_the_wrong_space(debug_suite, kernel, rule):
    assert rule in debug_suite.fails("out-of-bounds", kernel, 1, 1, Y)


def test_block_is_a_cluster_of_its_own(debug_suite):
    """`cuda::barrier` asks this in a debug build."""
    assert debug_suite.run("ask_for_the_space", 1, 1, Y)[:2].tolist() == [1, 0]
