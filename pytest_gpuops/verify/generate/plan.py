"""Chooses the examples of a check: the corners that every run covers, then random ones."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, cycle
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from ... import run_notes
from ...errors import Unsupported
from ...spec.dimensions import LARGEST, Counts
from ...spec.shapes import ANY_RANK
from ...spec.tensor import Span
from .combinations import equal, flag_combinations, large_together, spread, varying
from .draws import Draws, sample
from .examples import Domain, Recipe
from .styles import ORDINARY, STYLES

DEFAULT_MAX_ELEMENTS = 2**25
DEFAULT_RANDOM_EXAMPLES = 20
FEWEST_EXAMPLES = 8
# Costs of an example, in elements.
_SMALL, _MEDIUM, _LARGE = 2**12, 2**14, 2**17
_OFFSETS = (0, 1, 0, 2, 3)

# Sizes around the widths of vectors, warps, tiles and blocks.
BOUNDARY_SIZES = sorted(
    {*range(10), 12, 15, 16, 17, 24, 31, 48, 63, 96, 100, 127, 192, 255, 384, 768, 1000, 1023, 3000}
    | {97, 385, 769}  # One past tiles of three times a power of two.
    | {2**power + extra for power in range(5, 13) for extra in (0, 1)}
    | {2**power + 1 for power in (13, 14, 15, *range(16, 40, 2))}
)
# The first input near its upper bound and the others near their lower ones, so that products are most negative.
_OPPOSED = "opposed"
_SWEEP_STYLES = (ORDINARY, "uniform", "positive", ORDINARY, "last_stands_out", "negative", "tied")
# Shares of the budget of work, where most examples have 1.
_WEIGHT_OF_A_BOUND, _WEIGHT_OF_A_LARGE_ONE = 128, 8
# A style, how many sizes to step back from an upper bound, which is usually round, and a weight.
_ALWAYS_AT_THE_BOUND = (
    (ORDINARY, 0, _WEIGHT_OF_A_BOUND),
    ("last_stands_out", 1, _WEIGHT_OF_A_LARGE_ONE),
    ("near_high", 0, _WEIGHT_OF_A_LARGE_ONE),
)


class _Corner(NamedTuple):
    counts: Counts | None
    style: str = ORDINARY
    focus: str | None = None
    weight: int = 1


@dataclass(frozen=True)
class Plan:
    recipes: Sequence[Recipe]
    draws: Draws


class Planner:
    """Lists a check's recipes before any runs.

    Sizes start as wishes, which `within` turns into the nearest allowed sizes that are cheap enough. To add a corner of
    sizes, yield it from `_size_corners`. A corner of values is an entry of `STYLES`.
    """

    def __init__(self, domain: Domain, max_elements: int) -> None:
        self._domain = domain
        self.max_elements = max_elements
        self._names = domain.dimensions.names
        uniform_wishes = [dict.fromkeys(self._names, size) for size in (*BOUNDARY_SIZES, LARGEST)]
        mixed_wishes = [{**uniform_wishes[1], name: LARGEST} for name in self._names]
        allowed = [counts for wishes in (*uniform_wishes, *mixed_wishes) if (counts := domain.fit(wishes)) is not None]
        if not allowed:
            raise ValueError("No sizes satisfy dims and the inputs' bounds together. Check the functions in dims.")
        self.smallest = min(allowed, key=domain.elements)
        # The largest that each size can be.
        self.tops = {name: max(counts[name] for counts in allowed) for name in self._names}
        self.varying = varying(domain, self.tops)
        # Whether inputs may start past their natural alignment. `plan` sets it.
        self.unaligned = False
        # Whether they may if a kernel tests their alignment. Only `unaligned=False` forbids that.
        self.may_shift = False
        if domain.elements(self.smallest) > max_elements:
            raise Unsupported(
                f"The smallest inputs that this test allows have {domain.elements(self.smallest):,} elements, past the "
                f"budget of {max_elements:,}. Allow smaller sizes in dims, or raise max_elements."
            )

    def within(
        self, wishes: Counts, budget: int, keep: str | None = None, cost: Callable[[Counts], float] | None = None
    ) -> Counts | None:
        """Halve the largest wishes, except that for `keep`, until the cost fits `budget` or none can shrink."""
        wishes = {name: min(wishes[name], self.tops[name]) for name in self._names}
        parents = self._domain.dimensions.parents[keep] if keep else ()
        wishes.update({parent: max(wishes[parent], wishes[keep]) for parent in parents if keep})
        counts = self._domain.fit(wishes)
        while counts is not None and (cost or self._domain.cost)(counts) > budget:
            shrinkable = [name for name in self._names if name not in (keep, *parents) and wishes[name] > 1]
            if not shrinkable:
                break
            largest = max(shrinkable, key=wishes.__getitem__)
            # An odd size stays odd, so that it still leaves a tail.
            wishes[largest] = wishes[largest] // 2 | wishes[largest] % 2
            counts = self._domain.fit(wishes) or counts
        return counts if counts is not None and self._domain.elements(counts) <= self.max_elements else None

    def recipes(self, *, with_strategies: bool = True) -> st.SearchStrategy[Recipe]:
        """Random recipes, whose sizes and styles shrink toward the simplest."""
        sizes = {
            name: st.sampled_from([size for size in BOUNDARY_SIZES if size <= top]) | st.integers(0, min(top, _LARGE))
            for name, top in self.tops.items()
        }
        return st.builds(
            Recipe,
            counts=st.fixed_dictionaries(sizes).map(lambda wishes: self.within(wishes, 2 * _MEDIUM) or self.smallest),
            styles=st.fixed_dictionaries(dict.fromkeys(self._domain.tensors, st.sampled_from(list(STYLES)))),
            seed=st.integers(0, 2**32 - 1),
            rank=st.integers(*self._domain.ranks),
            dtype_index=st.integers(0, self._domain.dtype_count - 1),
            drawn=st.fixed_dictionaries(self._domain.strategies if with_strategies else {}),
        )

    def plan(self, seed: int, random_count: int, *, unaligned: bool | None) -> Plan:
        """Corners and random recipes. The costly ones come last, since most faults show in a cheap one."""
        self.unaligned, self.may_shift = bool(unaligned), unaligned is not False
        rng = np.random.default_rng(seed)
        corners = [recipe for index in range(self._domain.dtypes_in_step) for recipe in self._corners(rng, index)]
        randoms = [draw.value for draw in sample(self.recipes(with_strategies=False), seed, random_count)]
        randoms = randoms[:random_count]
        draws = Draws(self._domain.strategies, seed, len(corners) + len(randoms))
        chosen = [draws.all[0], *spread(draws.all, len(corners) + len(randoms) - 1, rng)]
        for draw, dtype_index, fixed, style in flag_combinations(self._domain, draws.combinations, rng):
            counts = self._domain.fit({**self._random_sizes(17, 300, rng), **fixed}) or self.smallest
            chosen.insert(len(corners), draw)
            corners.append(Recipe(counts, _for_all(self._domain.tensors, style), 0, dtype_index=dtype_index))
        low, high = self._domain.ranks
        ranks = cycle(range(low, high + 1))
        corners = [replace(each, rank=low if each.counts.get(ANY_RANK) == 1 else next(ranks)) for each in corners]
        recipes = [
            replace(
                recipe,
                seed=int(rng.integers(2**32)),
                offset=int(rng.choice(_OFFSETS)) if unaligned else 0,
                drawn=draw.value,
                draw_blob=draw.blob,
            )
            for recipe, draw in zip((*corners, *randoms), chosen, strict=True)
        ]
        recipes[: len(corners)] = self._with_repeats(recipes[: len(corners)])
        recipes.sort(key=lambda recipe: max(self._domain.cost(recipe.counts), 2 * _MEDIUM))
        return Plan(self._thinned(recipes, random_count), draws)

    def _with_repeats(self, recipes: Sequence[Recipe]) -> Iterator[Recipe]:
        """Run a small, a medium and a large example twice, then with new values, to show what calls leave behind."""
        plain = [recipe for recipe in recipes if set(recipe.styles.values()) <= {ORDINARY}]
        chosen = [
            min(plain, key=lambda recipe: abs(math.log((self._domain.cost(recipe.counts) + 0.1) / cost)))
            for cost in ((2**6, 2**11, 2 * _MEDIUM) if plain else ())
        ]
        for recipe in recipes:
            if any(recipe is each for each in chosen):
                yield from (replace(recipe, twice=True), replace(recipe, seed=recipe.seed + 1, weight=1))
            else:
                yield recipe

    def _thinned(self, recipes: list[Recipe], random_count: int) -> list[Recipe]:
        """Where even the smallest example is large, there is no time for all the corners."""
        affordable = FEWEST_EXAMPLES + random_count * (random_count > DEFAULT_RANDOM_EXAMPLES)
        affordable += self.max_elements // max(self._domain.cost(self.smallest), 1)
        if len(recipes) <= affordable:
            return recipes
        run_notes.note(f"a check ran {affordable} of its {len(recipes)} examples, as all are large; see max_elements")
        return [recipes[place] for place in np.linspace(0, len(recipes) - 1, affordable).round().astype(int)]

    def _corners(self, rng: np.random.Generator, dtype_index: int) -> Iterator[Recipe]:
        spans = {name: self._domain.span(name, dtype_index, self.tops) for name in self._domain.tensors}
        for counts, style, focus, weight in self._size_corners(rng, with_pairs=dtype_index == 0):
            if counts is not None and (style == ORDINARY or any(_applies(style, span) for span in spans.values())):
                yield Recipe(counts, _for_all(spans, style), 0, dtype_index=dtype_index, focus=focus, weight=weight)
        for styles, twins in _value_corners(spans):
            shared = len(set(styles.values())) == 1
            for low, high in ((2, 8), (33, 300)) if shared else ((2, 80),):
                yield Recipe(self._random_sizes(low, high, rng), styles, 0, dtype_index=dtype_index, twins=twins)

    def _random_sizes(self, low: int, high: int, rng: np.random.Generator) -> Counts:
        wishes = {name: round(math.exp(rng.uniform(math.log(low), math.log(high)))) for name in self._names}
        if ANY_RANK in wishes:
            wishes[ANY_RANK] **= 2
        keep = self._names[rng.integers(len(self._names))] if self._names else None
        return self.within(wishes, _SMALL, None if keep == ANY_RANK else keep) or self.smallest

    def _any_of(self, sizes: Sequence[int], rng: np.random.Generator) -> Counts:
        return {name: int(rng.choice(sizes)) for name in self._names}

    def _size_corners(self, rng: np.random.Generator, *, with_pairs: bool) -> Iterator[_Corner]:
        for size in (3, 1, 2, 0, 4, 32, 33, 64, 67):
            yield _Corner(self.within(dict.fromkeys(self._names, size), _LARGE))
        styles = cycle(rng.permutation(_SWEEP_STYLES).tolist())
        for name in self._names:
            fitted = (self._domain.fit({**self.tops, name: wish}) for wish in BOUNDARY_SIZES if wish < self.tops[name])
            sizes = sorted({counts[name] for counts in fitted if counts is not None})
            for size in sizes:
                others, style = self._any_of((1, 2, 3, 5, 8, 17, 33, 70), rng), next(styles)
                # The longest is one past a power of two. In so long a sum, that element would be lost in the rounding.
                style = "last_stands_out" if size == sizes[-1] > _LARGE else style
                yield _Corner(self._focused(name, size, others, _SMALL), style, name)
            yield from self._at_the_bound(name, rng)
        if len(self._names) > 1:
            # A default bound is our guess, and deserves less time than one that the author wrote.
            largest = self.max_elements // (8 if self._domain.dimensions.bounded >= set(self._names) else 32)
            yield _Corner(self.within(self.tops, largest), weight=2 * _WEIGHT_OF_A_LARGE_ONE)
            yield _Corner(self.within({name: top - 1 for name, top in self.tops.items()}, _LARGE), "positive")
            for style in (ORDINARY, "uniform", "tied"):
                wishes = {name: int(rng.integers(top // 2, top + 1)) for name, top in self.tops.items()}
                yield _Corner(self.within(wishes, _LARGE // 2), style)
            yield from self._pairs(largest, rng) if with_pairs else ()

    def _pairs(self, largest: int, rng: np.random.Generator) -> Iterator[_Corner]:
        """Each two sizes equal, several tiles long, and as large as they can be. The last share the cost `largest`."""
        pairs = list(combinations(self.varying, 2))
        for pair in pairs:
            top = min(self.tops[name] for name in pair)
            for size in (min(int(rng.integers(5, 32)), top), top):
                others = self._any_of((1, 2, 3), rng)
                while (counts := equal(self._domain, pair, size, others)) and self._domain.cost(counts) > _LARGE // 2:
                    if size <= 1:
                        break
                    size //= 2
                yield _Corner(counts and self.within(counts, _LARGE))
            if len(pairs) > 1:
                ones, tiled = dict.fromkeys(self._names, 1), self._any_of(range(129, 256), rng)
                counts = self._domain.fit(large_together(self._domain, pair, tiled, others))
                if counts is None or self._domain.cost(counts) > _LARGE:
                    counts = large_together(self._domain, pair, tiled, ones)
                yield _Corner(self.within(counts, _LARGE))
                tops = large_together(self._domain, pair, self.tops, ones)
                yield _Corner(self.within(tops, max(largest // len(pairs), _LARGE)), weight=_WEIGHT_OF_A_LARGE_ONE)

    def _alone(self, name: str, size: int) -> Counts | None:
        return self.within({**dict.fromkeys(self._names, 1), name: size}, 0, name)

    def _focused(self, name: str, size: int, others: Counts, budget: int) -> Counts | None:
        """`name` at `size`. The others stay above 1 even somewhat past the budget, so that wrong strides show."""
        if (alone := self._alone(name, size)) is None:
            return None
        return self.within({**others, name: size}, max(budget, min(4 * self._domain.cost(alone), 2 * _LARGE)), name)

    def _at_the_bound(self, name: str, rng: np.random.Generator) -> Iterator[_Corner]:
        size = self.tops[name]
        while (counts := self._alone(name, size)) is None and size > 1:
            size //= 2
        if counts is None:
            return
        options = self._domain.dimensions.options(name, counts)
        top = options.index(counts[name])
        trials = [(style, top - back, weight) for style, back, weight in _ALWAYS_AT_THE_BOUND]
        # Where the bound is costly, most styles make do with a size that is merely large.
        size = counts[name] if self._domain.cost(counts) <= _LARGE else min(counts[name], 2 * _MEDIUM)
        while size > 64 and self._domain.cost(self._alone(name, size) or counts) > _LARGE:
            size //= 2
        if counts[name] > 8:
            steps = {_OPPOSED: 0} | {style: entry.below_bound for style, entry in STYLES.items()}
            place = min(bisect_left(options, size), top)
            trials += [(style, place - back, 1) for style, back in steps.items() if back is not None]
        for style, place, weight in trials:
            others = self._any_of((2, 3, 5), rng)
            yield _Corner(self._focused(name, options[max(place, 0)], others, _MEDIUM), style, name, weight)


def _applies(style: str, span: Span) -> bool:
    return style == _OPPOSED or STYLES[style].applies(span)


def _for_all(names: Mapping[str, object], style: str) -> dict[str, str]:
    if style == _OPPOSED:
        return {name: "near_low" if place else "near_high" for place, name in enumerate(names)}
    return dict.fromkeys(names, style)


def _value_corners(spans: Mapping[str, Span]) -> Iterator[tuple[Mapping[str, str], bool]]:
    """Every style, on all inputs together and on each alone. Then twins: inputs with equal values."""
    for style in STYLES:
        targets = [name for name, span in spans.items() if _applies(style, span)]
        if targets:
            yield _for_all(spans, style), False
        if len(spans) > 1 and style != ORDINARY:
            background = _for_all(spans, STYLES[style].background)
            yield from (({**background, name: style}, False) for name in targets)
    if len(spans) > 1:
        yield from ((_for_all(spans, style), True) for style in (ORDINARY, "near_high"))
        for name in spans:
            yield {**_for_all(spans, "lowest"), name: "highest"}, False
