"""Second derivatives, tangents, missing derivatives, complex arrays and rounded operations, in each framework."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from pytest_gpuops import CheckFailure, Unsupported, tensor
from pytest_gpuops.verify.api import CheckOp
from pytest_gpuops.verify.generate.plan import Planner
from pytest_gpuops.verify.search import Session

INPUTS = {"x": tensor("3 7", low=-3, high=3)}


def in_torch(torch):
    def custom(function, slope, tangent_slope=None, wrap=lambda backward: backward):
        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                ctx.save_for_forward(x)
                return function(x)

            backward = staticmethod(wrap(lambda ctx, g: g * slope(*ctx.saved_tensors)))
            if tangent_slope:
                jvp = staticmethod(lambda ctx, t: t * tangent_slope(*ctx.saved_tensors))

        return Custom.apply

    return SimpleNamespace(math=torch, custom=custom, constant=torch.detach)


def in_jax(jax):
    def custom(function, slope, tangent_slope=None):
        if tangent_slope:
            made = jax.custom_jvp(function)
            made.defjvps(lambda t, _, x: t * tangent_slope(x))
        else:
            made = jax.custom_vjp(function)
            made.defvjp(lambda x: (function(x), x), lambda x, g: (g * slope(x),))
        return made

    return SimpleNamespace(math=jax.numpy, custom=custom, constant=jax.lax.stop_gradient)


def in_tensorflow(tf):
    def custom(function, slope, tangent_slope=None):
        """TensorFlow derives a tangent from the custom gradient only if the forward pass gives none."""
        return tf.custom_gradient(lambda x: (function(tf.stop_gradient(x)), lambda g: g * (tangent_slope or slope)(x)))

    return SimpleNamespace(math=tf, custom=custom, constant=tf.stop_gradient)


@pytest.fixture(params=["torch", "jax", "tensorflow"])
def library(request, device, monkeypatch):
    make, fixture = {"torch": (in_torch, "torch"), "jax": (in_jax, "jax"), "tensorflow": (in_tensorflow, "tf")}[
        request.param
    ]
    library = make(request.getfixturevalue(fixture))

    def short_plan(*arguments, plan=Planner.plan, **options):
        """Each call of a framework is slow, so a few styles of values must do. benchmarks/verdict_higher.py has all."""
        whole = plan(*arguments, **options)
        by_styles = {frozenset(recipe.styles.values()): recipe for recipe in whole.recipes}
        return replace(
            whole, recipes=[by_styles[frozenset([style])] for style in ("ordinary", "small", "halves", "tied")]
        )

    monkeypatch.setattr(Planner, "plan", short_plan)

    def check(forward, reference, inputs=INPUTS, **options):
        run = CheckOp(device, lambda: Session(random_examples=0, shrink=False))
        return run(forward, reference, inputs=inputs, framework=request.param, **options)

    library.check, library.name = check, request.param
    return library


def only(*names):
    return pytest.mark.parametrize("library", names, indirect=True)


def test_correct_derivatives_pass_at_kinks_too(library):
    math = library.math

    def function(x, y):
        return math.tanh(x) * y + math.abs(x), math.maximum(x, y) ** 2

    inputs = dict.fromkeys("xy", INPUTS["x"])
    notes = library.check(lambda x, y: function(x, y), function, inputs, order=2, forward_mode=True).notes
    assert not [note for note in notes if "derivative" in note or "tangent" in note]


def test_a_second_derivative_that_is_one_percent_off_fails(library):
    math = library.math
    cosine = library.custom(math.cos, lambda x: -1.01 * math.sin(x))
    sine = library.custom(math.sin, cosine)
    if library.name == "torch":  # The others differentiate the forward pass too, which shows the fault sooner.
        library.check(sine, math.sin)
    with pytest.raises(CheckFailure, match=r"\[gradient\] the second derivative with respect to x is wrong") as failure:
        library.check(sine, math.sin, order=2)
    assert "precision=" not in str(failure.value)


def test_a_tangent_that_is_one_percent_off_fails(library):
    math = library.math
    sine = library.custom(math.sin, math.cos, lambda x: 1.01 * math.cos(x))
    with pytest.raises(CheckFailure, match=r"\[gradient\] the tangent of the output is wrong"):
        library.check(sine, math.sin, forward_mode=True, gradients=False)


def test_a_second_derivative_that_is_lost_in_silence_fails(library):
    sine = library.custom(library.math.sin, lambda x: library.constant(library.math.cos(x)))
    with pytest.raises(CheckFailure, match=r"(?s)second derivative.*all zero"):
        library.check(sine, library.math.sin, order=2)


@only("torch")
def test_gradients_can_be_left_out(library):
    library.check(library.custom(library.math.sin, library.math.sin), library.math.sin, gradients=False)


@only("torch", "jax")
def test_a_missing_tangent_is_a_note(library):
    math = library.math
    notes = library.check(library.custom(math.sin, math.cos), math.sin, forward_mode=True).notes
    assert "an op's forward-mode derivative is not implemented, so it was not checked" in notes


@only("torch")
def test_once_differentiable_is_a_note(library, torch):
    sine = library.custom(torch.sin, torch.cos, wrap=torch.autograd.function.once_differentiable)
    notes = library.check(sine, torch.sin, order=2).notes
    assert "an op's second derivative is not implemented, so it was not checked" in notes


@only("torch")
def test_the_gradients_that_are_implemented_are_still_checked(library, torch):
    inputs = dict.fromkeys("ab", tensor("9", low=1, high=9))
    notes = library.check(torch.igamma, torch.igamma, inputs).notes
    assert "the gradient of a is not implemented, so it was not checked" in notes
    with pytest.raises(CheckFailure, match="the gradient of b is wrong"):
        library.check(lambda a, b: torch.igamma(a, 2 * b - b.detach()), torch.igamma, inputs)


@only("torch")
def test_an_input_that_the_op_refuses_to_record_is_held_constant(library, torch):
    def loss(x, target):
        return torch.nn.functional.soft_margin_loss(x, target)

    inputs = dict.fromkeys(["x", "target"], tensor("9", low=-1, high=1))
    assert "the gradient of target is not implemented, so it was not checked" in library.check(loss, loss, inputs).notes
    with pytest.raises(CheckFailure, match="the gradient of x is wrong"):
        library.check(lambda x, target: loss(2 * x - x.detach(), target), loss, inputs)


def test_a_cast_has_a_slope_of_one_where_it_rounds(check_op, torch):
    def narrowed(x):
        return x.bfloat16()

    options = {"inputs": {"x": tensor("36", low=-9, high=9)}, "framework": "torch"}
    check_op(narrowed, narrowed, **options)
    with pytest.raises(CheckFailure, match="gradient"):
        check_op(lambda x: narrowed(2 * x - x.detach()), narrowed, **options)


def test_a_gradient_may_err_as_the_references_would_in_float32(check_op, torch):
    """The correlation of two points is 1 or -1, so its gradient is what rounding leaves of large terms."""
    close = [[3.611243, 3.6102002], [3.6089804, 3.6110795], [3.6082716, 3.610255]]
    inputs = {"x": tensor("3 2", low=-9, high=4)}
    report = check_op(torch.corrcoef, torch.corrcoef, inputs=inputs, examples=[{"x": close}], framework="torch", seed=0)
    assert report.examples > 1


@only("torch")
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"order": 3}, ValueError, "order=3 must be 1 or 2"),
        ({"order": 2, "gradients": False}, ValueError, "cannot go with gradients=False"),
        ({"forward_mode": "yes"}, TypeError, "must be True or False"),
        ({"order": 2, "backward": lambda x, g: g}, TypeError, "need framework= and no backward="),
        ({"order": 2, "inputs": {"x": tensor("3", "complex64", low=-1, high=1)}}, Unsupported, "complex"),
    ],
)
def test_bad_options(library, options, error, message):
    with pytest.raises(error, match=message):
        library.check(library.math.sin, library.math.sin, **options)


def test_complex_gradients(library):
    math, inputs = library.math, {"z": tensor("9", "complex64", low=-2, high=2)}
    library.check(lambda z: z * math.exp(z), lambda z: math.exp(z) * z, inputs)
    with pytest.raises(CheckFailure, match=r"\[gradient\]"):
        library.check(lambda z: z * library.constant(math.exp(z)), lambda z: math.exp(z) * z, inputs)


def test_a_declared_precision_covers_each_operation(library):
    """Rounding 1 + x loses all of a small x, which no error in the input or the output would."""

    def function(x):
        return library.math.sqrt(library.math.exp(x) * 3 + 1) - 2

    def unfused(x):
        """XLA would keep float32 between the steps."""
        if library.name != "jax":
            return function(x)
        import jax

        return (
            jax.lax.reduce_precision(library.math.sqrt(library.math.exp(x.astype("float32")) * 3 + 1), 8, 7).astype(
                x.dtype
            )
            - 2
        )

    inputs = {"x": tensor("3 7", "bfloat16", low=-3, high=3)}
    with pytest.raises(CheckFailure, match=r'precision="bfloat16" allows .* every example passes'):
        library.check(unfused, function, inputs)
    with pytest.raises(CheckFailure):
        library.check(lambda x: unfused(x) * 1.25, function, inputs, precision="bfloat16")


@only("torch")
def test_float8_tensors(library, torch):
    def scaled(x):
        return (x.float() * 3).to(torch.float8_e4m3fn)

    inputs = {"x": tensor("9", torch.float8_e4m3fn, low=-9, high=9)}
    assert any("float8 is too coarse" in note for note in library.check(scaled, lambda x: 3 * x, inputs).notes)
    with pytest.raises(CheckFailure):
        library.check(scaled, lambda x: 3.3 * x, inputs)
