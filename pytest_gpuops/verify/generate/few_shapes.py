"""Moves a check's examples onto few shapes, for a framework that compiles anew for each."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations

from ...spec.shapes import ANY_RANK
from .examples import Recipe

_LARGEST_TILE = 128


def on_few_shapes(recipes: Sequence[Recipe]) -> list[Recipe]:
    """Every kind of size and every kind of values still occurs, but not in every combination.

    Each recipe has traits, such as "cols is an odd size near 100". A few recipes that have all the traits between them
    become models, and every other recipe takes the shape of the nearest model.
    """
    tops = {name: max(recipe.counts[name] for recipe in recipes) for name in recipes[0].counts}
    traits = [_traits(recipe, tops) for recipe in recipes]
    missing = set().union(*traits)
    models: list[Recipe] = []
    while missing:
        best = max(range(len(recipes)), key=lambda place: len(traits[place] & missing))
        missing -= traits[best]
        models.append(recipes[best])
    pairs = ((recipe, nearest_shape(recipe, models) or recipe) for recipe in recipes)
    moved = (replace(recipe, counts=model.counts, rank=model.rank, seed=model.seed) for recipe, model in pairs)
    return list({repr(recipe): recipe for recipe in moved}.values())


def _traits(recipe: Recipe, tops: dict[str, int]) -> set[object]:
    sizes = list(recipe.counts.values())
    is_irregular = min(sizes, default=2) > 1 and len(set(sizes)) == len(sizes)
    scale = math.prod(sizes).bit_length() // 5
    traits: set[object] = {("dtype", recipe.dtype_index, scale, is_irregular, all(size % 2 for size in sizes))}
    for name, size in recipe.counts.items():
        if size < 4 or size >= tops[name] - 1:
            traits.add((name, size))
        else:
            # Is it a whole number of vectors, and of warps? Is it a power of two?
            traits.add((name, size.bit_length() // 2, size % 4 == 0, size % 32 == 0 or size.bit_count() == 1))
    large = [name for name, size in recipe.counts.items() if size > _LARGEST_TILE]
    traits.update(("large together", *pair) for pair in combinations(large, 2))
    if ANY_RANK in recipe.counts:
        traits.add(("rank", recipe.rank))
    return traits


@lru_cache(1024)
def _logarithm(size: int) -> float:
    return math.log(size + 0.1)


def nearest_shape(recipe: Recipe, models: Sequence[Recipe]) -> Recipe | None:
    """The model with the recipe's dtypes and the nearest sizes, with a seed for the recipe's values."""

    wanted = [_logarithm(size) for size in recipe.counts.values()]

    def distance(model: Recipe) -> tuple[float, bool]:
        own = map(_logarithm, map(model.counts.get, recipe.counts))
        return sum(map(abs, map(operator.sub, own, wanted))), model is not recipe

    model = min((model for model in models if model.dtype_index == recipe.dtype_index), key=distance, default=None)
    # The seed also decides how "..." is split into axes.
    return model if model is None or ANY_RANK in recipe.counts else replace(model, seed=recipe.seed)
