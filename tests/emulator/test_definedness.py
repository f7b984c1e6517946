import numpy as np
import pytest

ONES = np.ones(64, "float32")


@pytest.fixture
def partly(suite, emulator):
    """An array of 32 floats, of which only the first are written: 0, 1, 2..."""

    def make(count):
        array = emulator.empty(32, "float32")
        suite.kernels["fill"].launch(1, 32, count, array)
        return array

    return make


@pytest.fixture
def partly_as(suite, emulator):
    """An array of 8 bytes, of which only the first are written."""

    def make(count, dtype):
        array = emulator.empty(8, "uint8")
        suite.kernels["fill_bytes"].launch(1, 8, count, array)
        return array.view(dtype)

    return make


def test_unwritten_elements_are_known(partly):
    assert partly(32).unwritten() is None
    assert np.flatnonzero(partly(30).unwritten()).tolist() == [30, 31]
    assert partly(30).unwritten_origin(30) is None


def test_garbage_reaches_only_its_own_outputs(either_suite, emulator, partly):
    spoilt, origin = either_suite.spoils("scale", 1, 32, partly(30), 2.0, emulator.empty(32))
    assert spoilt == [30, 31]
    assert "thread 30 of block 0 reads x[30] (global memory), which nothing had written" in origin


def test_garbage_times_zero_is_garbage(suite, emulator, partly):
    assert suite.spoils("scale", 1, 32, partly(31), 0.0, emulator.empty(32))[0] == [31]


def test_origin_survives_later_launches(suite, emulator):
    first = emulator.empty(32)
    _, origin = suite.spoils("accumulate", 1, 32, first)
    second = emulator.empty(32)
    suite.kernels["scale"].launch(1, 32, first, 2.0, second)
    assert second.unwritten_origin(0) == origin


def test_overwriting_garbage_cleans_it(suite, emulator):
    y = emulator.empty(32)
    suite.spoils("accumulate", 1, 32, y)
    assert suite.run("fill", 1, 32, 32, y)[31] == 31


def test_atomic_on_an_output_that_was_not_zeroed(either_suite, emulator):
    assert either_suite.spoils("accumulate_atomically", 2, 32, emulator.empty(1))[0] == [0]


def test_shared_memory_starts_undefined(either_suite):
    assert either_suite.run("sum_shared", 2, 32, 20, 20, ONES)[1] == 20
    spoilt, origin = either_suite.spoils("sum_shared", 2, 32, 20, 21, ONES)
    assert spoilt == [0, 1]
    assert "of tile (shared memory, element 20" in origin


def test_garbage_in_a_loop_over_global_memory(suite, partly):
    assert suite.run("sum_global", 1, 1, partly(9), 9, ONES)[0] == 36
    assert "x[9]" in suite.spoils("sum_global", 1, 1, partly(9), 16, ONES)[1]


def test_shared_memory_does_not_carry_over_to_the_next_block(suite):
    assert suite.spoils("only_first_block_fills", 2, 32, ONES)[0] == [2]


def test_branch_on_garbage(either_suite, partly):
    report = either_suite.fails("uninitialised", "branch_on", 1, 32, partly(31), ONES)
    assert "thread 31 of block 0 branches on an uninitialised value" in report


def test_address_from_garbage(suite, emulator):
    report = suite.fails("uninitialised", "gather", 1, 32, emulator.empty(32, "int32"), ONES)
    assert "computes an address from" in report
    assert "indices[0]" in report


def test_local_memory_starts_undefined(either_suite):
    assert either_suite.run("local_array", 1, 1, 5, 4, ONES)[0] == 4
    assert "local array" in either_suite.spoils("local_array", 1, 1, 5, 5, ONES)[1]


def test_variable_that_was_never_assigned(debug_suite):
    assert debug_suite.run("unset_variable", 1, 1, 3 * ONES, 1, ONES)[0] == 3
    assert "never assigned" in debug_suite.spoils("unset_variable", 1, 1, ONES, 0, ONES)[1]


def test_garbage_travels_through_shuffles(either_suite, partly):
    assert either_suite.run("reduce_warp", 1, 32, partly(32), ONES)[0] == 496
    assert "x[31]" in either_suite.spoils("reduce_warp", 1, 32, partly(31), ONES)[1]


@pytest.mark.parametrize("threads", [20, 32], ids=["partial warp", "exited lanes"])
def test_absent_lanes_give_garbage_that_may_be_ignored(either_suite, threads):
    assert either_suite.run("reduce_present_lanes", 1, threads, ONES, 20, ONES)[0] == 20
    assert "which has exited" in either_suite.spoils("reduce_after_returning", 1, threads, ONES, 20, ONES)[1]


def test_vector_load_of_a_partly_written_row(either_suite, emulator, partly):
    assert either_suite.run("masked_vector", 1, 8, partly(6), 6, emulator.empty(8)).tolist() == [6, 9] + [0] * 6
    assert either_suite.spoils("masked_vector", 1, 8, partly(6), 7, emulator.empty(8))[0] == [1]


def test_padding_may_be_computed_with_and_stored(suite, emulator):
    x = np.arange(25, dtype="float32").reshape(5, 5)
    assert (suite.run("transpose_edge", 1, (8, 8), x, 5, emulator.empty((5, 5))) == 2 * x.T).all()


def test_false_condition_hides_garbage(suite, partly):
    assert suite.run("condition_after_bounds", 1, 32, partly(20), 20, ONES)[0] == 21
    suite.fails("uninitialised", "condition_after_bounds", 1, 32, partly(20), 21, ONES)


@pytest.mark.parametrize(("kernel", "dtype"), [("square_pairs", "float16"), ("widen_pairs", "float32")])
def test_halves_of_a_word_are_tracked_apart(suite, emulator, partly_as, kernel, dtype):
    assert suite.spoils(kernel, 1, 2, partly_as(6, "float16"), emulator.empty(4, dtype))[0] == [3]


def test_bytes_of_a_word_are_tracked_apart(suite, emulator, partly_as):
    assert suite.spoils("unpack_bytes", 1, 1, partly_as(2, "uint32"), emulator.empty(8, "int32"))[0] == [2, 3, 6]


def test_branch_that_only_chooses_a_value_passes_the_garbage_on(suite, partly):
    assert suite.run("branches_that_choose", 1, 32, partly(8), 8, ONES)[0] == 7
    assert suite.spoils("branches_that_choose", 1, 32, partly(7), 8, ONES)[0] == [0]
