"""Every error term and gradient allowance has a correct op here that fails without it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from verdict_correct import CORRECT
from verdict_formulas import (
    compiled,
    flat,
    in_double,
    layernorm,
    mean,
    normalised,
    rounded,
    rows,
    sequential,
    strided,
    to_byte_range,
)
from verdict_simulation import Variant

from pytest_gpuops import get_device, tensor
from pytest_gpuops.verify.assembly import Functions
from pytest_gpuops.verify.derivatives import allowances
from pytest_gpuops.verify.derivatives.higher import Derivatives
from pytest_gpuops.verify.error_model import terms
from pytest_gpuops.verify.error_model.tolerance import Tolerance
from pytest_gpuops.verify.generate.examples import Domain, Recipe

TABLES = {terms: ("ADDED", "MEASURED"), allowances: ("ROUNDING", "MEASUREMENT")}
KNOWN = {variant.name: variant for variant in CORRECT}
SEEDS = range(3)


def simulated(variant, style, dtype="float32", **changes):
    """Return a function that runs `variant` in `style` on a few seeds. `changes` has sizes, or the variant's fields."""
    variant = KNOWN[variant] if isinstance(variant, str) else variant
    variant = replace(variant, dims={}, **{name: changes.pop(name) for name in vars(variant) if name in changes})
    twins = changes.pop("twins", False)

    def failures():
        domain = variant.domain(dtype)
        recipes = (Recipe(changes, dict.fromkeys(domain.tensors, style), seed, twins=twins) for seed in SEEDS)
        return [variant.judge(dtype).failure(domain.build(recipe)) for recipe in recipes]

    return failures


def op(forward, inputs, backward=None, reference=None, **options):
    """Its reference shows nothing of its operations, so the terms that look inside one cannot help."""
    return Variant("", forward, in_double(reference or forward), inputs, backward=backward, **options)


def in_torch(function, dtype, gradients):
    """A case whose op is its own reference, with its dtype declared as its precision."""

    def failures():
        bound = partial(function, pytest.importorskip("torch"))
        parts = Functions(bound, bound, None, "torch", False, (), Derivatives(gradients))
        judge = parts.judge(get_device("emulator"), ["x"], Tolerance(dtype), False)
        domain = Domain({"x": tensor("5", dtype, low=-1, high=1)}, None)
        return [judge.failure(domain.build(Recipe({}, {"x": style}, 0))) for style in ("ordinary", "small")]

    return failures


def nearest_of_permuted_points():
    a, b, c, d = -0.18889353, -0.768681, -0.6978882, -0.05359286
    variant = replace(KNOWN["nearest"], forward=lambda a, b: np.ones(1, int))
    example = variant.domain("float32").explicit({"a": [[a, a, b]], "b": [[c, d], [d, c], [c, c]]}, seed=0)
    return [variant.judge("float32").failure(example)]


def mean_under_a_dominant_logit():
    """The row's sum drops each small summand, so the largest probability comes out as exactly 1."""
    values = np.where(np.arange(1000) == 0, 9, 1).astype("float32")

    def softmax(x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / sequential(powers)[:, None]

    def backward(x, g):
        p = softmax(x)
        return (g[:, None] * p * (values - sequential(p * values)[:, None]),)

    variant = op(lambda x: sequential(softmax(x) * values), rows(20), backward, autodiff=backward)
    example = variant.domain("float32").explicit({"x": [np.where(values == 9, 17.3, 0)]}, seed=0)
    return [variant.judge("float32").failure(example)]


def cosine_loss(a, b):
    return 1 - strided(a * b) / np.sqrt(sequential(a * a) * sequential(b * b))


def inverse_length(x):
    return 1 / np.sqrt(sequential(x * x))[:, None]


def unit_length_grad(x, g):
    unit = rounded(x * inverse_length(x), "float16")
    return ((g - unit * sequential(g * unit)[:, None]) * inverse_length(x),)


def expanded_norm_grad(x, g):
    """As PyTorch's GroupNorm has it: a * g + b * x + c."""
    inverse = normalised(x)[1]
    b = (mean(g) * mean(x) - mean(g * x)) * inverse**3
    return (inverse * g + b * x - b * mean(x) - mean(g) * inverse,)


UNIT_LENGTH = op(
    lambda x: x * inverse_length(x),
    rows(1),
    unit_length_grad,
    lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
    precision="float16",
)
EXPANDED_NORM = Variant(
    "",
    lambda x: layernorm(x.astype(float), 1),
    compiled(lambda x: layernorm(x, 1)),
    rows(100),
    backward=expanded_norm_grad,
    autodiff=expanded_norm_grad,
)
L1_NORM = op(
    lambda x: strided(abs(x)),
    flat(300),
    lambda x, g: (g * np.where(x < 0, -1, 1),),
    autodiff=lambda x, g: (g * np.sign(x),),
)
CENTRED = op(
    lambda x, shift: x - mean(x),
    {**rows(1), "shift": ("rows 1", -1, 1)},
    lambda x, shift, g: (g - mean(g), sequential(g - mean(g))[:, None]),
)

CASES = {
    terms.output_rounding: simulated("tanh", "ordinary", "bfloat16", n=9),
    terms.intermediate_underflow: simulated("silu-flushing-denormals", "uniform", n=500),
    terms.fast_math: simulated("sine-by-hardware", "tiny", n=9),
    terms.float16_underflow: simulated(
        op(lambda x: rounded(x, "float16"), flat(1), None, np.positive, precision="float16"), "tiny", n=9
    ),
    terms.summation: simulated("scaled-softmax", "tiny", rows=1, cols=4000),
    terms.another_algorithm: simulated(
        op(cosine_loss, dict.fromkeys("ab", ("n", 1, 9))), "constant", n=4000, twins=True
    ),
    terms.computed_positions: simulated("rotary", "ordinary", length=2000, pairs=7),
    terms.reference_cancellation: simulated("expm1-with-a-cancelling-reference", "ordinary", n=9),
    terms.conditioning: simulated("sine-of-a-product", "uniform", n=9),
    terms.rounded_operations: simulated("gelu-through-python", "uniform", n=200),
    terms.rounded_framework_operations: in_torch(lambda torch, x: x.exp() - 1, "bfloat16", gradients=False),
    terms.float32_reference: simulated("gelu-with-a-compiled-reference", "negative", n=50),
    terms.nearby_conditioning: simulated("divergence-by-logsumexp", "constant", rows=2, cols=7),
    terms.cancelled_sums: simulated("divergence-by-logsumexp", "tiny", rows=1, cols=4000),
    terms.float32_arguments: simulated("decay-with-a-scalar", "ordinary", n=9),
    terms.expanded_integers: simulated("dequantise-expanded", "near_high", n=9),
    terms.one_element_normalised: simulated("layernorm-by-fma", "ordinary", rows=5, cols=1),
    terms.flushed_denormals: simulated("log-flushing-denormals", "denormal", n=9),
    terms.overflow_by_order: simulated("unbounded-sum-backwards", "huge", rows=16, cols=20),
    terms.ties_after_division: simulated(
        "quantise-to-a-range", "halves", rows=1, cols=8, reference=in_double(to_byte_range)
    ),
    terms.ties_between_sums: nearest_of_permuted_points,
    allowances.gradient_rounding: simulated(
        op(lambda x: x / 1e7, flat(9), lambda x, g: (g / 1e7,)), "ordinary", "float16", n=5
    ),
    allowances.cancellation: simulated(UNIT_LENGTH, "tiny", rows=2, cols=2),
    allowances.saturation: simulated("tanh-from-saved-half", "negative", "bfloat16", n=5),
    allowances.hidden_cancellation: simulated(CENTRED, "zero", rows=2, cols=9),
    allowances.gradient_conditioning: simulated(
        "sine-of-a-product",
        "uniform",
        "float16",
        n=5,
        inputs=flat(50),
        backward=lambda x, g: (1.1 * g * np.cos(rounded(1.1 * x, "float16")),),
    ),
    allowances.unstable_forward: simulated(EXPANDED_NORM, "near_high", rows=2, cols=2),
    allowances.computed_positions: simulated("resampling", "zero", n=15),
    allowances.one_element_normalised: simulated("layernorm-by-fma", "constant", rows=4000, cols=1),
    allowances.rounded_framework_operations: in_torch(
        lambda torch, x: x + (x - x.detach()) * 60.3 - (x - x.detach()) * 60, "float16", gradients=True
    ),
    allowances.saturated_softmax: mean_under_a_dominant_logit,
    allowances.nearby_kinks: simulated(L1_NORM, "wide_halves", n=3000),
    allowances.reference_noise: simulated(
        "expm1-with-a-cancelling-reference", "ordinary", n=5, backward=lambda x, g: (g * np.exp(x),)
    ),
}


def test_every_term_has_a_case_and_a_reason():
    listed = [term for module, tables in TABLES.items() for table in tables for term in getattr(module, table)]
    assert set(listed) == set(CASES)
    assert all(term.__doc__ for term in listed)


@pytest.mark.parametrize("term", CASES, ids=lambda term: f"{term.__module__.split('.')[-1]}.{term.__name__}")
def test_a_correct_op_needs_the_term(term, monkeypatch):
    assert not any(CASES[term]())
    for module, tables in TABLES.items():
        for table in tables:
            monkeypatch.setattr(module, table, tuple(each for each in getattr(module, table) if each is not term))
    assert any(CASES[term]())


def test_a_report_names_the_term_that_set_the_allowed_error():
    (value, *_) = simulated("tanh", "ordinary", "bfloat16", n=9, forward=np.sin)()
    assert "(set by output rounding)" in value.detail
    (value, *_) = simulated("sine-of-a-product", "uniform", n=9, forward=np.sin)()
    assert "(set by conditioning)" in value.detail
    (gradient, *_) = simulated("tanh", "negative", n=9, backward=lambda x, g: (g,), inputs=flat(9))()
    assert "(set by saturation)" in gradient.detail


def test_at_a_kink_any_slope_between_the_sides_is_right_whichever_autodiff_picks():
    def relu_with(slope):
        def backward(x, g):
            return (g * np.where(x == 0, slope, x > 0),)

        return simulated(
            "relu", "halves", n=50, inputs=flat(2), backward=backward, autodiff=lambda x, g: (g * (x >= 0),)
        )()

    assert not any(relu_with(0))
    assert any(relu_with(1.2))


def test_an_example_with_few_outputs_does_not_widen_the_bound_of_a_later_one():
    def compact(x):
        kept = x[x > 0] * np.float32(3)
        return kept * np.float32(1.005 if kept.size > 9 else 1 + 2e-6)

    variant = Variant("", compact, lambda x: x[x > 0] * 3, {"x": ("n", -9, 9)})
    judge, domain = variant.judge("float32"), variant.domain("float32")
    few, many = (domain.build(Recipe({"n": 10**5}, {"x": style}, 1)) for style in ("peak_last", "ordinary"))
    assert judge.failure(few) is None
    assert judge.failure(many).kind == "value"
