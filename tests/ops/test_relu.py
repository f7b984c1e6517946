import numpy as np
import pytest

from gpuops_examples import custom_relu

DTYPES = ["float16", "bfloat16", "float32", "float64"]


def test_values_and_gradients(device, check_op):
    # Several tiles. The default of a million elements, in four dtypes, takes minutes on the emulator.
    check_op(custom_relu, dims={"...": (0, 20_000)} if device.info.emulated else None)


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_values(device, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 0, -1, 2], dtype)
    y = custom_relu(device.array(x)).numpy()
    assert y.dtype == x.dtype
    np.testing.assert_array_equal(y.astype(float), [np.nan, np.inf, 0, 0, 0, 2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1023,), (1024,), (3, 5, 7, 2, 11)])
def test_any_shape_at_any_alignment(device, dtype, shape, offset):
    x = np.asarray(np.random.default_rng(0).standard_normal(shape)).astype(dtype)
    with device.checking(offset=offset):
        y = custom_relu(device.array(x)).numpy()
    np.testing.assert_array_equal(y, np.where(x > 0, x, np.zeros_like(x)), strict=True)


def test_the_gradient_is_zero_at_zero_and_at_nan(device):
    torch = pytest.importorskip("torch")
    place = "cpu" if device.info.emulated else "cuda"
    x = torch.tensor([0.0, -0.0, torch.nan, -1, 1e-30, 1], device=place, requires_grad=True)
    custom_relu(x).backward(torch.tensor([3, 3, 3, torch.inf, 3, 3], device=place))
    assert x.grad.tolist() == [0, 0, 0, 0, 3, 3]


def test_numpy_arrays_are_answered_in_kind():
    y = custom_relu(np.float32([[-1, 2], [3, -4]]).T)
    np.testing.assert_array_equal(y, np.float32([[0, 3], [2, 0]]), strict=True)


def test_integers_are_refused():
    with pytest.raises(TypeError, match=r"x.*int32"):
        custom_relu(np.int32([1]))


@pytest.mark.gpuops_requires(gpu=True, memory=40 * 2**30)
def test_more_than_two_to_the_31_elements():
    import cupy

    x = cupy.full(2**31 + 1029, -1, "float16")
    positive = [0, 2**31 - 1, 2**31, x.size - 1]
    x[positive] = 2
    y = custom_relu(x)
    assert isinstance(y, cupy.ndarray)
    assert y[positive].tolist() == [2] * 4
    assert int(cupy.count_nonzero(y)) == 4
