"""Places where a comparison is easily skipped or too wide: masks, overflow, ties of rounding, degenerate sizes."""

from contextlib import nullcontext

import numpy as np
import pytest
from scipy import special

from pytest_gpuops import CheckFailure, run_notes, tensor
from pytest_gpuops.verify.api import CheckOp
from pytest_gpuops.verify.search import Session

ANYTHING = {"x": tensor("2 n")}
BOUNDED = {"x": tensor("2 n", low=-9, high=9)}


@pytest.fixture
def check(device, on_host):
    """Returns the notes of a check that passes."""

    def run(forward, backward=None, *, inputs, reference=None, n=frozenset({1, 9}), **options):
        run_notes.drain()
        CheckOp(device, lambda: Session(random_examples=0, shrink=False))(
            on_host(forward),
            reference or forward,
            backward=backward and on_host(backward),
            inputs=inputs,
            dims={"n": set(n)},
            **options,
        )
        return "\n".join(note for note in run_notes.drain()["notes"] if "launch" not in note)

    return run


def softmax(x):
    return special.softmax(x, axis=-1)


def through_softmax(y, g):
    return y * (g - (y * g).sum(-1, keepdims=True))


@pytest.mark.parametrize(
    "spoil",
    [lambda x, g: 0 * x, lambda x, g: 0 * x.sum(-1, keepdims=True) * np.isfinite(x), lambda x, g: g * np.isinf(x)],
    ids=["nan-at-the-mask", "nan-in-its-row", "leak"],
)
def test_a_wrong_gradient_beside_a_mask_fails(check, spoil):
    with pytest.raises(CheckFailure, match=r"\[gradient\]"):
        check(softmax, lambda x, g: through_softmax(softmax(x), g) + spoil(x, g), inputs=ANYTHING)


def test_a_wholly_masked_row_that_gives_zeros_needs_a_finite_gradient(check):
    def safe(x):
        return np.where((x == -np.inf).all(-1, keepdims=True), 0, softmax(x))

    assert not check(safe, lambda x, g: through_softmax(safe(x), g), inputs=ANYTHING)
    with pytest.raises(CheckFailure, match="x is infinite there"):
        check(safe, lambda x, g: through_softmax(softmax(x), g), inputs=ANYTHING)


def test_the_weight_of_a_masked_score_may_get_nan(check):
    def backward(x, scale, g):
        scores = through_softmax(softmax(x * scale), g)
        return scores * scale, (scores * x).sum()

    check(lambda x, scale: softmax(x * scale), backward, inputs={**ANYTHING, "scale": tensor("", low=0.5, high=2)})


def test_nan_from_a_squared_infinity_is_noted(check):
    notes = check(lambda x: np.exp(-x * x), lambda x, g: -2 * x * np.exp(-x * x) * g, inputs=ANYTHING)
    assert "not finite beside infinite inputs" in notes


def test_outputs_that_are_always_infinite_do_not_excuse_nan(check):
    def causal(x):
        return np.where(np.tri(*x.shape, dtype=bool), x, -np.inf)

    with pytest.raises(CheckFailure, match="not finite"):
        check(causal, lambda x, g: g + 0 * causal(x), inputs=BOUNDED)


@pytest.mark.parametrize("depth", [-1e9, -1e30])
def test_a_finite_mask_does_not_widen_the_bound(check, depth):
    inputs = {**BOUNDED, "mask": lambda n: np.float32(depth) * (np.arange(n) > 4)}

    def backward(factor):
        return lambda x, mask, g: (factor * through_softmax(softmax(x + mask), g), None)

    assert "judged" not in check(lambda x, mask: softmax(x + mask), backward(1), inputs=inputs)
    with pytest.raises(CheckFailure, match=r"\[gradient\]"):
        check(lambda x, mask: softmax(x + mask), backward(1.01), inputs=inputs)


def test_gradients_are_checked_where_a_float16_output_overflows(check):
    def energy(x):
        return np.square(x, dtype=np.promote_types(x.dtype, np.float32)).sum().astype(x.dtype)

    inputs = {"x": tensor("n", "float16", low=100, high=200)}
    assert not check(energy, lambda x, g: 2 * x * g, inputs=inputs)
    with pytest.raises(CheckFailure, match=r"\[gradient\]"):
        check(energy, lambda x, g: 2 * x * g * (np.arange(x.size) < 8), inputs=inputs)
    assert "float16 output overflows" in check(energy, lambda x, g: 2 * x * g * np.isfinite(energy(x)), inputs=inputs)


def test_ties_are_checked_beside_an_input_with_no_gradient(check):
    def backward(x, bias, g):
        return (x == x.max(-1, keepdims=True)) * g[:, None], None

    inputs = {**BOUNDED, "bias": np.float32([[0.3], [0.7]])}
    with pytest.raises(CheckFailure, match="where values are tied"):
        check(lambda x, bias: (x + bias).max(-1), backward, inputs=inputs)


def test_a_gradient_that_few_examples_could_judge_is_noted(check):
    inputs = {**BOUNDED, "huge": lambda n: np.float32([1e20 * (n > 1)])}
    notes = check(lambda x, huge: x + 0 * huge, lambda x, huge, g: (g, None), inputs=inputs, n=[1, *range(2, 400, 40)])
    assert "the gradient of x could be judged closely in only" in notes


def test_an_error_in_an_activation_s_flat_half_is_judged_by_the_slope_of_the_other(check):
    """As when an inexact tanh is a rounding short of -1."""
    check(lambda x: np.maximum(x, x / 1e4), lambda x, g: g * np.where(x > 0, 1, np.float32(1.02e-4)), inputs=BOUNDED)


def test_the_gradient_of_resampling_may_err_by_a_rounding_of_a_position(check):
    def weights(n, dtype):
        positions = (np.arange(7, dtype=dtype) + 1) * dtype.type((n - 1) / 7.001)
        return np.maximum(1 - np.abs(positions[:, None] - np.arange(n, dtype=dtype)), 0)

    inputs = {"x": tensor("n", low=-1, high=1)}
    check(
        lambda x: weights(x.size, x.dtype) @ x, lambda x, g: g @ weights(x.size, x.dtype), inputs=inputs, n=[15, 29, 57]
    )


def test_rounding_by_adding_a_half_fails_unless_the_reference_does_it_too(check):
    def half_up(x):
        return np.floor(x + 0.5)

    check(half_up, inputs=BOUNDED)
    with pytest.raises(CheckFailure, match="the integer nearest to x"):
        check(half_up, reference=lambda x: half_up(x.astype(np.float64)), inputs=BOUNDED)


def test_normalising_one_element_may_leave_a_rounding_of_its_scaled_mean(check):
    def scale(x):
        return 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def reference(x):
        x = np.asarray(x)  # As opaque as compiled code.
        return (x - x.mean(-1, keepdims=True)) * scale(x)

    def fused(x):
        return (x.astype(np.float64) * scale(x) - x.mean(-1, keepdims=True) * scale(x)).astype(x.dtype)

    check(fused, reference=reference, inputs=BOUNDED)
    with pytest.raises(CheckFailure, match=r"\[value\]"):
        check(lambda x: fused(x) + np.float32(0.01) * (x.shape[1] == 1), reference=reference, inputs=BOUNDED)


@pytest.mark.parametrize("short_by", [0, 1])
def test_a_long_rows_statistics_count_in_its_gradient(check, short_by):
    def scale(x):
        return 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1)

    def backward(x, g):
        return scale(x) * g - x * scale(x) ** 3 * (g * x).sum(-1, keepdims=True) / (x.shape[-1] - short_by)

    # Values of both signs, since one-signed ones make the term large under any cotangent.
    inputs = {"x": lambda n, rng: rng.uniform(-9, 9, (2, n)).astype(np.float32)}
    with pytest.raises(CheckFailure, match=r"\[gradient\]") if short_by else nullcontext():
        check(lambda x: x * scale(x), backward, inputs=inputs, n={1025})


@pytest.mark.parametrize("select", [np.max, np.argmax])
def test_a_long_selection_gets_no_room_for_a_sum(check_op, select):
    """The largest value is 0.1% above the next, which is less than a sum of as many terms may err by."""
    x = np.linspace(0, 1, 200_000, dtype="float32")
    x[7] = 1.001
    options = {"inputs": {"x": tensor("n", low=-9, high=9)}, "dims": {"n": (1, 9)}, "examples": [{"x": x}]}
    check_op(lambda x: select(x.numpy()), select, **options)
    with pytest.raises(CheckFailure, match="wrong"):
        check_op(lambda x: select(x.numpy() * (x.numpy() <= (1 if x.size > 9 else 9))), select, **options)


def test_a_long_sum_that_underflows_on_wild_inputs_is_not_taken_for_a_selection(check):
    """The Jensen-Shannon divergence of equal rows is zero, and a formula that cancels leaves a rounding."""

    def reference(a, b):
        p, q = special.softmax(a, -1), special.softmax(b, -1)
        return (p * np.log(2 * p / (p + q)) + q * np.log(2 * q / (p + q))).sum()

    def by_entropies(a, b):
        p, q = special.softmax(a, -1), special.softmax(b, -1)
        return (p * special.log_softmax(a, -1) + q * special.log_softmax(b, -1) - (p + q) * np.log((p + q) / 2)).sum()

    inputs = dict.fromkeys("ab", tensor("2 n", low=-3, high=3))
    check(by_entropies, reference=reference, inputs=inputs, n={129, 200, 333})
    with pytest.raises(CheckFailure, match=r"\[value\]"):
        check(lambda a, b: by_entropies(a, b) * np.float32(1.01), reference=reference, inputs=inputs, n={129, 200, 333})
