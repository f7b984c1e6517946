"""Second derivatives and tangents in float32: correct functions must pass, and an error of 1% in either must fail.

With --speed, one example of 4,096 elements is checked with order=2, against torch.autograd.gradgradcheck.
Usage: python benchmarks/verdict_higher.py [--framework NAME] [--seed N] [--speed] [NAME ...]

Which versions count as correct or faulty is model-labelled.
"""

import argparse
import sys
import time
from types import SimpleNamespace

from pytest_gpuops import CheckFailure, Unsupported, get_device, tensor
from pytest_gpuops.verify.api import CheckOp
from pytest_gpuops.verify.assembly import Functions
from pytest_gpuops.verify.derivatives.higher import Derivatives
from pytest_gpuops.verify.error_model.tolerance import Tolerance
from pytest_gpuops.verify.generate.examples import Domain, Recipe
from pytest_gpuops.verify.search import Session


def library(name):
    """The few functions that the frameworks spell differently. Reductions keep the last axis."""
    if name == "torch":
        import torch as math

        nn, constant = math.nn.functional, math.detach
        reductions = [lambda x, f=f: f(x, -1, True) for f in (math.sum, math.amax, math.logsumexp)]
        log, erf = math.log, math.erf
    elif name == "jax":
        import jax
        import jax.numpy as math

        nn, constant = jax.nn, jax.lax.stop_gradient
        reductions = [lambda x, f=f: f(x, -1, keepdims=True) for f in (math.sum, math.max, nn.logsumexp)]
        log, erf = math.log, jax.scipy.special.erf
    else:
        import tensorflow as tf

        math, nn, constant = tf.math, tf.nn, tf.stop_gradient
        reductions = [lambda x, f=f: f(x, -1, True) for f in (tf.reduce_sum, tf.reduce_max, tf.reduce_logsumexp)]
        log, erf = math.log, math.erf
    total, top, logsumexp = reductions
    return SimpleNamespace(**locals())


def functions(m):
    """Each takes two arrays of one shape, within 4 of zero."""
    math, nn = m.math, m.nn

    def mean(x):
        return m.total(x) / x.shape[-1]

    def length(x):
        return math.sqrt(m.total(x * x) + 1e-6)

    def huber(x):
        return math.minimum(abs(x), 1 + 0 * x) * (abs(x) - math.minimum(abs(x), 1 + 0 * x) / 2)

    return {
        "cube": lambda x, y: x * x * x * y,
        "exp": lambda x, y: math.exp(x * y),
        "log": lambda x, y: m.log(x * x + 0.01) * y,
        "log1p": lambda x, y: math.log1p(math.exp(x)) + y,
        "sin": lambda x, y: math.sin(5 * x) * math.cos(y),
        "tanh": lambda x, y: math.tanh(3 * x + y),
        "sigmoid": lambda x, y: nn.sigmoid(4 * x) * y,
        "erf": lambda x, y: m.erf(x) * y,
        "atan2": lambda x, y: math.atan2(x, y + 5),
        "divide": lambda x, y: x / (y + 4.5),
        "power": lambda x, y: (x + 4.5) ** y,
        "hypot": lambda x, y: math.sqrt(x * x + y * y + 1e-4),
        "gelu": lambda x, y: nn.gelu(x) * y,
        "swiglu": lambda x, y: nn.silu(x) * y,
        "softplus": lambda x, y: nn.softplus(3 * x - y),
        "mish": lambda x, y: x * math.tanh(nn.softplus(x)) + y,
        "elu": lambda x, y: nn.elu(x) * y,
        "squared-relu": lambda x, y: nn.relu(x + y) ** 2,
        "maximum": lambda x, y: math.maximum(x, y) ** 3,
        "huber": lambda x, y: mean(huber(x - y)),
        "row-maximum": lambda x, y: m.top(x) ** 2 * y,
        "softmax": lambda x, y: nn.softmax(x * y, -1),
        "log-softmax": lambda x, y: nn.log_softmax(x + y, -1),
        "logsumexp": lambda x, y: m.logsumexp(3 * x + y),
        "cross-entropy": lambda x, y: -m.total(nn.softmax(y, -1) * nn.log_softmax(x, -1)),
        "layernorm": lambda x, y: (x - mean(x)) / math.sqrt(mean((x - mean(x)) ** 2) + 1e-5) * y,
        "rmsnorm": lambda x, y: x / math.sqrt(mean(x * x) + 1e-6) * y,
        "cosine": lambda x, y: m.total(x * y) / (length(x) * length(y)),
        "variance": lambda x, y: mean((x * y - mean(x * y)) ** 2),
        "cumsum": lambda x, y: math.cumsum(x * y, -1) ** 2,
    }


def with_curvature_off(m, function):
    """The same values and gradients. The second derivatives are 1% off, by a term of zero value and slope."""

    def faulty(x, y):
        a, b = m.constant(x), m.constant(y)
        return function(x, y) + 0.005 * (function(x, y) + function(a - (x - a), b - (y - b)) - 2 * function(a, b))

    return faulty


def with_slope_off(m, function):
    return lambda x, y: function(x + 0.01 * (x - m.constant(x)), y)


def report(forward, reference, framework, seed, **options):
    inputs = dict.fromkeys("xy", tensor("rows cols", low=-4, high=4))
    check = CheckOp(get_device("emulator"), lambda: Session(seed=seed, random_examples=0, shrink=False))
    try:
        check(
            forward, reference, inputs=inputs, dims={"rows": 3, "cols": {2, 33, 1365}}, framework=framework, **options
        )
    except (CheckFailure, Unsupported) as failure:
        return str(failure)
    return "passed"


def wrong_verdicts(framework, names, seed):
    m, wrong = library(framework), 0
    chosen = {name: function for name, function in functions(m).items() if name in names or not names}
    for name, function in chosen.items():
        checks = {
            "passed": (function, {"order": 2, "forward_mode": True}),
            "[gradient] the second derivative": (with_curvature_off(m, function), {"order": 2}),
            "[gradient] the tangent": (with_slope_off(m, function), {"forward_mode": True, "gradients": False}),
        }
        for wanted, (forward, options) in checks.items():
            if not (found := report(forward, function, framework, seed, **options)).startswith(wanted):
                wrong += 1
                print(f"== {framework}, {name}: wanted {wanted!r}, got {found}", flush=True)
    print(f"{framework}: {wrong} wrong verdicts in {3 * len(chosen)} checks of {len(chosen)} functions", flush=True)
    return wrong


def speed():
    import torch

    def softmax(x):
        return x.softmax(-1)

    torch.set_num_threads(1)
    example = Domain({"x": tensor("32 128", low=-10, high=10)}, None).build(Recipe({}, {"x": "ordinary"}, seed=0))
    parts = Functions(softmax, softmax, None, "torch", False, (), Derivatives(order=2))
    seconds = []
    for _ in range(2):  # The first call loads parts of PyTorch.
        judge, start = parts.judge(get_device("emulator"), ["x"], Tolerance(), False), time.process_time()
        assert judge.failure(example) is None
        seconds.append(time.process_time() - start)
    start = time.process_time()
    assert torch.autograd.gradgradcheck(softmax, torch.randn(32, 128, dtype=torch.float64, requires_grad=True))
    ours, theirs = seconds[-1], time.process_time() - start
    print(f"4,096 elements: {ours:.3f} s, gradgradcheck {theirs:.1f} s, {theirs / ours:,.0f} times faster")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", action="append", choices=["torch", "jax", "tensorflow"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--speed", action="store_true", help="only compare the time with gradgradcheck")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    if options.speed:
        return speed()
    frameworks = options.framework or ("torch", "jax", "tensorflow")
    return 1 if sum(wrong_verdicts(framework, options.names, options.seed) for framework in frameworks) else 0


if __name__ == "__main__":
    sys.exit(main())
