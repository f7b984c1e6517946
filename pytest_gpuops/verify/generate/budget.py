"""Bounds the work of a check, in output elements and executed instructions.

The plan knows only the sizes of the inputs, but an outer product's output and attention's work grow with the square of
a size. So each example's work is predicted from the examples that have run, and one that would take more than its share
is made smaller. Seconds play no part, so that a seed fixes the examples on any machine.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...running_example import Record
from ...spec.dimensions import Counts
from .examples import Domain, Recipe
from .plan import DEFAULT_MAX_ELEMENTS, FEWEST_EXAMPLES, Planner

# Instructions, summed over threads. The emulator takes about half a minute for them.
_WORK_OF_A_CHECK = 2**34
_USUAL_EXAMPLES = 1024
# Computing and judging an output element on the host takes about as long as emulating this many instructions.
_WORK_PER_OUTPUT = 512
# Most checks need only a sliver of the budget. Until this share is spent, any example may take the second share.
_GENEROUS_UNTIL, _GENEROUS_SHARE = 1 / 4, 1 / 32
# How strongly a prediction assumes that work is linear in a size, where the examples do not say.
_PULL_TOWARD_LINEAR = 1e-3
# The rough bound looks at this many examples, and takes work to grow with at most this power of a size.
_LATEST, _STEEPEST_POWER = 4, 3
_LARGEST_LOGARITHM = 100.0


class Budget:
    def __init__(self, domain: Domain, planner: Planner, recipes: Sequence[Recipe]) -> None:
        self._domain = domain
        self._planner = planner
        self._total = _WORK_OF_A_CHECK * max(planner.max_elements / DEFAULT_MAX_ELEMENTS, 1)
        self._total *= max(len(recipes) / _USUAL_EXAMPLES, 1)
        self._spent = 0.0
        self._all_weight = self._weight_left = sum(recipe.weight for recipe in recipes)
        # For each example that has run: the logarithms of its sizes, and of its outputs and instructions.
        self._sizes: list[list[float]] = []
        self._measured: list[list[float]] = []
        self.skipped = 0

    def afford(self, recipe: Recipe) -> Recipe | None:
        """The recipe, with smaller sizes if need be. None if even the smallest are too costly by now."""
        left = max(self._total - self._spent, 1)
        limit = left * recipe.weight / self._weight_left if self._weight_left >= recipe.weight else 0
        if not limit or self._spent < _GENEROUS_UNTIL * self._total:
            limit = max(limit, _GENEROUS_SHARE * self._total)
        self._weight_left -= recipe.weight

        def overshoot(counts: Counts, estimate: Callable[[Counts], tuple[float, float]] = self._predict) -> float:
            outputs, instructions = estimate(counts)
            too_many = outputs / max(self._planner.max_elements, self._domain.elements(counts))
            return max(too_many, self._work(counts, outputs, instructions) / limit)

        counts = recipe.counts
        if recipe.stage or not self._sizes or overshoot(counts, self._at_most) <= 1 or overshoot(counts) <= 1:
            return recipe
        for keep in (recipe.focus, None):
            counts = self._planner.within(counts, 1, keep, cost=overshoot) or counts
        # Where nothing is cheap enough, spread the examples that do run evenly over the plan.
        on_schedule = self._spent <= self._total * (1 - self._weight_left / self._all_weight)
        if overshoot(counts) <= 1 or on_schedule or len(self._sizes) < FEWEST_EXAMPLES:
            return replace(recipe, counts=counts)
        self.skipped += 1
        return None

    def charge(self, recipe: Recipe, record: Record) -> None:
        if recipe.stage:
            return
        self._spent += self._work(recipe.counts, record.output_elements, record.instructions)
        if 0 not in recipe.counts.values():
            amounts = record.output_elements, record.instructions
            self._sizes.append([math.log(size) for size in recipe.counts.values()])
            self._measured.append([math.log(max(amount, 1)) for amount in amounts])

    def _work(self, counts: Counts, outputs: float, instructions: float) -> float:
        """The plan has already paid for as many outputs as there are inputs."""
        return instructions + _WORK_PER_OUTPUT * max(outputs - self._domain.elements(counts), 0)

    def _at_most(self, counts: Counts) -> tuple[float, float]:
        """A rough bound on `_predict` from the latest examples, which shows at little cost that most are affordable."""
        wanted = [math.log(max(size, 1)) for size in counts.values()]
        outputs = instructions = _LARGEST_LOGARITHM
        for sizes, measured in zip(self._sizes[-_LATEST:], self._measured[-_LATEST:], strict=True):
            growth = _STEEPEST_POWER * sum(new - old for new, old in zip(wanted, sizes, strict=True) if new > old)
            outputs, instructions = min(outputs, measured[0] + growth), min(instructions, measured[1] + growth)
        return round(math.exp(outputs)), round(math.exp(instructions))

    def _predict(self, counts: Counts) -> tuple[float, float]:
        """Outputs and instructions, each fitted as a product of powers of the sizes. Nearby examples count most."""
        measured = np.array(self._measured)
        offsets = np.array(self._sizes) - [math.log(max(size, 1)) for size in counts.values()]
        weights = (1 + (offsets**2).sum(axis=1, keepdims=True)) ** -2
        weights /= weights.max()
        terms = np.hstack([np.ones_like(weights), offsets]) * weights
        pull = _PULL_TOWARD_LINEAR * np.eye(1 + len(counts))[1:]
        wanted = np.vstack([measured * weights, np.outer(pull.sum(axis=1), measured.any(axis=0))])
        fitted = np.linalg.lstsq(np.vstack([terms, pull]), wanted, rcond=None)[0]
        # Rounded, so that the last bits of the fit, which differ between machines, decide nothing.
        outputs, instructions = np.exp(np.minimum(fitted[0], _LARGEST_LOGARITHM)).round()
        return outputs, instructions
