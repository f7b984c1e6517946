import numpy as np
import pytest

from gpuops_examples import custom_relu, foo


@pytest.fixture
def randn(torch, place):
    torch.manual_seed(0)
    return lambda *shape, **options: torch.randn(shape, device=place, **options)


@pytest.fixture
def compiled(torch):
    torch.compiler.reset()
    return lambda function, **options: torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def plain_foo(a, b):
    return (a * (b + 1)).sum()


def plain_grow(a, b):
    return a * b.exp()


def test_strided_inputs_and_cotangents(torch, randn):
    x = randn(4, 6).T[::2].requires_grad_()
    for cotangent in (randn(4, 3).T, randn(1, 1).expand(3, 4)):
        torch.testing.assert_close(*(torch.autograd.grad(relu(x), x, cotangent) for relu in (custom_relu, torch.relu)))
    torch.testing.assert_close(custom_relu(x), torch.relu(x))


def test_a_negated_view_is_read_by_its_values(torch, place):
    assert custom_relu(torch.tensor([-2j], device=place).conj().imag).tolist() == [2]


def test_a_repeated_call_notices_whatever_has_changed(torch, randn, place):
    x, wide = randn(4, 4), randn(4, 8)
    negated = torch.complex(x, x).conj().imag.contiguous()
    others = [x.T, wide[:, ::2], wide[:, :4], x.double(), x[:2], x.reshape(-1), x.cpu(), negated, torch._neg_view(x)]
    for other in others:
        custom_relu(x), custom_relu(x)
        torch.testing.assert_close(custom_relu(other), torch.relu(other))
    leaf = x.clone().requires_grad_()
    for cotangent in (x, x, *others[:3], torch._neg_view(x), x):
        ours, theirs = (torch.autograd.grad(relu(leaf), leaf, cotangent) for relu in (custom_relu, torch.relu))
        torch.testing.assert_close(ours, theirs)
    with torch.no_grad():
        assert not custom_relu(leaf).requires_grad
    (gradient,) = torch.autograd.grad(custom_relu(leaf), leaf, x, create_graph=True)
    with pytest.raises(NotImplementedError, match="Second-order"):
        torch.autograd.grad(gradient.sum(), leaf)
    with pytest.raises(TypeError, match="custom_relu"):
        custom_relu(x, x)


def test_only_what_is_needed_is_computed(torch, randn, grow, calls):
    a, b = randn(3), randn(3, requires_grad=True)
    calls.clear()
    with torch.no_grad():
        grow(a, b)
    grow(a, b).sum().backward()
    assert calls == [("forward", (3,), False), ("forward", (3,), True), ("backward", (3,), False, True)]


def test_only_what_backward_names_is_kept(torch, randn):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        custom_relu(randn(3, requires_grad=True))
    assert [saved.dtype for saved in kept if saved.numel()] == [torch.uint8]


def test_changing_a_kept_input_is_noticed(randn):
    a, b = randn(3, requires_grad=True), randn(3)
    total = foo(a, b)
    b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_checkpointing_and_inference_mode(torch, randn, grow):
    from torch.utils.checkpoint import checkpoint

    a, b = randn(5, requires_grad=True), randn(5)
    torch.testing.assert_close(torch.autograd.grad(checkpoint(grow, a, b, use_reentrant=False).sum(), a)[0], b.exp())
    with torch.inference_mode():
        torch.testing.assert_close(grow(a, b), plain_grow(a, b))


def test_compile_with_changing_shapes(torch, randn, compiled):
    ours = compiled(lambda a, b: foo(custom_relu(a), b) * 2)
    for size in (5, 7, 3000):
        inputs = randn(size, 2, requires_grad=True), randn(size, 2, requires_grad=True)
        got, expected = ours(*inputs), plain_foo(torch.relu(inputs[0]), inputs[1]) * 2
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(torch.autograd.grad(got, inputs), torch.autograd.grad(expected, inputs))


def test_compile_with_static_arguments_and_integers(torch, randn, place, compiled, pick):
    ours = compiled(lambda table, ids, weights, scale: pick(table, ids, weights, scale=scale))
    table, ids, weights = randn(4, requires_grad=True), torch.tensor([3, 3], device=place).int(), randn(2)
    for scale in (2.0, 3.0, 4.0):
        picked, _, following = ours(table, ids, weights, scale)
        torch.testing.assert_close(torch.autograd.grad(picked.sum(), table)[0][3], scale * weights.sum())
        assert following.tolist() == [4, 4]


def test_compile_may_be_an_op_s_first_use(torch, randn, compiled, make_double):
    x = randn(3)
    torch.testing.assert_close(compiled(make_double())(x), 2 * x)


def test_compile_refuses_a_bad_shape_while_tracing(randn, compiled):
    with pytest.raises(Exception, match=r"foo: b has shape \(3,\)"):
        compiled(foo)(randn(2), randn(3))


def test_export_and_meta_tensors(torch, randn):
    class Model(torch.nn.Module):
        def forward(self, x):
            return custom_relu(x)

    x = randn(3)
    exported = torch.export.export(Model(), (randn(3),))
    torch.testing.assert_close(exported.module()(x), torch.relu(x))
    assert foo(*[torch.empty(4, device="meta")] * 2).shape == ()


def test_tracers_that_run_on_real_tensors_record_the_op(torch, randn):
    from torch.fx.experimental.proxy_tensor import make_fx

    def relu(x):
        return custom_relu(x)

    x = randn(9)
    relu(x)  # The next call on such a tensor takes a shortcut, unless something is tracing it.
    by_jit = [torch.jit.trace(relu, -x)] if hasattr(torch.jit, "trace") else []  # Gone from PyTorch 2.16.
    for traced in (*by_jit, make_fx(relu)(-x), make_fx(relu, pre_dispatch=True)(-x)):
        torch.testing.assert_close(traced(x), torch.relu(x))


@pytest.mark.parametrize("name", ["grad", "vmap", "vmap(grad)", "grad(vmap)", "vmap(vmap)", "jacrev", "unbatched b"])
def test_functional_transforms(torch, randn, grow, name):
    grad, vmap = torch.func.grad, torch.vmap
    transform = {
        "grad": lambda f: grad(f, (0, 1)),
        "vmap": lambda f: vmap(f, 1),
        "vmap(grad)": lambda f: vmap(grad(f, (0, 1))),
        "grad(vmap)": lambda f: grad(lambda a, b: vmap(f)(a, b).square().sum()),
        "vmap(vmap)": lambda f: vmap(vmap(f)),
        "jacrev": torch.func.jacrev,
        "unbatched b": lambda f: lambda a, b: vmap(grad(f), (0, None))(a, b[0]),
    }[name]
    a, b = randn(3, 4), randn(3, 4)
    ours = transform(lambda a, b: foo(custom_relu(a), grow(a, b)))
    theirs = transform(lambda a, b: plain_foo(torch.relu(a), plain_grow(a, b)))
    torch.testing.assert_close(ours(a, b), theirs(a, b))


def test_transforms_compile(torch, randn, compiled):
    x = randn(3, 4)
    gradients = compiled(torch.vmap(torch.func.grad(lambda x: custom_relu(x).sum())))(x)
    torch.testing.assert_close(gradients, (x > 0).float())


def test_an_elementwise_batch_is_one_launch(torch, randn, grow, calls):
    calls.clear()
    torch.vmap(torch.func.grad(lambda a, b: grow(a, b).sum()))(randn(5, 3), randn(5, 3))
    assert [call[:2] for call in calls] == [("forward", (15,)), ("backward", (15,))]


def test_a_packed_saved_value_is_recomputed_for_the_whole_batch(torch, randn, packed, calls):
    calls.clear()
    assert (torch.vmap(torch.func.grad(lambda x: packed(x).sum()))(randn(5, 3)) == 2).all()
    assert calls == [("forward", (15,), False), ("forward", (15,), True), ("backward", (15,))]


def test_a_batch_past_the_limits_runs_one_by_one(torch, randn, grow):
    for a in (randn(2, 200), randn(0, 3)):
        torch.testing.assert_close(torch.vmap(grow)(a, a), plain_grow(a, a))


def test_batched_cotangents(torch, randn):
    x = randn(3)
    jacobian = torch.autograd.functional.jacobian(custom_relu, x, vectorize=True)
    torch.testing.assert_close(jacobian, torch.diag((x > 0).float()))


def test_opcheck(torch, randn, place, pick):
    ids = torch.tensor([1, 0], dtype=torch.int32, device=place)
    for op, arguments in (
        (custom_relu, (randn(2, 3, requires_grad=True),)),
        (pick, (randn(3, requires_grad=True), ids, randn(2), 2.0)),
    ):
        assert set(torch.library.opcheck(op.torch_operator(), arguments).values()) == {"SUCCESS"}


def test_second_order_is_refused(torch, randn, grow):
    a, b = randn(3), randn(3, requires_grad=True)
    (gradient,) = torch.autograd.grad(grow(a, b).sum() + b.pow(3).sum(), b, create_graph=True)
    torch.testing.assert_close(gradient, plain_grow(a, b) + 3 * b**2)
    with pytest.raises(NotImplementedError, match="Second-order derivatives of grow are not supported"):
        torch.autograd.grad(gradient.sum(), b)
    (from_a_mask,) = torch.autograd.grad(custom_relu(b).sum(), b, create_graph=True)
    with pytest.raises(NotImplementedError, match="Second-order derivatives of custom_relu"):
        torch.autograd.grad(from_a_mask.sum(), b)
    with pytest.raises(NotImplementedError, match="Second-order derivatives of foo"):
        torch.func.grad(lambda x: torch.func.grad(lambda x: foo(x, x))(x).sum())(a)


def test_a_shortcut_that_was_pushed_out_comes_back(torch, randn, monkeypatch):
    first = randn(101)
    for x in (first, *map(randn, range(102, 120)), first):
        custom_relu(x)
    monkeypatch.delattr("pytest_gpuops.interop.torch.binding.call")
    assert torch.equal(custom_relu(first), first.relu())


def test_rounding_each_operation_passes_over_a_derivative_with_no_memory(torch):
    from pytest_gpuops.interop.torch.operations import changing_each_result

    def curvature(x):
        (slope,) = torch.autograd.grad(x.abs().pow(3).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)[0]

    x = torch.tensor([1.0, -2.0], dtype=torch.float64, requires_grad=True)
    assert changing_each_result(curvature, lambda math, values: math.sin(values) * 0 + values)(x).tolist() == [6, 12]


def test_forward_mode_is_refused(torch, randn):
    from torch.autograd import forward_ad

    x = randn(3)
    custom_relu(x)  # It leaves a shortcut.
    for relu in (custom_relu, custom_relu.torch_operator()):
        with pytest.raises(NotImplementedError, match="Forward-mode derivatives of custom_relu are not supported"):
            torch.func.jvp(relu, (x,), (x,))
    with pytest.raises(NotImplementedError, match="Forward-mode"), forward_ad.dual_level():
        custom_relu(forward_ad.make_dual(x, x))
    with pytest.raises(NotImplementedError, match="Forward-mode"):
        torch.func.hessian(lambda x: foo(x, x))(x)


def test_forward_mode_may_pass_an_op_by(torch, randn):
    x, constant = randn(3), randn(3)
    _, tangent = torch.func.jvp(lambda x: x * custom_relu(constant), (x,), (x,))
    torch.testing.assert_close(tangent, x * torch.relu(constant))


def test_tensors_that_no_kernel_can_read_are_refused(torch, randn):
    with pytest.raises(ValueError, match=r"b is on meta, but a is on (cpu|cuda)"):
        foo(randn(2), torch.empty(2, device="meta"))
    with pytest.raises(TypeError, match="x has dtype complex64"):
        custom_relu(randn(2, dtype=torch.complex64))
    with pytest.raises(TypeError, match=r"x has the layout torch.sparse_coo. .*to_dense"):
        custom_relu(randn(2).to_sparse())
    with pytest.raises(TypeError, match="a is a NumPy array"):
        foo(np.ones(2), randn(2))


def test_a_cotangent_of_zeros_that_has_no_memory(torch, place):
    x = torch.ones(3, device=place, requires_grad=True)
    (gradient,) = torch.autograd.grad(torch.sgn(custom_relu(x)), x, torch.ones_like(x))
    assert gradient.tolist() == [0, 0, 0]
