"""Turns the declared inputs and a recipe into one concrete example."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...spec.dimensions import Counts, Dimensions, split_into_axes
from ...spec.formats import Array, DType, is_float_array
from ...spec.shapes import ANY_RANK, Sizes, bind_shapes
from ...spec.sizes import DimensionRule
from ...spec.tensor import Span, Tensor
from . import styles
from .inputs import Inputs, Maker
from .structured import is_possible
from .styles import ORDINARY, fill

DEFAULT_RANKS = (0, 4)
# An op that loops over all its dimensions, as a matrix product does, does this many steps for the price of an element.
_STEPS_PER_ELEMENT = 8


@dataclass(frozen=True)
class Recipe:
    """All that is needed to make an example again."""

    counts: Counts
    styles: Mapping[str, str]
    seed: int
    rank: int = 1
    dtype_index: int = 0
    offset: int = 0
    # Inputs with the same shape, bounds and style get the same values.
    twins: bool = False
    # The values of the inputs that are Hypothesis strategies, and the text from which Hypothesis draws them again.
    drawn: Mapping[str, Any] = field(default_factory=dict)
    draw_blob: str = ""
    # The option taken in each choice that the op asks for as it runs. See `running_example.choose`.
    choices: Mapping[str, str] = field(default_factory=dict)
    # Exact values to scatter over an input, such as the constants that the kernel compares it with.
    planted: Mapping[str, Sequence[float]] = field(default_factory=dict)
    # Inputs that start this many elements past their alignment, while all other arrays stay aligned.
    shifted: Mapping[str, int] = field(default_factory=dict)
    # The name of the `Stage` that runs this recipe in a way of its own, if any.
    stage: str = ""
    # For the budget of work: the example's share, and the size to give up last if it must be made smaller.
    weight: int = 1
    focus: str | None = None
    # Run the example twice in a row, to show state that one call leaves for the next.
    twice: bool = False


@dataclass(frozen=True)
class Example:
    arguments: Mapping[str, Any]
    sizes: Sizes
    spans: Mapping[str, Span]
    seed: int
    offset: int = 0
    recipe: Recipe | None = None
    shifted: Mapping[str, int] = field(default_factory=dict)
    choices: Mapping[str, str] = field(default_factory=dict)
    # Padded arrays as the op gets them, with garbage in the padding.
    poisoned: Mapping[str, Array] = field(default_factory=dict)
    # For each transformed float array: makes another from ordinary values.
    remakes: Mapping[str, Callable[[np.random.Generator], Array]] = field(default_factory=dict)

    @property
    def for_op(self) -> "Example":
        """The example as the op gets it. The reference gets `arguments`, whose padding is harmless."""
        return replace(self, arguments={**self.arguments, **self.poisoned}) if self.poisoned else self

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)}

    @property
    def floats(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if is_float_array(value)}

    @property
    def is_ordinary(self) -> bool:
        recipe = self.recipe
        return recipe is not None and set(recipe.styles.values()) == {ORDINARY} and not (recipe.twins or recipe.planted)

    @property
    def kind(self) -> str | None:
        """Equal for examples that differ only in values that `ordinary_floats` replaces. None if that is unknown."""
        parts: list[object] = []
        for name, value in self.arguments.items():
            if is_float_array(value) and name in self.spans and name not in self.remakes:
                parts.append((value.shape, self.spans[name]))
            elif value is None or type(value) in (bool, int, float, str):
                parts.append(value)
            else:
                return None
        return repr(parts)

    @property
    def may_overflow(self) -> bool:
        return any(name not in self.spans or self.spans[name].is_open for name in self.floats)

    @property
    def is_empty_by_default(self) -> bool:
        """Is it empty only because "..." stands for any shape?"""
        return self.recipe is not None and self.recipe.counts.get(ANY_RANK) == 0

    def describe(self) -> str:
        parts = [f"{name}={size}" for name, size in self.sizes.items()] or ["the fixed shapes"]
        if self.offset:
            parts.append(f"pointers {self.offset} element(s) past their alignment")
        parts += [f"{name} {count} element(s) past its alignment" for name, count in self.shifted.items()]
        parts += [f"{label}: {option}" for label, option in self.choices.items()]
        return ", ".join(parts) + ("" if self.recipe else " (from examples=)")

    def ordinary_floats(self, rng: np.random.Generator) -> dict[str, Any]:
        """Well-behaved float64 stand-ins for the generated float inputs."""
        floats = {name: value for name, value in self.floats.items() if name in self.spans}
        made = {
            name: self.remakes[name](rng) if name in self.remakes else fill(ORDINARY, self.spans[name], x.shape, rng)
            for name, x in floats.items()
        }
        # A transform's shape may depend on the values.
        return {
            name: (x if x.shape == floats[name].shape else floats[name]).astype(np.float64) for name, x in made.items()
        }


class Domain:
    """The examples that `inputs` and `dims` allow."""

    def __init__(
        self,
        inputs: Mapping[str, Any],
        dims: Mapping[str, DimensionRule] | None,
        ranks: tuple[int, int] = DEFAULT_RANKS,
        *,
        also_used: Collection[str] = (),
    ) -> None:
        if not isinstance(inputs, Mapping) or not inputs:
            raise TypeError(f'inputs={inputs!r} must map names to descriptions, as in {{"x": tensor("rows cols")}}.')
        if not (isinstance(ranks, tuple) and len(ranks) == 2 and 0 <= ranks[0] <= ranks[1] <= 16):
            raise ValueError(f"ranks={ranks!r} must be a tuple (low, high) within 0 and 16.")
        if dims is not None and not isinstance(dims, Mapping):
            raise TypeError(f'dims={dims!r} must map names to sizes, as in {{"n": (1, 1000)}}.')
        self._inputs = Inputs(inputs, dims or {})
        self.inputs, self.tensors, self.strategies = (
            self._inputs.declared,
            self._inputs.tensors,
            self._inputs.strategies,
        )
        self.plain = self._inputs.plain
        self.ranks = ranks
        shapes = [spec.shape for spec in self.tensors.values()]
        self.dimensions = Dimensions([*self._inputs.sizes, *also_used], dims or {}, shapes)
        self._dtype_lists = list(dict.fromkeys(spec.dtypes for spec in self.tensors.values()))
        # The first choices of dtypes go through all the lists in step. The rest are the other ways to cross them.
        lengths = [len(dtypes) for dtypes in self._dtype_lists]
        self.dtypes_in_step = math.lcm(*lengths)
        in_step = [tuple(index % length for length in lengths) for index in range(self.dtypes_in_step)]
        self._dtype_choices = list(dict.fromkeys([*in_step, *itertools.product(*map(range, lengths))]))
        self.dtype_count = len(self._dtype_choices)

    def dtype(self, name: str, dtype_index: int) -> DType:
        dtypes = self.tensors[name].dtypes
        return dtypes[self._dtype_choices[dtype_index][self._dtype_lists.index(dtypes)]]

    def span(self, name: str, dtype_index: int, sizes: Sizes) -> Span:
        return self.tensors[name].span(self.dtype(name, dtype_index), sizes)

    @property
    def fingerprint(self) -> str:
        """Changes when the inputs' descriptions do."""
        return repr(({name: self._inputs.describe(name) for name in self.inputs}, self.ranks))

    def fit(self, wishes: Counts, *, beyond_defaults: bool = False) -> Counts | None:
        """The allowed sizes nearest to `wishes`, if there are any."""
        if self.ranks[1] == 0 and ANY_RANK in wishes:
            wishes = {**wishes, ANY_RANK: 1}
        counts = self.dimensions.fit(wishes, beyond_defaults=beyond_defaults)
        for spec in self.tensors.values():
            if counts is not None and spec.structure and not _is_possible(spec, counts):
                counts = self._shortened(spec, counts)
        return (
            counts if counts is not None and all(_is_possible(spec, counts) for spec in self.tensors.values()) else None
        )

    def _shortened(self, spec: Tensor, counts: Counts) -> Counts | None:
        """Ten distinct indices below five cannot be, so make it five: the longest that can."""
        for name in sorted(set(spec.shape.names) - set(spec.bound_names), key=lambda name: (-counts[name], name)):
            low, high, best = 0, counts[name], None
            while high - low > 1:
                middle = (low + high) // 2
                shorter = self.dimensions.fit({**counts, name: middle}, beyond_defaults=True)
                if shorter is not None and _is_possible(spec, shorter):
                    low, best = middle, shorter
                else:
                    high = middle
            if best:
                return best
            counts = self.dimensions.fit({**counts, name: 1}, beyond_defaults=True) or counts
        return None

    def elements(self, counts: Counts) -> int:
        return sum(math.prod(spec.shape.resolve(counts)) for spec in self.tensors.values())

    def cost(self, counts: Counts) -> int:
        """An estimate of the work, in elements."""
        free = [count for name, count in counts.items() if not self.dimensions.parents[name]]
        return max(self.elements(counts), math.prod(free) // _STEPS_PER_ELEMENT)

    def build(self, recipe: Recipe, fill: Callable[..., Any] = fill) -> Example:
        """`fill` makes the arrays named in `plain`. A benchmark has its own, which makes them on the GPU."""
        sizes: dict[str, int | tuple[int, ...]] = dict(recipe.counts)
        if ANY_RANK in sizes:
            sizes[ANY_RANK] = split_into_axes(recipe.counts[ANY_RANK], recipe.rank, np.random.default_rng(recipe.seed))
        made, places = Maker(self._inputs, sizes), list(self.inputs)
        for name in self._inputs.order:
            rng = np.random.default_rng([recipe.seed, 1 if recipe.twins else 1 + places.index(name)])
            if name in self.tensors:
                dtype, planted = self.dtype(name, recipe.dtype_index), recipe.planted.get(name, ())
                made.add_tensor(
                    name, dtype, recipe.styles[name], planted, rng, fill if name in self.plain else styles.fill
                )
            else:
                made.add_other(name, recipe.drawn, rng)
        arguments = {name: made.values[name] for name in self.inputs}
        layout = recipe.offset, recipe, recipe.shifted
        return Example(arguments, sizes, made.spans, recipe.seed, *layout, recipe.choices, made.poisoned, made.remakes)

    def explicit(self, given: object, seed: int) -> Example:
        """An example that the test spells out. Its shapes must fit; its sizes and values may be any."""
        if not isinstance(given, Mapping) or set(given) != set(self.inputs):
            raise ValueError(f"Each of examples= must be a dict with the keys {list(self.inputs)}, and one is not.")
        arguments = {name: given[name] for name in self.inputs}
        for name, spec in self.tensors.items():
            value = np.asarray(given[name])
            keeps_dtype = value.dtype in spec.dtypes or (spec.transforms and isinstance(given[name], np.ndarray))
            arguments[name] = value.astype(value.dtype if keeps_dtype else spec.dtypes[0], order="C")
        direct = {name: spec for name, spec in self.tensors.items() if not spec.transforms}
        sizes = bind_shapes([(f"In examples=, {n}", spec.shape, arguments[n].shape) for n, spec in direct.items()], {})
        spans = {
            name: spec.span(arguments[name].dtype, sizes)
            for name, spec in direct.items()
            if is_float_array(arguments[name]) and sizes.keys() >= set(spec.bound_names)
        }
        return Example(arguments, sizes, spans, seed)


def _is_possible(spec: Tensor, counts: Counts) -> bool:
    """Only bounds that are made of sizes can leave an array with no values."""
    if not (spec.structure or spec.bound_names):
        return True
    return all(is_possible(spec, spec.span(dtype, counts), counts) for dtype in spec.dtypes)
