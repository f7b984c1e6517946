"""Runs one example at a time, for the search and for the shrinker."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from ...errors import Abandoned, CheckFailure
from ...running_example import Record, Variable, recording
from ..judge import Judge
from .examples import Domain, Example, Recipe
from .stage import Stage


@dataclass(frozen=True)
class Outcome:
    # With the choices that the op asked for as it ran.
    example: Example
    failure: CheckFailure | None
    record: Record


class Runner:
    def __init__(self, domain: Domain, judge: Judge, stages: Sequence[Stage]) -> None:
        self._domain = domain
        self._judge = judge
        self._stages = stages
        self._variables: dict[Hashable, Variable] = {}
        # How often each (label, option) of `running_example.choose` has been taken.
        self.taken: Counter[tuple[str, str]] = Counter()
        # For each run: did it fail, and how many seconds did it take?
        self.log: list[tuple[bool, float]] = []

    @property
    def lost(self) -> bool:
        return self._judge.subject.lost

    def run(self, given: Recipe | Example, *, watched: bool = False, plain: bool = False) -> Outcome:
        """`watched` shows the example to the stages. `plain` leaves out the other ways of calling the op."""
        __tracebackhide__ = True
        start = time.perf_counter()
        record = Record(given.seed, dict(given.choices), self.taken, variables=self._variables)
        with recording(record), ExitStack() as watchers:
            if isinstance(given, Recipe) and given.stage:
                example, failure = next(stage for stage in self._stages if stage.name == given.stage).trial(given)
            else:
                example = self._domain.build(given) if isinstance(given, Recipe) else given
                for stage in self._stages if watched else ():
                    watchers.enter_context(stage.watching(example))
                try:
                    failure = (self._plain_judge() if plain else self._judge).failure(example)
                except Abandoned:
                    self.taken.update(record.choices.items())  # Or every later example would make the same choices.
                    raise
        self.log.append((failure is not None, time.perf_counter() - start))
        choices = {label: record.choices[label] for label in record.offered}
        if choices != example.choices:
            recipe = example.recipe and replace(example.recipe, choices=choices)
            example = replace(example, recipe=recipe, choices=choices)
        return Outcome(example, failure, record)

    def _plain_judge(self) -> Judge:
        return Judge(**{field.name: getattr(self._judge, field.name) for field in fields(Judge)})

    def reset(self) -> None:
        """Put the kernels' variables back as the check first found them."""
        self._write([(variable, variable.initial) for variable in self._variables.values()])

    def snapshot(self) -> Callable[[], None]:
        """A function that puts the kernels' variables back as they are now."""
        return partial(self._write, [(variable, variable.read()) for variable in self._variables.values()])

    def _write(self, values: Sequence[tuple[Variable, Any]]) -> None:
        """Nothing can be written once a fault has ended the use of the GPU, and an error here would hide that fault."""
        for variable, value in () if self.lost else values:
            variable.write(value)
