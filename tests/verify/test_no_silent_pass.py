"""A wrong result is never dropped or retried, and a fault is never forgotten."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pytest_gpuops import CheckFailure, Unsupported, tensor

SMALL = {"inputs": {"x": tensor("n", low=-9, high=9)}, "dims": {"n": (1, 40)}}


def run_check(check_op, framework, forward, backward, reference, **options):
    """`forward` and `backward` take and give NumPy arrays."""
    if framework is None:
        return check_op(
            lambda x: forward(x.numpy()), reference, backward=lambda x, g: (backward(x.numpy(), g.numpy()),), **options
        )
    torch = pytest.importorskip("torch")

    def on_host(function, *tensors):
        return torch.as_tensor(function(*(x.numpy(force=True) for x in tensors)), device=tensors[0].device)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return on_host(forward, x)

        @staticmethod
        def backward(ctx, g):
            return on_host(backward, *ctx.saved_tensors, g)

    return check_op(Function.apply, reference, framework="torch", **options)


@pytest.mark.parametrize("framework", [None, "torch"])
def test_a_gradient_that_is_wrong_on_its_first_call_at_each_size(check_op, framework):
    seen = set()

    def backward(x, g):
        first = len(g) not in seen
        seen.add(len(g))
        return g * (8 if first else 2)

    with pytest.raises(CheckFailure):
        run_check(check_op, framework, lambda x: 2 * x, backward, lambda x: 2 * x, **SMALL)


# The forward pass, the backward pass, and a reference that suits both NumPy and PyTorch.
OPS = {
    "abs": (np.abs, lambda x, g: np.sign(x) * g, abs),
    "square": (np.square, lambda x, g: 2 * x * g, lambda x: x * x),
    "sum": (lambda x: np.asarray(x.sum(dtype=float), x.dtype), lambda x, g: np.full_like(x, g), lambda x: x.sum()),
}


class Glitches:
    """Spoils the calls whose numbers `is_spoilt` picks."""

    def __init__(self, is_spoilt):
        self.is_spoilt, self.calls, self.spoilt = is_spoilt, 0, 0

    def wrap(self, function):
        def call(*arrays):
            result = np.asarray(function(*arrays))
            self.calls += 1
            if not self.is_spoilt(self.calls):
                return result
            # Nothing is grossly wrong beside values that are about to overflow.
            wrong = np.asarray(np.where(np.abs(result) < 1e30, -4 * result + 1 + np.abs(result).max(initial=0), result))
            self.spoilt += bool((np.isfinite(wrong) & (wrong != result)).any())
            return np.where(np.isfinite(wrong), wrong, result).astype(result.dtype)

        return call


def passes_with(glitches, check_op, framework, name):
    forward, backward, reference = OPS[name]
    options = {"inputs": {"x": tensor("n")}, "dims": {"n": (1, 12)}}
    try:
        run_check(check_op, framework, glitches.wrap(forward), glitches.wrap(backward), reference, **options)
    except CheckFailure:
        return False
    return True


@pytest.mark.parametrize("framework", [None, "torch"])
@pytest.mark.parametrize("name", OPS)
def test_no_check_passes_when_one_call_in_fifty_is_wrong(check_op, framework, name):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        glitches = Glitches(lambda call, rng=rng: rng.random() < 1 / 50)
        assert passes_with(glitches, check_op, framework, name) == (glitches.spoilt == 0)


@pytest.mark.parametrize("framework", [None, "torch"])
@pytest.mark.parametrize("name", OPS)
def test_no_check_passes_when_a_single_call_is_wrong(check_op, framework, name):
    correct = Glitches(lambda call: False)
    assert passes_with(correct, check_op, framework, name)
    for chosen in [1, 2, 3, *np.random.default_rng(0).integers(4, correct.calls * 0.8, 4)]:
        glitches = Glitches(lambda call, chosen=chosen: call == chosen)
        assert passes_with(glitches, check_op, framework, name) == (glitches.spoilt == 0), chosen


@pytest.mark.parametrize("wrong_call", [1, 3, None])
def test_a_gradient_that_is_wrong_once_while_it_is_being_differentiated(check_op, wrong_call):
    torch = pytest.importorskip("torch")
    calls = itertools.count(1)

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            # A constant leaves the second derivative as it is.
            return g * ctx.saved_tensors[0].cos() + 7 * (torch.is_grad_enabled() and next(calls) == wrong_call)

    with pytest.raises(CheckFailure, match="being differentiated") if wrong_call else contextlib.nullcontext():
        check_op(Sine.apply, torch.sin, framework="torch", order=2, **SMALL)


def test_sums_in_an_order_that_varies_are_no_fault(check_op):
    rng = np.random.default_rng(0)

    def shuffled_sum(terms):
        return np.cumsum(rng.permutation(terms), dtype=np.float32)[-1:].reshape(())

    check_op(
        lambda x, scale: x.numpy() * scale.numpy(),
        lambda x, scale: x * scale,
        backward=lambda x, scale, g: (g.numpy() * scale.numpy(), shuffled_sum(g.numpy() * x.numpy())),
        inputs={"x": tensor("n"), "scale": tensor("")},
        dims={"n": (1, 300)},
    )


# Right values, then one write past the end.
OVERRUN = """__global__ void square(const float* x, float* y, int n) {
    for (int i = 0; i <= n; ++i) y[i] = i < n ? x[i] * x[i] : 0;
}"""


def ignored(launch):
    with contextlib.suppress(Exception):
        launch()


def replaced(launch):
    try:
        launch()
    except Exception:
        raise RuntimeError("The kernel failed.") from None


def in_a_thread(launch):
    thread = threading.Thread(target=ignored, args=[launch])
    thread.start()
    thread.join()


def in_an_unread_future(launch):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(launch)


@pytest.mark.parametrize("run", [ignored, replaced, in_a_thread, in_an_unread_future])
def test_a_fault_fails_the_check_wherever_its_exception_goes(device, load_kernels, check_op, run):
    kernel = load_kernels(source=OVERRUN)["square"]

    def forward(x):
        run(lambda: kernel.launch(1, 1, x, device.empty(x.shape, x.dtype), x.size))
        return np.square(x.numpy())

    with pytest.raises(CheckFailure, match="out-of-bounds"):
        check_op(forward, np.square, **SMALL)


def test_a_swallowed_refusal_is_no_pass(device, check_op):
    def forward(x):
        device.record_fault(Unsupported("an instruction that we lack"))
        return np.square(x.numpy())

    with pytest.raises(Unsupported, match="that we lack"):
        check_op(forward, np.square, **SMALL)


def test_a_fault_that_was_caught_before_a_check_does_not_fail_it(emulator, check_op):
    x = emulator.zeros(4)
    with pytest.raises(CheckFailure):
        emulator.load_kernels(source=OVERRUN)["square"].launch(1, 1, x, x, 4)
    check_op(lambda x: np.square(x.numpy()), np.square, **SMALL)


@pytest.mark.parametrize("wrong", ["forward", "backward"])
def test_another_way_to_call_is_judged_wherever_its_bits_differ(check_op, wrong):
    torch = pytest.importorskip("torch")

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.is_strided = not x.is_contiguous()
            return x * (2.01 if ctx.is_strided and wrong == "forward" else 2)

        @staticmethod
        def backward(ctx, g):
            return g * (2.01 if ctx.is_strided and wrong == "backward" else 2)

    with pytest.raises(CheckFailure, match="With strided inputs") as failure:
        check_op(Double.apply, lambda x: 2 * x, framework="torch", **SMALL)
    assert failure.value.kind == ("value" if wrong == "forward" else "gradient")
