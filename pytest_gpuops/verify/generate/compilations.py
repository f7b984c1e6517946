"""Bounds how often a check compiles a Triton kernel, by moving examples to sizes that it has compiled for."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ... import run_notes, running_example
from ...errors import Abandoned
from ...interop.triton import budget
from ..judge import Judge
from .examples import Domain, Example, Recipe
from .few_shapes import nearest_shape
from .plan import Planner
from .stage import Stage

_EXAMPLES_FOR_ANOTHER_VARIANT = 100  # so that a longer hunt compiles more
_VARIANTS_FOR_LATER_STAGES = 2  # of each kernel, for the sizes that its own comparisons suggest


def _classes(recipe: Recipe) -> tuple[object, ...]:
    return recipe.dtype_index, *((size == 1, size % 16 == 0) for size in recipe.counts.values())


class FewCompilations(Stage):
    """interop/triton/budget.py abandons an example that needs a dull variant. Its values are then tried elsewhere."""

    def __init__(self, domain: Domain, planner: Planner, judge: Judge, rng: np.random.Generator) -> None:
        super().__init__(domain, planner, judge, rng)
        self._budget = budget.Budget()
        self._planned = 0
        self._required: Recipe | None = None
        self._is_substituting = False
        self._extremes: set[tuple[str, int]] = set()
        self._passed = 0
        # Of the recipes that passed: the first of each shape, and those that chose a config, by their `_classes`.
        self._models: dict[tuple[object, ...], Recipe] = {}
        self._with_choices: dict[tuple[object, ...], list[Recipe]] = defaultdict(list)
        self._abandoned: list[Recipe] = []

    def adjust(self, recipe: Recipe) -> Recipe:
        """The first example at each upper bound, and just below it, is compiled whatever that costs."""
        self._planned += 1
        self._budget.free = budget.FREE_VARIANTS + self._planned // _EXAMPLES_FOR_ANOTHER_VARIANT
        extremes = {(name, size) for name, size in recipe.counts.items() if size >= self.planner.tops[name] - 1}
        self._required = None if extremes <= self._extremes else recipe
        self._extremes |= extremes
        return recipe

    @contextmanager
    def watching(self, example: Example) -> Iterator[None]:
        __tracebackhide__ = True
        recipe = example.recipe
        self._budget.may_abandon = recipe is not None and not self._is_required(recipe)
        try:
            with budget.spending(self._budget):
                yield
        except Abandoned:
            self._abandoned += [recipe] if recipe else []
            raise
        if recipe:
            choices = running_example.choices_made()
            model = recipe if choices == recipe.choices else replace(recipe, choices=choices)
            self._passed += 1
            self._models.setdefault((model.dtype_index, *model.counts.items()), model)
            self._with_choices[_classes(model)] += [model] if choices else []

    def _is_required(self, recipe: Recipe) -> bool:
        """The search adds recipes that name their choices, to cover each autotune config."""
        if recipe.choices:
            return not self._is_substituting
        # Another stage may have changed the recipe since `adjust`, but not its seed.
        return self._required is not None and recipe.seed == self._required.seed

    def recipes(self) -> Iterator[Recipe]:
        self._required, self._is_substituting = None, True
        for recipe in list(self._abandoned):
            for substitute in filter(None, (self._with_other_choices(recipe), self._moved(recipe))):
                passed = self._passed
                yield substitute
                if self._passed > passed:
                    break
        self._budget.allow_more(_VARIANTS_FOR_LATER_STAGES)

    def _with_other_choices(self, recipe: Recipe) -> Recipe | None:
        """Another autotune config may have been compiled for sizes like these."""
        alike = self._with_choices[_classes(recipe)]
        return replace(recipe, choices=alike[int(self.rng.integers(len(alike)))].choices) if alike else None

    def _moved(self, recipe: Recipe) -> Recipe | None:
        # What the kernel may be specialised on, besides the sizes, comes from the model too.
        model = nearest_shape(recipe, list(self._models.values()))
        return model and replace(model, styles=recipe.styles, twins=recipe.twins, twice=False)

    def finish(self) -> None:
        if self._abandoned:
            run_notes.note(
                "some examples shared their sizes with others, so that Triton compiled each kind of variant "
                "but not every one; sizes in examples= are always compiled"
            )
