import sys

import numpy as np
import pytest

from gpuops_examples import foo

DTYPES = ["float16", "bfloat16", "float32", "float64"]


def test_values_and_gradients(device, check_op):
    # Several tiles. The default of a million elements, in four dtypes, takes minutes on the emulator.
    check_op(foo, dims={"...": (0, 20_000)} if device.info.emulated else None)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_worked_example(device, dtype):
    a, b = np.array([1, 2], dtype), np.array([3, 4], dtype)
    np.testing.assert_array_equal(foo(device.array(a), device.array(b)).numpy(), np.array(14, dtype), strict=True)
    assert foo(a, b) == 14


def test_lists_are_read_as_floats():
    assert foo([1, 2], [3, 4]) == 14


def test_the_sum_of_nothing_is_zero(device):
    assert foo(device.zeros((3, 0)), device.zeros((3, 0))).numpy() == 0


@pytest.mark.parametrize("size", [4095, 4096, 4097, 5 * 4096 + 3])
def test_every_term_counts_when_blocks_take_several_tiles(device, monkeypatch, size):
    monkeypatch.setattr(sys.modules["gpuops_examples.foo"], "MAX_BLOCKS", 2)
    a, b = np.random.default_rng(size).integers(1, 9, (2, size)).astype(np.float32)
    with device.checking():
        assert foo(device.array(a), device.array(b)).numpy() == np.sum(a * (b + 1), dtype=np.float64)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_bits_do_not_depend_on_the_run_or_the_alignment(device, dtype):
    a, b = np.random.default_rng(0).standard_normal((2, 30_001)).astype(dtype)
    results = set()
    for offset in (0, 0, 1, 3):
        with device.checking(offset=offset):
            results.add(foo(device.array(a), device.array(b)).numpy().tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (np.zeros(2), np.zeros(3), ValueError, r"b.*\(3,\)"),
        (np.zeros((2, 3)), np.zeros(6), ValueError, r"b.*\(6,\)"),
        (np.zeros(2, np.float32), np.zeros(2, np.float64), TypeError, "b.*float64"),
        (np.zeros(2, np.int64), np.zeros(2, np.int64), TypeError, "a.*int64"),
    ],
)
def test_mismatched_arguments_are_refused(a, b, error, message):
    with pytest.raises(error, match=message):
        foo(a, b)


@pytest.mark.gpuops_requires(gpu=True, memory=40 * 2**30)
def test_more_than_two_to_the_31_elements():
    import cupy

    a, b = cupy.zeros(2**31 + 4101, "float16"), cupy.ones(2**31 + 4101, "float16")
    a[[0, 2**31 - 1, 2**31, a.size - 1]] = cupy.array([1, 2, 4, 8], "float16")
    b[-1] = 3
    assert float(foo(a, b)) == (1 + 2 + 4) * 2 + 8 * 4


@pytest.mark.gpuops_requires(gpu=True, memory=40 * 2**30)
def test_gradients_of_more_than_two_to_the_31_elements():
    torch = pytest.importorskip("torch")
    from gpuops_examples import custom_relu

    a = torch.zeros(2**31 + 4101, dtype=torch.float16, device="cuda")
    a[-1] = 2
    a.requires_grad_()
    foo(custom_relu(a), a).backward()
    assert (a.grad[-1].item(), a.grad.count_nonzero().item()) == (5, 1)
