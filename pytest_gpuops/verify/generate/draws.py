"""Lets Hypothesis draw, shrink and redraw the values of strategies.

Hypothesis never runs a check's examples, since a kernel may be slow, flaky or fatal. It draws values beforehand, and
shrinks them afterwards. All of a check's strategies are drawn together, so `st.shared` works across inputs.
"""

import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.control import current_build_context
from hypothesis.core import encode_failure
from hypothesis.errors import DidNotReproduce, HypothesisException, Unsatisfiable

from ... import run_notes

# An input with this few values is a flag. Flags are tried in every combination, up to the second limit.
_FLAG_VALUES = 8
MAX_COMBINATIONS = 256
_DRAWS_TO_FIND_COMBINATIONS = 1024
_FEWEST_DRAWS, _TRIAL_DRAWS = 64, 20
_BYTES_OF_ALL_DRAWS = 2**26


class Draw(NamedTuple):
    value: Any
    # Hypothesis's encoding of the choices that made the value, as `@reproduce_failure` takes it.
    blob: str


class _StillFails(Exception):
    pass


class Draws:
    """About `count` values of the inputs that are strategies. There are fewer if the strategies have no more."""

    def __init__(self, strategies: Mapping[str, st.SearchStrategy[Any]], seed: int, count: int) -> None:
        self._strategy = st.fixed_dictionaries(dict(strategies))
        self._seed = seed
        # Draws are made ahead, so a strategy of large arrays gets fewer, which the examples then share.
        trial = sample(self._strategy, seed, _TRIAL_DRAWS) if strategies else []
        largest = max((getattr(value, "nbytes", 0) for draw in trial for value in draw.value.values()), default=0)
        most = max(_BYTES_OF_ALL_DRAWS // max(largest, 1), _TRIAL_DRAWS)
        self._count = min(max(count, _FEWEST_DRAWS), most)
        self.all = sample(self._strategy, seed, self._count) if strategies else [Draw({}, "")]
        flags, possible = self._find_flags()
        if len(self.combinations) < possible <= MAX_COMBINATIONS and len(self.all) >= self._count:
            self._count = max(self._count, min(32 * possible, _DRAWS_TO_FIND_COMBINATIONS, most))
            self.all = sample(self._strategy, seed, self._count)
            flags, possible = self._find_flags()
        if len(self.combinations) < possible and len(self.all) >= self._count:
            run_notes.note(f"{', '.join(flags)} were not tried in all of their {possible:,} combinations")

    def _find_flags(self) -> tuple[list[str], int]:
        """Keep one draw for each combination of flags. Return the flags, and how many combinations they may have."""
        texts = [
            {name: repr(value) for name, value in draw.value.items() if not getattr(value, "ndim", 0)}
            for draw in self.all
        ]
        values = {name: {text.get(name) for text in texts} for name in texts[0]}
        flags = [name for name, seen in values.items() if len(seen) <= _FLAG_VALUES and None not in seen]
        keys = (tuple(text[name] for name in flags) for text in texts)
        self.combinations = list(dict(zip(keys, self.all, strict=True)).values())[:MAX_COMBINATIONS]
        return flags, math.prod(len(values[name]) for name in flags)

    def shrink(self, fails: Callable[[Draw], bool]) -> bool:
        """Draw the same values again until one fails, and shrink it. The last failing call has the simplest values.

        Return False if none failed, as may happen when the failure was saved by a run with another seed.
        """

        def test(draw: Draw) -> None:
            if fails(draw):
                raise _StillFails

        try:
            _run(self._strategy, test, hypothesis.seed(self._seed), self._count, Phase.shrink)
        except _StillFails:
            return True
        except HypothesisException:
            pass  # A strategy that is not repeatable must not hide the failure in hand.
        return False


def sample(strategy: st.SearchStrategy[Any], seed: int, count: int) -> list[Draw]:
    """The first is the simplest."""
    drawn: list[Draw] = []
    try:
        _run(strategy, drawn.append, hypothesis.seed(seed), max(count, 1))
    except Unsatisfiable:
        raise ValueError("A Hypothesis strategy in inputs= gives no value. Loosen its filter.") from None
    return drawn


def redraw(strategies: Mapping[str, st.SearchStrategy[Any]], blob: str) -> Mapping[str, Any]:
    """The values that `blob` stands for. Raise ValueError if it does not fit the strategies."""
    drawn: list[Draw] = []
    reproduce = hypothesis.reproduce_failure(hypothesis.__version__, blob.encode())
    with suppress(DidNotReproduce, HypothesisException):
        _run(st.fixed_dictionaries(dict(strategies)), drawn.append, reproduce, 1)
    if not drawn:
        raise ValueError("The strategies cannot draw the saved values.")
    values: Mapping[str, Any] = drawn[0].value
    return values


def _run(strategy: st.SearchStrategy[Any], test: Callable[[Draw], None], source: Any, count: int, *more: Phase) -> None:
    @settings(
        max_examples=count,
        phases=[Phase.generate, *more],
        backend="hypothesis",
        database=None,
        deadline=None,
        print_blob=False,
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def run(value: Any) -> None:
        data: Any = current_build_context().data
        test(Draw(value, encode_failure(data.buffer if hasattr(data, "buffer") else data.choices).decode()))

    with _same_in_every_process(), _without_a_global_generator():
        source(run)()


@contextmanager
def _without_a_global_generator() -> Iterator[None]:
    """We always give a seed. To set up its own generator, Hypothesis walks the whole heap: 0.2 s beside PyTorch."""
    state, name = getattr(hypothesis.core, "threadlocal", None), "_hypothesis_global_random"
    with ExitStack() as stack:
        if getattr(state, name, False) is None:
            stack.callback(setattr, state, name, None)
            setattr(state, name, random.Random(0))
        yield


def _same_in_every_process() -> AbstractContextManager[object]:
    """Keep Hypothesis from drawing the literals of imported modules, which differ when a test runs alone."""
    providers: Any = sys.modules.get("hypothesis.internal.conjecture.providers")
    if not all(hasattr(providers, name) for name in ("Constants", "CONSTANTS_CACHE", "_get_local_constants")):
        return nullcontext()
    return mock.patch.multiple(providers, _get_local_constants=providers.Constants, CONSTANTS_CACHE={})
