"""The three ops on PyTorch tensors, against eager PyTorch, torch.compile and jax.jit, all in full float32."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
import torch

from gpuops_examples import custom_relu, dense_outer, foo
from pytest_gpuops import tensor

DENSE_INPUTS = {
    "x": tensor("batch inputs"),
    "w1": tensor("inputs width", low=-0.05, high=0.05),
    "bias": tensor("width"),
    "w2": tensor("width n", low=-0.05, high=0.05),
}
LARGE = {"batch": 1024, "inputs": 1024, "width": 1024, "n": 512}
SMALL = {"batch": 32, "inputs": 64, "width": 128, "n": 32}


def torch_foo(a, b):
    return (a * (b + 1)).sum()


def jax_foo(a, b):
    return jnp.sum(a * (b + 1))


def torch_dense_outer(x, w1, bias, w2):
    x2 = (torch.relu(torch.addmm(bias, x, w1)) @ w2) ** 2
    return x2[:, :, None] * x2[:, None, :]


def jax_dense_outer(x, w1, bias, w2):
    x2 = (jax.nn.relu(x @ w1 + bias) @ w2) ** 2
    return x2[:, :, None] * x2[:, None, :]


def dense_flops(batch, inputs, width, n):
    return 2 * batch * width * (inputs + n) + batch * n * n


def with_autograd(op):
    """Make a function of the inputs and a cotangent that returns the output and every gradient."""

    def step(*arrays):
        inputs = [array.detach().requires_grad_() for array in arrays[:-1]]
        output = op(*inputs)
        return output, *torch.autograd.grad(output, inputs, arrays[-1])

    return step


def with_vjp(vjp, op):
    """The same as one graph, in which a compiler may fuse the two passes."""

    def step(*arrays):
        output, pull_back = vjp(op, *arrays[:-1])
        return output, *pull_back(arrays[-1])

    return step


@pytest.fixture
def peers(device):
    def make(torch_op, jax_op, *, gradients=False):
        torch.compiler.reset()
        eager = with_autograd(torch_op) if gradients else torch_op
        if gradients:
            torch_op, jax_op = with_vjp(torch.func.vjp, torch_op), with_vjp(jax.vjp, jax_op)
        # Inductor takes a minute to build for a CPU.
        backend = "aot_eager" if device.info.emulated else "inductor"
        compiled = torch.compile(lambda *arrays: torch_op(*arrays), backend=backend, dynamic=False, fullgraph=True)
        return {"torch": eager, "torch.compile": compiled, "jax.jit": jax.jit(jax_op)}

    return make


@pytest.fixture
def dense_variants(device):
    names = ["naive", "tuned"] if device.info.emulated else ["naive", "cublas", "tuned"]
    return {"default": dense_outer, **{name: partial(dense_outer, variant=name) for name in names}}


@pytest.mark.parametrize("n", [2**20, 2**24, 2**28])
def test_relu(benchmark_op, peers, n):
    benchmark_op(
        {"custom_relu": custom_relu},
        torch.relu,
        inputs={"x": tensor("n")},
        dims={"n": n},
        framework="torch",
        baselines=peers(torch.relu, jax.nn.relu),
    )


def test_relu_with_gradient(benchmark_op, peers):
    benchmark_op(
        {"custom_relu": with_autograd(custom_relu)},
        with_autograd(torch.relu),
        inputs={"x": tensor("n"), "cotangent": tensor("n")},
        dims={"n": 2**28},
        framework="torch",
        baselines=peers(torch.relu, jax.nn.relu, gradients=True),
    )


def test_foo(benchmark_op, peers):
    benchmark_op(
        {"foo": foo},
        torch_foo,
        inputs={"a": tensor("n"), "b": tensor("n")},
        dims={"n": 2**28},
        framework="torch",
        baselines=peers(torch_foo, jax_foo),
    )


@pytest.mark.parametrize(("dims", "clock"), [(LARGE, "device"), (SMALL, "wall")], ids=["large", "small"])
def test_dense_outer(benchmark_op, peers, dense_variants, dims, clock):
    benchmark_op(
        dense_variants,
        torch_dense_outer,
        inputs=DENSE_INPUTS,
        dims=dims,
        framework="torch",
        baselines=peers(torch_dense_outer, jax_dense_outer),
        flops=dense_flops,
        clock=clock,
    )


def test_dense_outer_with_gradients(benchmark_op, peers, dense_variants):
    benchmark_op(
        {name: with_autograd(variant) for name, variant in dense_variants.items()},
        with_autograd(torch_dense_outer),
        inputs={**DENSE_INPUTS, "cotangent": tensor("batch n n")},
        dims=LARGE,
        framework="torch",
        baselines=peers(torch_dense_outer, jax_dense_outer, gradients=True),
        flops=lambda batch, inputs, width, n: 3 * dense_flops(batch, inputs, width, n),
    )
