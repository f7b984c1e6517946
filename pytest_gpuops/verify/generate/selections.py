"""Gives more examples to an op that picks a few elements out of many, as a maximum does.

A sum that skips one element in 30 is wrong in every example. An argmax that does so is wrong in one example in 30.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import numpy as np

from ...spec.formats import distance
from ..judge import Judge
from ..reference import BadReference, Oracle
from .examples import Domain, Example, Recipe
from .plan import Planner
from .stage import Stage
from .styles import ORDINARY

# How many examples of each cost, in elements. The small ones outlast a warp, and the large ones need many blocks.
_SMALL, _LARGE = range(33, 2**12), range(2**15 + 1, 2**19)
_EXAMPLES = {_SMALL: 160, _LARGE: 24}
# A tie between the winners of many blocks is broken by other code than one within a block.
_STYLES_WITH_TIES = ("constant", "tied")
_INPUTS_FOR_EACH_OUTPUT = 16
# An op selects if its outputs stay the same when most of these few elements change a little, one at a time.
_TRIALS, _NUDGE = 8, 2.0**-10


class Selections(Stage):
    def __init__(self, domain: Domain, planner: Planner, judge: Judge, rng: np.random.Generator) -> None:
        super().__init__(domain, planner, judge, rng)
        self._models: dict[range, list[Recipe]] = {costs: [] for costs in _EXAMPLES}

    def watching(self, example: Example) -> AbstractContextManager[object]:
        for costs, models in self._models.items():
            if example.recipe and self.domain.tensors and self.domain.cost(example.recipe.counts) in costs:
                models.append(example.recipe)
        return nullcontext()

    def recipes(self) -> Iterator[Recipe]:
        """At sizes that have run already, so that nothing is compiled anew."""
        longest = max(self._models[_SMALL], key=lambda model: max(model.counts.values(), default=0), default=None)
        if longest and self._selects(self.domain.build(self._varied(longest))):
            for costs, models in self._models.items():
                places = self.rng.integers(len(models), size=_EXAMPLES[costs]) if models else ()
                yield from [self._varied(models[place]) for place in places]
            if largest := max(self._models[_LARGE], key=lambda model: self.domain.cost(model.counts), default=None):
                yield from [self._varied(largest, style) for style in _STYLES_WITH_TIES]

    def _varied(self, model: Recipe, style: str = ORDINARY) -> Recipe:
        styles, seed = dict.fromkeys(model.styles, style), int(self.rng.integers(2**32))
        return replace(model, styles=styles, seed=seed, twins=False, twice=False, planted={}, weight=1)

    def _selects(self, example: Example) -> bool:
        with suppress(BadReference), np.errstate(all="ignore"):
            oracle = Oracle(self.judge.reference, example)
            name, values = max({**oracle.arrays, **oracle.point}.items(), key=lambda entry: entry[1].size)
            if not values.size or values.size < _INPUTS_FOR_EACH_OUTPUT * sum(
                output.size for output in oracle.expected
            ):
                return False
            unnoticed = 0
            for position in self.rng.integers(values.size, size=_TRIALS):
                moved = values.copy()
                old = moved.flat[position]
                moved.flat[position] = old * (1 + _NUDGE) if name in oracle.point else old ^ values.dtype.type(1)
                outputs = oracle.at({name: moved})
                unnoticed += bool(outputs) and not any(map(np.any, map(distance, outputs or (), oracle.expected)))
            return unnoticed > _TRIALS // 2
        return False
