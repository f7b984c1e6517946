import math

import numpy as np
import pytest

from pytest_gpuops.errors import Unsupported

Y = np.zeros(32, "int32")
VIEW = np.dtype([("data", "uint64"), ("count", "int16"), ("weights", "float32", 4)], align=True)


def test_struct_parameters(either_suite, emulator):
    x, y = emulator.array(np.arange(8, dtype="float32")), np.zeros(1, "float32")
    view = np.array((x.address, 8, [1, 2, 3, 4]), VIEW)[()]
    assert either_suite.run("struct_parameter", 1, 1, 2, view, 2, y)[0] == 42
    assert either_suite.run("grid_constant", 1, 1, view, 3, y)[0] == 4
    view["count"] = 9
    report = either_suite.fails("out-of-bounds", "struct_parameter", 1, 1, 2, view, 2, y)
    assert "bytes 32 to 35 of the pointer at byte 0 of view" in report


def test_variables_have_initial_values_and_last_between_launches(either_suite):
    assert [either_suite.run("variables", 1, 1, row, np.zeros(1))[0] for row in (0, 1)] == [20, 102.5]


def test_device_function_may_pause_and_take_structs_and_local_pointers(either_suite):
    assert (either_suite.run("device_function", 1, 32, np.zeros(32)) == (np.arange(32) ^ 1) + 3300).all()


def test_recursion(either_suite):
    assert either_suite.run("recursion", 1, 3, 18, Y)[:3].tolist() == [2584, 4181, 6765]


def test_endless_recursion_is_refused(suite):
    with pytest.raises(Unsupported, match=r"language\.cu:\d+: .* recurses past the emulator's stack"):
        suite.run("recursion", 1, 1, -1, Y)


def test_function_pointers(either_suite):
    assert either_suite.run("function_pointer", 1, 2, Y)[:2].tolist() == [10, 25]
    assert "pointer 0x0, which is no function" in either_suite.fails("out-of-bounds", "function_pointer", 1, 3, Y)


def test_virtual_functions(either_suite):
    assert either_suite.run("virtual_call", 1, 2, Y)[:2].tolist() == [3, 4]


def test_inline_assembly_with_labels_and_a_jump_table(suite):
    assert suite.run("jump_table", 1, 3, Y)[:3].tolist() == [7, 8, 9]


def test_math_library_with_its_tables_and_slow_paths(suite):
    x = np.array([0.5, 3.0, 2.0**20])
    expected = [value**0.3 + 2 * math.sin(value) + math.erf(value) + math.lgamma(value) for value in x]
    np.testing.assert_allclose(suite.run("math_library", 1, 3, x, x), expected, rtol=1e-6)


def test_integer_atomics(suite):
    assert suite.run("atomics", 1, 32, Y)[:12].tolist() == [-496, -5, -1, 2, 8, 31, 32, 0, 0, 2, 17, 23]


def test_printf(either_suite, capsys):
    assert either_suite.run("greet", 1, 2, Y)[0] == 7
    lines = [f"thread {thread}:  3.14 7  | -1099511627776 0xff z 100%" for thread in (-1, 0)]
    assert capsys.readouterr().out.splitlines() == lines


def test_failed_assert(either_suite):
    assert either_suite.run("insist", 1, 32, 32, Y).all()
    report = either_suite.fails("value", "insist", 1, 32, 20, Y)
    assert "thread 20 of block 0 fails the assertion `threadIdx.x < limit`" in report


def test_trap(either_suite):
    assert "executes a trap" in either_suite.fails("value", "give_up", 1, 1, Y)


@pytest.mark.parametrize(
    ("kernel", "what"), [("unknown_instruction", "the instruction `pmevent`"), ("allocates", "calls to `malloc`")]
)
def test_what_is_not_supported_is_refused_by_name_and_line(suite, kernel, what):
    with pytest.raises(Unsupported, match=rf"language\.cu:\d+: the emulator does not support {what}.*--gpu"):
        suite.run(kernel, 1, 1, Y)
