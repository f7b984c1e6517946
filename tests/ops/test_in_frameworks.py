"""The ops against each framework's own expression for them, values and gradients, on generated shapes."""

import importlib

import pytest

from gpuops_examples import custom_relu, foo
from pytest_gpuops import tensor

RELUS = {"torch": lambda torch: torch.relu, "jax": lambda jax: jax.nn.relu, "tensorflow": lambda tf: tf.nn.relu}
SUMS = {"torch": lambda torch: torch.sum, "jax": lambda jax: jax.numpy.sum, "tensorflow": lambda tf: tf.reduce_sum}
# test_relu.py and test_foo.py cover large arrays, the other dtypes and the ops' claims.
# So the ops are wrapped below, or check_op would repeat every call to see that they are deterministic.
DIMS = {"...": (0, 4100)}


@pytest.fixture(params=RELUS)
def framework(request, device):
    """On the CPU a missing framework is an error, so that CI cannot pass by skipping."""
    return (importlib.import_module if device.info.emulated else pytest.importorskip)(request.param)


def test_relu(check_op, framework):
    name = framework.__name__
    inputs = {"x": tensor("...")}
    check_op(lambda x: custom_relu(x), RELUS[name](framework), inputs=inputs, dims=DIMS, framework=name)


def test_foo(check_op, framework):
    name = framework.__name__
    inputs = dict.fromkeys("ab", tensor("...", low=-100, high=100))
    total = SUMS[name](framework)
    check_op(lambda a, b: foo(a, b), lambda a, b: total(a * (b + 1)), inputs=inputs, dims=DIMS, framework=name)
