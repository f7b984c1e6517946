"""`check_op(framework=...)` on functions that were made without `Op`, and on ops."""

import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_gpuops import CheckFailure, Unsupported, run_notes, tensor
from pytest_gpuops.interop.adapter import open_adapter
from pytest_gpuops.verify.api import CheckOp
from pytest_gpuops.verify.search import Session

INPUTS = {"x": tensor("3 5", low=-9, high=9)}


def square(x):
    return x * x


def torch_function(torch, forward, gradient):
    class Function(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return forward(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, cotangent):
            return gradient(*ctx.saved_tensors, cotangent)

    return lambda x: Function.apply(x)


def jax_function(jax, forward, gradient):
    function = jax.custom_vjp(forward)
    function.defvjp(lambda x: (forward(x), x), lambda x, cotangent: (gradient(x, cotangent),))
    return function


def tensorflow_function(tf, forward, gradient):
    return tf.custom_gradient(lambda x: (forward(x), lambda cotangent: gradient(x, cotangent)))


@pytest.fixture
def square_with(request, framework):
    """Makes x * x with the gradient that a test gives it."""
    make = {"torch": torch_function, "jax": jax_function, "tensorflow": tensorflow_function}[framework.name]
    return partial(make, request.getfixturevalue(framework.name.replace("tensorflow", "tf")), square)


@pytest.fixture
def failure(check_op):
    def check(function, framework, reference=square, inputs=INPUTS, **options):
        with pytest.raises(CheckFailure) as caught:
            check_op(function, reference, inputs=inputs, framework=framework, **options)
        return str(caught.value)

    return check


def test_the_right_gradient_passes(check_op, framework, square_with):
    check_op(square_with(lambda x, dy: 2 * x * dy), square, inputs=INPUTS, framework=framework.name, transforms=True)


@pytest.mark.parametrize(
    "gradient", [lambda x, dy: 2.02 * x * dy, lambda x, dy: 2 * x], ids=["1% off", "ignores its cotangent"]
)
def test_a_wrong_gradient_fails(failure, framework, square_with, gradient):
    assert failure(square_with(gradient), framework.name).startswith("[gradient]")


def test_a_wrong_value_fails(failure, framework):
    assert failure(lambda x: 1.001 * x * x, framework.name).startswith("[value]")


def test_an_input_that_gets_no_gradient_fails(failure, torch):
    inputs = dict.fromkeys("ab", INPUTS["x"])
    message = failure(lambda a, b: a * b.detach(), "torch", lambda a, b: a * b, inputs)
    assert message.startswith("[gradient] the gradient of b")


@pytest.mark.parametrize("stops_the_target", [True, False])
def test_a_target_whose_gradient_is_stopped_allows_either_slope_at_a_tie(check_op, torch, stops_the_target):
    """If the target does get a gradient, the two must cancel at a tie."""

    def target(q):
        return q.detach() if stops_the_target else q

    def distance(p, q):
        return torch.where(p > q, p, -p) + torch.where(p >= q, -target(q), target(q)) + (p == q) * 2 * q.detach()

    inputs = dict.fromkeys("pq", tensor("3 5", low=0, high=1))
    with nullcontext() if stops_the_target else pytest.raises(CheckFailure, match="where values are tied"):
        check_op(distance, lambda p, q: (p - target(q)).abs(), inputs=inputs, framework="torch")


def test_gradients_that_are_partly_stopped_allow_either_slope_at_a_tie(check_op, torch):
    def commitment_loss(size):
        return lambda p, q: size(p - q.detach()) + size(p.detach() - q) / 4

    inputs = dict.fromkeys("pq", tensor("3 5", low=0, high=1))
    op, reference = commitment_loss(lambda x: torch.where(x > 0, x, -x)), commitment_loss(torch.abs)
    check_op(op, reference, inputs=inputs, framework="torch")


def test_with_no_gradient_at_all_the_summary_says_so(check_op, framework, make_double):
    check_op(make_double(dims={"n": 3}), framework=framework.name)
    assert "an op has no gradient in its framework, so only its values were checked" in run_notes.drain()["notes"]


def test_a_gradient_that_only_large_inputs_have_is_found(check_op, torch):
    wrong = torch_function(torch, square, lambda x, g: 3 * x * g)
    options = {"inputs": {"x": tensor("n", low=-9, high=9)}, "dims": {"n": (1, 2000)}, "framework": "torch"}
    with pytest.raises(CheckFailure, match=r"^\[gradient\]"):
        check_op(lambda x: wrong(x) if len(x) > 1500 else square(x.detach()), square, **options)


def test_a_gradient_s_forward_pass_stands_in_for_a_repeat_only_with_the_same_bits(check_op, torch):
    calls = []

    def drifting(x):
        calls.append(x.requires_grad)
        return square(x) * (1 if x.requires_grad or calls.count(False) % 2 else 1 + 2**-23)

    with pytest.raises(CheckFailure, match=r"^\[nondeterministic\]"):
        check_op(drifting, square, inputs=INPUTS, framework="torch", repeatable=True)


def test_integers_constants_and_several_outputs(check_op, framework, pick):
    check_op(pick, dims={"rows": 4, "n": 7}, framework=framework.name)


def test_a_kernel_s_fault_comes_through_the_framework(check_op, framework, make_double):
    def skips_the_last(kernels, x, y):
        kernels["scaled"].launch(1, 32, x, 2, y, x.size - 1)

    with pytest.raises(CheckFailure, match=r"^\[uninitialised\] The forward of double left 1 of the 3 elements of y"):
        check_op(make_double(skips_the_last, dims={"n": 3}), framework=framework.name)


def test_arguments_that_are_not_arrays_and_a_backward_of_one_s_own(check_op, failure, torch):
    def backward(power, x, cotangent):
        return None, power * x ** (power - 1) * cotangent

    def raised(power, x):
        return x**power

    inputs = {"power": 3, **INPUTS}
    check_op(lambda power, x: x.detach() ** power, raised, inputs=inputs, backward=backward, framework="torch")
    assert failure(raised, "torch", raised, inputs, backward=lambda _, x, dy: (None, dy)).startswith("[gradient]")


def test_kernels_launched_from_an_autograd_function(check_op, torch, load_kernels):
    kernel = load_kernels("ops.cu")["scaled"]

    def doubled(x):
        y = x.new_empty(x.shape)
        kernel.launch(1, 32, x.contiguous(), 2, y, x.numel())
        return y

    function = torch_function(torch, doubled, lambda x, dy: doubled(dy))
    check_op(function, lambda x: 2 * x, inputs=INPUTS, framework="torch")
    assert not run_notes.drain()["notes"]


def as_if_contiguous(x):
    return x.as_strided(x.shape, x.new_empty(x.shape).stride())


def test_ignored_strides_fail(failure, torch):
    ignores_inputs = torch_function(torch, lambda x: square(as_if_contiguous(x)), lambda x, dy: 2 * x * dy)
    assert failure(ignores_inputs, "torch").startswith("[value] With strided inputs")
    ignores_cotangents = torch_function(torch, square, lambda x, dy: 2 * x * as_if_contiguous(dy))
    assert failure(ignores_cotangents, "torch").startswith("[gradient] With strided cotangents")


def test_strides_are_tried_even_if_every_example_is_large(failure, torch):
    inputs = {"x": tensor("200 200", low=-9, high=9)}
    message = failure(lambda x: square(as_if_contiguous(x)), "torch", inputs=inputs, max_elements=2**16)
    assert message.startswith("[value] With strided inputs")


def test_refusing_strides_is_noted_and_is_no_fault(check_op, torch):
    def strict(x):
        assert x.is_contiguous()
        return square(x)

    check_op(strict, square, inputs=INPUTS, framework="torch")
    assert "With strided inputs the op raised AssertionError, so that was not checked" in run_notes.drain()["notes"]


def test_writes_to_and_around_an_input_fail(check_op, failure, torch):
    def overruns(x):
        x.detach().as_strided((1,), (1,), x.storage_offset() - 1).zero_()
        return square(x)

    assert failure(overruns, "torch").startswith("[out-of-bounds] forward wrote outside the elements of x")
    assert failure(lambda x: x.mul_(2), "torch", lambda x: 2 * x).startswith("[input-modified]")
    check_op(lambda x: x.mul_(2), lambda x: 2 * x, inputs=INPUTS, framework="torch", in_place=["x"])


def test_reading_fresh_memory_fails(failure, torch):
    assert "NaN" in failure(lambda x: square(x) + 0 * torch.empty_like(x), "torch")
    assert not torch.are_deterministic_algorithms_enabled()


def test_values_that_differ_while_recording_fail(failure, jax):
    function = jax.custom_vjp(square)
    function.defvjp(lambda x: (square(x) + 1, x), lambda x, dy: (2 * x * dy,))
    assert failure(function, "jax").startswith("[value] While a gradient is being recorded")


def test_values_that_differ_outside_jit_fail(failure, jax):
    message = failure(lambda x: square(x) + (not isinstance(x, jax.core.Tracer)), "jax")
    assert message.startswith("[value] Called eagerly")


def test_a_wrong_batching_rule_fails_on_request(check_op, failure, jax):
    function = jax.custom_batching.custom_vmap(square)
    function.def_vmap(lambda size, batched, x: (square(jax.numpy.roll(x, 1, 0)), True))
    wrong = jax_function(jax, lambda x: function(x), lambda x, dy: 2 * x * dy)
    check_op(wrong, square, inputs=INPUTS, framework="jax", transforms=["jit"])
    assert failure(wrong, "jax", transforms=["vmap"]).startswith("[value] Under vmap")


def test_wrong_results_under_compilation_fail_on_request(failure, torch, tf):
    message = failure(lambda x: square(x) + int(torch.compiler.is_compiling()), "torch", transforms=["compile"])
    assert message.startswith("[value] Under compile")
    message = failure(lambda x: square(x) + float(tf.inside_function()), "tensorflow", transforms=["function"])
    assert message.startswith("[value] Under function")


def test_a_reference_that_autodiff_cannot_follow(failure, torch):
    def reference(x):
        return torch.from_numpy(np.square(x.numpy(force=True), out=np.empty(x.shape)))

    assert failure(torch_function(torch, square, lambda x, dy: 2.02 * x * dy), "torch", reference).startswith(
        "[gradient]"
    )


@pytest.fixture
def seeded(device):
    return CheckOp(device, lambda: Session(random_examples=0, shrink=False))


def test_a_reference_that_sums_in_float64_still_shows_that_a_mean_cancels(seeded, torch):
    def deviation(x):
        return x.std(1)

    inputs = {"x": tensor("8 2", low=-20, high=20)}
    seeded(deviation, deviation, inputs=inputs, framework="torch")


def test_a_mean_may_be_saved_in_the_declared_precision(seeded, torch):
    def normalised(x):
        return torch.nn.functional.layer_norm(x, (3,))

    inputs = {"x": tensor("5 3", "float16", low=-9, high=9)}
    seeded(normalised, normalised, inputs=inputs, framework="torch", precision="float16")


def test_a_gradient_that_is_only_the_reference_s_rounding_needs_no_close_check(seeded, torch):
    def normalised(x, weight):
        return torch.nn.functional.layer_norm(x, (1,), weight)

    inputs = {"x": tensor("300 1", low=-50, high=50), "weight": tensor("1", low=-4, high=4)}
    seeded(normalised, normalised, inputs=inputs, framework="torch", max_elements=2**12)


def test_nan_that_the_reference_s_gradient_has_too_is_noted(seeded, torch):
    def length(x):
        return square(x).sum(1).sqrt()

    seeded(length, length, inputs=INPUTS, framework="torch")
    assert any("nor is the reference's" in note for note in run_notes.drain()["notes"])
    with pytest.raises(CheckFailure, match="not finite"):
        seeded(length, lambda x: x.norm(dim=1), inputs=INPUTS, framework="torch")


def test_unaligned_inputs_that_a_framework_cannot_make_are_noted(seeded, jax):
    seeded(square, square, inputs=INPUTS, framework="jax", unaligned=True, max_elements=15)
    assert "jax aligns every array, so unaligned inputs were not checked" in run_notes.drain()["notes"]


def test_a_size_bug_is_found_on_jax_s_few_shapes(failure, jax):
    inputs = {"x": tensor("n", low=1, high=9)}
    message = failure(lambda x: square(x) * (len(x) < 3 or len(x) % 4 == 0), "jax", inputs=inputs, dims={"n": (1, 9)})
    assert message.startswith("[value]")


def test_a_framework_that_cannot_use_the_gpu_never_stands_in_with_its_cpu(framework):
    elsewhere = SimpleNamespace(info=SimpleNamespace(emulated=False), backend=SimpleNamespace(dlpack_device=(2, 99)))
    with pytest.raises(Unsupported, match=r"cannot use GPU 99. Install its CUDA build"):
        open_adapter(framework.name, elsewhere)


def test_mistakes_in_the_test(check_op, torch, monkeypatch):
    check = partial(check_op, reference=square, inputs=INPUTS)
    with pytest.raises(ValueError, match=r"framework='mxnet' is unknown. Use one of \['tensorflow', 'torch', 'jax'\]"):
        check(square, framework="mxnet")
    with pytest.raises(ValueError, match=r"transforms=\['jit'\] must be True, or .*'compile', 'vmap', 'grad'"):
        check(square, framework="torch", transforms=["jit"])
    with pytest.raises(TypeError, match="returned a value of type NoneType as the output"):
        check(lambda x: None, framework="torch")
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ModuleNotFoundError, match="Install pytest-gpuops with its `jax` extra"):
        check(square, framework="jax")
