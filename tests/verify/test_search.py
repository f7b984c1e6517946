"""The search as it runs: shrinking, the budget of work, state, choices, stages and notes."""

import enum
import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from pytest_gpuops import CheckFailure, running_example, tensor
from pytest_gpuops.verify.api import CheckOp
from pytest_gpuops.verify.generate.stage import Stage
from pytest_gpuops.verify.search import Session
from pytest_gpuops.verify.stages import STAGES
from pytest_gpuops.verify.store import Store

X = {"x": tensor("n", low=1, high=2)}
SOURCE = """
__device__ int calls, longest;
__device__ float factor;
__global__ void copy(const float* x, float* y) { y[blockIdx.y] = x[blockIdx.y]; }
__global__ void wrong_from_the_second_call(const float* x, float* y, int n) {
    for (int i = 0; i < n; ++i) y[i] = x[i] + (n > 9 && calls > 0);
    calls += n > 9;
}
__global__ void wrong_after_a_longer_one(const float* x, float* y, int n) {
    for (int i = 0; i < n; ++i) y[i] = x[i] + (n < longest);
    longest = n;
}
__global__ void scaled(const float* x, float* y, int n) {
    for (int i = 0; i < n; ++i) y[i] = x[i] * factor + (i == 40);
}
"""


def identity(x, *_):
    return x


@pytest.fixture
def check(device, tmp_path):
    """`check_op` with a fixed seed. It saves to one file, as the same test would in each run."""

    def run(forward, reference=identity, session=None, **options):
        session = session or Session(store=Store(tmp_path / "saved.npz"), replay_command="pytest", replay_option="-r=")
        return CheckOp(device, lambda: session)(forward, reference, **{"inputs": X, "dims": {"n": (1, 300)}, **options})

    return run


@pytest.fixture
def failure(check):
    def run(*arguments, **options):
        with pytest.raises(CheckFailure) as caught:
            check(*arguments, **options)
        return caught.value

    return run


@pytest.fixture
def kernel(device, load_kernels):
    """An op with a module of its own, as in a new process."""

    def bind(name, kernels=None):
        kernels = kernels or load_kernels(source=SOURCE)

        def forward(x):
            y = device.empty(x.shape, x.dtype)
            kernels[name].launch(1, 1, x, y, x.size)
            return y

        return forward

    return bind


def replayed(found):
    """A session that has only what the replay command says."""
    return Session(seed=99, replay_token=str(found).rpartition("-r=")[2])


def test_a_strategy_is_shrunk_along_with_the_sizes(failure):
    found = failure(lambda x, k: x.numpy() + (k >= 100 and x.size > 5), inputs={**X, "k": st.integers(0, 10**6)})
    assert "smallest failing example: n=6\n" in str(found)
    assert "k: 100\n" in str(found)


def test_a_drawn_object_is_saved_and_replayed(failure):
    mode = enum.Enum("mode", "SUM MEAN MAX")
    inputs, seen = {**X, "mode": st.sampled_from(mode)}, []
    runs = [failure(lambda x, how: x.numpy() + (how is mode.MAX), inputs=inputs) for _ in range(2)]
    assert ["-r=" in str(found) for found in runs] == [False, True]
    failure(lambda x, how: seen.append(how) or x.numpy() + (how is mode.MAX), inputs=inputs, session=replayed(runs[1]))
    assert seen[0] is mode.MAX


@pytest.mark.parametrize("token", ["abc", "eNqLrlYqSk3OLEhVsqqOrY0FADBBBWk"])
def test_a_damaged_token_is_refused(check, token):
    with pytest.raises(ValueError, match="Copy the whole command again"):
        check(identity, session=Session(replay_token=token))


def test_a_launch_limit_is_shrunk_saved_and_replayed(failure, device, load_kernels):
    kernels, seen = load_kernels(source=SOURCE), []

    def forward(x):
        seen.append(x.size)
        y = device.empty(x.shape, x.dtype)
        kernels["copy"].launch((1, x.size), 1, x, y)
        return y

    found = failure(forward, dims={"n": (1, 100_000)})
    assert (found.kind, found.sizes) == ("launch", {"n": 65536})
    assert isinstance(found, ValueError)
    seen.clear()
    failure(forward, dims={"n": (1, 100_000)})
    assert seen[0] == 65536


def test_a_failure_that_needs_the_same_call_before_it(failure, kernel):
    first, second = (failure(kernel("wrong_from_the_second_call")) for _ in range(2))
    assert first.sizes == {"n": 10}
    assert "needs an earlier call: it passes alone, and fails after a call with the same inputs" in str(first)
    forward, seen = kernel("wrong_from_the_second_call"), []
    failure(lambda x: seen.append(x.size) or forward(x), session=replayed(second))
    assert seen[:2] == [10, 10]


def test_a_failure_that_needs_another_call_before_it(failure, kernel):
    assert "fails after a call with n=3" in str(failure(kernel("wrong_after_a_longer_one")))


def test_state_on_the_host_is_found_by_repeating_inputs(failure):
    seen = set()

    def forward(x):
        key = x.numpy().tobytes()
        return x.numpy() + (x.size > 40 and (key in seen or seen.add(key) is not None))

    assert "needs an earlier call: an example that had passed now fails too" in str(failure(forward))


def test_a_variable_that_the_op_fills_is_not_taken_for_state(failure, kernel, load_kernels):
    kernels = load_kernels(source=SOURCE)
    kernels.write_variable("factor", np.float32(1))
    found = failure(kernel("scaled", kernels))
    assert found.sizes == {"n": 41}
    assert "earlier" not in str(found)


@pytest.mark.parametrize("calls_left", range(4))
def test_a_gpu_that_is_lost_while_shrinking_does_not_hide_the_failure(emulator, monkeypatch, calls_left):
    kernels, late_calls = emulator.load_kernels(source=SOURCE), []
    write = kernels.write_variable

    def write_unless_lost(name, value):
        assert not emulator.lost
        write(name, value)

    def forward(x):
        y = emulator.empty(x.shape)
        kernels["scaled"].launch(1, 1, x, y, x.size)
        late_calls.extend([x.size] if late_calls or x.size > 40 else [])
        if len(late_calls) > calls_left:
            monkeypatch.setattr(emulator.backend, "lost", True)
            raise CheckFailure("misaligned", "The GPU has stopped.")
        return y

    write("factor", np.float32(1))
    monkeypatch.setattr(kernels, "write_variable", write_unless_lost)
    with pytest.raises(CheckFailure):
        CheckOp(emulator, Session)(forward, lambda x: x, inputs=X, dims={"n": (1, 100)})


def test_a_failure_that_never_comes_again_says_so(failure):
    calls = itertools.count()
    assert "not repeatable" in str(failure(lambda x: x.numpy() + (next(calls) == 5)))


def test_outputs_count_against_max_elements(check):
    def outer(x):
        assert x.size**2 <= 2**16
        return np.outer(x, x)

    report = check(lambda x: outer(x.numpy()), outer, dims={"n": (1, 16384)}, max_elements=2**16)
    assert "n was checked up to 256, not 16,384; raise max_elements to go further" in report.notes


def test_instructions_count_against_the_budget(check):
    def sizes(power):
        seen = []

        def forward(x):
            running_example.count_instructions(1000 * x.size**power)
            return seen.append(x.size) or x

        return seen, "\n".join(check(forward, dims={"n": (1, 16384)}).notes)

    (linear, few_notes), (quadratic, notes) = sizes(1), sizes(2)
    assert max(linear) == 16384
    assert "checked up to" not in few_notes
    assert len(quadratic) == len(linear)
    assert 2**32 < sum(1000 * size**2 for size in quadratic) <= 2**34
    assert "n was checked up to 2,048" in notes
    assert sizes(2)[0] == quadratic


def test_examples_that_cannot_be_smaller_are_thinned_with_a_note(check):
    report = check(lambda x: running_example.count_instructions(2**30) or x, dims={"n": 9})
    assert 8 <= report.examples <= 20
    assert any("as all take much work" in note for note in report.notes)


def test_every_option_of_a_choice_is_covered_printed_and_replayed(failure):
    options, seen = [f"BLOCK={block}" for block in range(40)], []

    def forward(x):
        seen.append(running_example.choose("config of k", options))
        return x.numpy() + (seen[-1] == 7 and x.size % 16 and x.size > 270)

    assert "smallest failing example: n=271, config of k: BLOCK=7\n" in str(failure(forward))
    seen.clear()
    failure(forward)
    assert seen[0] == 7
    assert running_example.choose("config of k", options) is None


def test_a_stage_adds_examples_whose_planted_values_shrink(failure, request):
    class Planting(Stage):
        def watching(self, example):
            self.last = example.recipe
            return super().watching(example)

        def recipes(self):
            yield replace(self.last, counts={"n": 99}, planted={"x": (1.1, 7.0, 1.2345, 1.3)})

    STAGES.append(Planting)
    request.addfinalizer(lambda: STAGES.remove(Planting))
    found = failure(lambda x: np.where(x.numpy() == np.float32(1.2345), 0, x.numpy()))
    assert "x: float32[1] [1.2345001]" in str(found)


def test_what_a_pass_left_out_is_noted(check, kernel, load_kernels):
    def notes(*arguments, **options):
        return "\n".join(check(*arguments, **options).notes)

    kernels = load_kernels(source=SOURCE)
    kernels.write_variable("factor", np.float32(1))
    assert notes(kernel("scaled", kernels), dims={"n": (1, 40)}) == ""
    assert "a check launched no" in notes(lambda x: x)
    assert "reference is the op itself" in notes(identity)
    assert "n has no upper bound, and its results were checked up to 4,097" in notes(identity, dims={"n": (1, None)})
    square = {"inputs": {"x": tensor("m n")}, "dims": {"m": (1, 99), "n": (1, 99)}}
    assert "upper bounds together" not in notes(identity, **square)
    assert "m and n were not checked at their upper bounds together" in notes(identity, **square, max_elements=9000)


@pytest.mark.parametrize("seed", range(5))
def test_an_argmax_that_skips_one_element_in_33(check_op, seed):
    def forward(x):
        values = x.numpy()
        skipped = (np.arange(values.size) % 33 == 20) & (np.arange(values.size) < values.size - 1)
        return np.where(skipped, -np.inf, values).argmax()

    options = {"inputs": {"x": tensor("n", low=-9, high=9)}, "dims": {"n": (1, 3000)}, "seed": seed}
    with pytest.raises(CheckFailure, match="wrong"):
        check_op(forward, np.argmax, **options)


@pytest.mark.parametrize("seed", range(3))
def test_an_argmax_that_breaks_ties_wrongly_only_between_many_blocks(check_op, seed):
    def forward(x):
        values = x.numpy()
        ties = np.flatnonzero(values == values.max())
        return ties[-1] if values.size > 2**16 and ties.size > values.size // 8 else ties[0]

    options = {"inputs": {"x": tensor("n", low=-9, high=9)}, "dims": {"n": (1, 2**20)}, "seed": seed}
    with pytest.raises(CheckFailure, match="wrong"):
        check_op(forward, np.argmax, **options)


def test_only_a_selection_gets_more_examples(check_op):
    options = {"inputs": {"x": tensor("n", low=-9, high=9)}, "dims": {"n": (1, 3000)}, "seed": 0}
    total, top = (check_op(lambda x, f=f: f(x.numpy()), f, **options).examples for f in (np.sum, np.max))
    assert top == total + 160
