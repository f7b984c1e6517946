import numpy as np
import pytest

X = np.arange(8, dtype="float32")
Y = np.zeros(32, "float32")


def test_first_and_last_elements_are_in_bounds(either_suite):
    assert [either_suite.run("read_at", 1, 1, X, at, Y)[0] for at in (0, 7)] == [0, 7]


@pytest.mark.parametrize("at", [-1, 8, 2**32 - 1, -(2**31)])
def test_read_outside_an_array_names_the_argument_and_index(either_suite, at):
    report = either_suite.fails("out-of-bounds", "read_at", 1, 1, X, at, Y)
    assert f"reads x[{at}] (global memory), but x has 8 elements" in report


@pytest.mark.parametrize("at", [2**38, 2**45, 2**60, -(2**50)])
def test_wild_index_does_not_crash(suite, at):
    suite.fails("out-of-bounds", "write_at", 1, 1, at + 1000, Y)


def test_write_past_the_end(suite):
    assert "writes y[32]" in suite.fails("out-of-bounds", "write_at", 1, 1, 32, Y)


def test_empty_array_has_no_element(suite):
    assert "x has 0 elements" in suite.fails("out-of-bounds", "read_at", 1, 1, X[:0], 0, Y)


def test_index_counts_from_the_start_of_a_view(suite, emulator):
    report = suite.fails("out-of-bounds", "read_at", 1, 1, emulator.array(X)[2:], 6, Y)
    assert "reads x[6] (global memory), but the allocation holds x[-2..5]" in report


def test_atomic_in_a_header_is_reported_at_the_users_line(either_suite):
    assert "y[4]" in either_suite.fails("out-of-bounds", "atomic_at", 1, 1, 4, np.zeros(4, "int32"))


def test_fault_in_an_inlined_helper_names_it_and_its_caller(suite):
    lines = suite.path.read_text().splitlines()
    helper, caller = lines.index("    return __ldg(x + at);") + 1, lines.index("    y[0] = element(x, at);") + 1
    report = suite.fails("out-of-bounds", "through_a_helper", 1, 1, X, 8, Y)
    assert f"memory.cu:{helper} (called from memory.cu:{caller})" in report


def test_report_has_the_coordinates(suite):
    assert "thread (3, 1, 2) of block (1, 2)" in suite.fails("out-of-bounds", "by_coordinates", (2, 3), (4, 2, 3), Y)


def test_vector_that_is_partly_outside(suite):
    assert "x[4..7]" in suite.fails("out-of-bounds", "read_four_at", 1, 1, X[:7], 4, Y)


def test_misaligned_vector(suite):
    assert suite.run("read_four_at", 1, 1, X, 4, Y)[0] == 22
    assert "4 past a multiple of 16" in suite.fails("misaligned", "read_four_at", 1, 1, X, 1, Y)


def test_global_loads_in_a_loop_are_checked(suite):
    assert suite.run("sum_strided", 1, 1, X, 8, 4, Y)[0] == 28
    suite.fails("out-of-bounds", "sum_strided", 1, 1, X[:7], 8, 4, Y)
    suite.fails("out-of-bounds", "sum_strided", 1, 1, X, 8, -4, Y)
    suite.fails("misaligned", "sum_strided", 1, 1, X, 8, 2, Y)


def test_shared_loads_in_a_loop_are_checked(suite):
    assert suite.run("sum_shared", 1, 32, 32, 4, Y)[0] == 32
    suite.fails("out-of-bounds", "sum_shared", 1, 32, 33, 4, Y)
    suite.fails("out-of-bounds", "sum_shared", 1, 32, 8, -4, Y)
    suite.fails("misaligned", "sum_shared", 1, 32, 8, 2, Y)


@pytest.mark.parametrize("at", [-1, 32])
def test_shared_arrays_are_kept_apart(either_suite, at):
    assert either_suite.run("two_shared_arrays", 1, 32, 31, Y)[0] == 3
    report = either_suite.fails("out-of-bounds", "two_shared_arrays", 1, 32, at, Y)
    assert f"of first (shared memory, element {at} " in report


def test_dynamic_shared_memory_has_the_size_of_the_launch(suite):
    assert suite.run("dynamic_shared", 1, 32, Y, shared=128)[0] == 31
    assert "buffer has 124 bytes" in suite.fails("out-of-bounds", "dynamic_shared", 1, 32, Y, shared=124)
    assert "buffer has 0 bytes" in suite.fails("out-of-bounds", "dynamic_shared", 1, 32, Y)


@pytest.mark.parametrize("at", [-1, 8])
def test_local_arrays_are_kept_apart(either_suite, at):
    assert either_suite.run("two_local_arrays", 1, 1, 8, 7, Y)[:2].tolist() == [7, 70]
    assert "local array has 32 bytes" in either_suite.fails("out-of-bounds", "two_local_arrays", 1, 1, 8, at, Y)


def test_constant_memory_has_bounds(suite):
    assert suite.run("constant_at", 1, 1, 3, Y)[0] == 4
    assert "of weights (constant memory" in suite.fails("out-of-bounds", "constant_at", 1, 1, 4, Y)


def test_constant_memory_is_read_only(suite):
    assert "read-only" in suite.fails("input-modified", "write_constant", 1, 1, 1, Y)


def test_pointer_from_a_table_is_checked_while_its_array_lives(suite, emulator):
    x = emulator.array(X)
    table = np.array([x.address], "uint64")
    assert suite.run("through_a_table", 1, 1, table, 7, Y)[0] == 7
    assert "not an argument" in suite.fails("out-of-bounds", "through_a_table", 1, 1, table, 8, Y)
    del x
    assert "in no live array" in suite.fails("out-of-bounds", "through_a_table", 1, 1, table, 0, Y)


def test_null_pointer(suite):
    assert "null pointer" in suite.fails("out-of-bounds", "through_a_table", 1, 1, np.zeros(1, "uint64"), 3, Y)
