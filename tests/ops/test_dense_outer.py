from functools import partial

import numpy as np
import pytest

from gpuops_examples import dense_outer
from gpuops_examples.dense_outer import reference as numpy_reference
from pytest_gpuops import tensor

GPU = pytest.mark.gpuops_requires(gpu=True)
VARIANTS = pytest.mark.parametrize("variant", ["naive", pytest.param("cublas", marks=GPU), "tuned"])
# Several tiles and steps of the products, past the size that takes one launch. The emulator is slow at tensor cores,
# so the budget thins the examples.
TILED = {"dims": {"batch": (2, 66), "inputs": (60, 130), "width": (62, 260), "n": (16, 70)}, "max_elements": 2**16}
SMALL = {"dims": {"batch": (0, 2), "inputs": (0, 3), "width": (0, 4), "n": (0, 4)}, "max_elements": 40}
INPUTS = {
    "x": tensor("batch inputs", low=-2, high=2),
    "w1": tensor("inputs width", low=-1, high=1),
    "bias": tensor("width", low=-1, high=1),
    "w2": tensor("width n", low=-1, high=1),
}


def reference(x, w1, bias, w2):
    x2 = ((x @ w1 + bias).relu() @ w2) ** 2
    return x2[:, :, None] * x2[:, None, :]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def random_inputs(batch, inputs, width, n):
    rng = np.random.default_rng(0)
    shapes = (batch, inputs), (inputs, width), (width,), (width, n)
    return [rng.standard_normal(shape, np.float32) / np.float32(max(1, shape[0]) ** 0.5) for shape in shapes]


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("variant", ["auto", pytest.param("cublas", marks=GPU)])
def test_against_pytorch(check_op, variant):
    check_op(partial(dense_outer, variant=variant), reference, inputs=INPUTS, framework="torch", **TILED)


@pytest.mark.parametrize("variant", ["naive", "tuned"])
def test_tiled_sizes(check_op, variant):
    ragged = dict(zip(INPUTS, (array.clip(-1, 1) for array in random_inputs(65, 130, 68, 17)), strict=True))
    check_op(partial(dense_outer, variant=variant), inputs=INPUTS, examples=[ragged], **TILED)


def test_small_sizes(check_op):
    check_op(partial(dense_outer, variant="naive"), inputs=INPUTS, **SMALL)


def test_rows_longer_than_a_warp_holds(check_op):
    dims = {"batch": 1, "inputs": 2, "width": 3, "n": (516, 517)}
    check_op(dense_outer, inputs=INPUTS, dims=dims, max_elements=2**11)


@VARIANTS
@pytest.mark.parametrize("sizes", [(0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0), (3, 9, 7, 11)], ids=str)
def test_empty_and_single_launch_sizes(device, variant, sizes):
    inputs = random_inputs(*sizes)
    with device.checking():
        out = dense_outer(*map(device.array, inputs), variant=variant).numpy()
    np.testing.assert_allclose(out, numpy_reference(*inputs), rtol=1e-4, atol=1e-9)


@VARIANTS
@pytest.mark.parametrize(
    "sizes",
    [
        (32, 64, 128, 32),
        (130, 68, 136, 12),
        (1, 5, 7, 517),
        (2, 8, 8, 520),
        pytest.param((1024, 1024, 1024, 512), marks=GPU),
        pytest.param((9, 1001, 777, 1031), marks=GPU),
    ],
    ids=str,
)
def test_accuracy_is_that_of_float32(device, torch, variant, sizes):
    """TF32 alone would be off by 1e-3 here."""
    place = "cpu" if device.info.emulated else "cuda"
    x, w1, bias, w2 = random_inputs(*sizes)
    # A hidden unit within rounding of zero may rightly fall on either side of the kink, so keep them clear of it.
    before_relu = x.astype(np.float64) @ w1 + bias
    while (near := (np.abs(before_relu) < 1e-5 * before_relu.std()).any(axis=0)).any():
        bias[near] += 1e-4
        before_relu[:, near] = x.astype(np.float64) @ w1[:, near] + bias[near]
    ours = [torch.tensor(array, device=place, requires_grad=True) for array in (x, w1, bias, w2)]
    exact = [array.detach().double().requires_grad_() for array in ours]
    out = dense_outer(*ours, variant=variant)
    cotangent = torch.randn(out.shape, device=place, generator=torch.Generator(place).manual_seed(0))
    expected = reference(*exact)
    assert (out - expected).norm() < 1e-5 * expected.norm()
    gradients = torch.autograd.grad(out, ours, cotangent), torch.autograd.grad(expected, exact, cotangent.double())
    for got, wanted in zip(*gradients, strict=True):
        assert (got - wanted).norm() < 1e-5 * wanted.norm()


def test_infinities_survive_the_tensor_cores(device):
    x, w1, bias, w2 = (np.abs(array) for array in random_inputs(3, 200, 200, 4))
    x[0, 0], x[1, 0] = np.inf, np.nan
    out = dense_outer(*map(device.array, (x, w1, bias, w2)), variant="tuned").numpy()
    assert np.isposinf(out[0]).all()
    assert np.isnan(out[1]).all()
    assert np.isfinite(out[2]).all()


@pytest.mark.parametrize(
    ("variant", "message"),
    [("fastest", "no variant 'fastest'.*auto, naive, cublas, tuned"), ("cublas", "needs arrays on a GPU")],
)
def test_an_unusable_variant_is_refused(emulator, variant, message):
    with pytest.raises(ValueError, match=message):
        dense_outer(*map(emulator.array, random_inputs(1, 1, 1, 1)), variant=variant)


def test_mismatched_sizes_are_refused():
    x, w1, bias, w2 = random_inputs(2, 3, 4, 5)
    with pytest.raises(ValueError, match="bias"):
        dense_outer(x, w1, bias[1:], w2)
