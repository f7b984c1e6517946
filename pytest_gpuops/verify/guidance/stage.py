"""Watches the planned examples' launches, and then adds the examples that the kernels ask for."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ...emulator.kernel import LoadedKernel
from ...emulator.observing import Observed, comparisons_of, observed_launches
from ...spec.dimensions import Counts
from ...spec.expressions import Expression
from ..generate.examples import Example, Recipe
from ..generate.stage import Stage
from ..generate.styles import ORDINARY
from .sizes import Sample, SizeSolver
from .values import telling_values

_MAX_KERNELS = 32
_MAX_SIZES, _MAX_FOR_VALUES = 24, 24
_FEW_SHAPES = 6
# Few enough in one example that the largest does not drown the others in a sum.
_VALUES_AT_ONCE = 16
_HANDY_ELEMENTS = 2**11
_SMALL = 2**14
# A size that is alike with no more than this many others comes from an equality or a narrow interval.
_RARE = 3
# Each telling size is tried beside other sizes this small anyway.
_ALWAYS_COMBINED = 3
_LAST_EXACT_FLOAT = 2**24
# In elements. A remainder by anything but a power of two depends on where the array lies, so it takes many tries.
_SHIFTS_FOR_A_MASK, _SHIFTS_FOR_A_DIVISION = (1, 2, 4), range(1, 64)


class _Base(NamedTuple):
    """An example of a handy size that launched some kernel. Guided examples are variations of it."""

    recipe: Recipe
    launch: Observed
    unhandiness: float


class Guidance(Stage):
    @cached_property
    def _samples(self) -> dict[LoadedKernel, list[Sample]]:
        return defaultdict(list)

    @cached_property
    def _bases(self) -> dict[tuple[LoadedKernel, int], _Base]:
        """For each kernel and each choice of dtypes."""
        return {}

    @contextmanager
    def watching(self, example: Example) -> Iterator[None]:
        with observed_launches() as launches:
            yield
        if (recipe := example.recipe) is None:
            return
        elements = min((array.size for array in example.arrays.values()), default=0)
        unhandiness = abs(math.log2(max(self.domain.cost(recipe.counts), 1) / _HANDY_ELEMENTS)) + 9 * (not elements)
        for kernel, launch in launches.items():
            self._samples[kernel].append((recipe.counts, launch.parameters))
            known = self._bases.get((kernel, recipe.dtype_index))
            if known is None or unhandiness < known.unhandiness:
                plain = self._plain(recipe)
                self._bases[kernel, recipe.dtype_index] = _Base(plain, launch, unhandiness)

    def adjust(self, recipe: Recipe) -> Recipe:
        """Where a kernel turns an index into a float, make a long axis end at an odd index, which no float holds."""
        odd = {name: size - 1 for name, size in recipe.counts.items() if size > _LAST_EXACT_FLOAT + 2 and size % 2}
        if odd and any(comparisons_of(kernel).rounds_a_position for kernel in self._samples):
            return replace(recipe, counts=self.domain.fit({**recipe.counts, **odd}) or recipe.counts)
        return recipe

    def _plain(self, recipe: Recipe) -> Recipe:
        styles = dict.fromkeys(recipe.styles, ORDINARY)
        return replace(recipe, styles=styles, offset=0, twins=False, twice=False, planted={}, shifted={}, weight=1)

    def recipes(self) -> Iterator[Recipe]:
        """A new size may launch a new kernel, which may ask for values. So the sizes go first."""
        steps = ((self._for_sizes, _MAX_SIZES), (self._for_values, _MAX_FOR_VALUES), (self._for_pointers, None))
        for make, limit in steps:
            distinct = {_essence(recipe): recipe for recipe in make(list(self._bases.items())[:_MAX_KERNELS])}
            for recipe in itertools.islice(distinct.values(), limit):
                yield replace(recipe, seed=int(self.rng.integers(2**32)))

    def _for_sizes(self, bases: list[tuple[tuple[LoadedKernel, int], _Base]]) -> Iterator[Recipe]:
        wanted: list[tuple[int, Recipe]] = []
        for (kernel, _), base in bases:
            solver = SizeSolver(comparisons_of(kernel), self._samples[kernel])
            rare: dict[tuple[str, int], bool] = {}
            picked: list[tuple[str, int]] = []
            # With the other sizes at 1, a product of sizes can have any value.
            for other, name in itertools.product((3, 1), self.planner.varying):
                others = self.domain.fit(dict.fromkeys(base.recipe.counts, other)) or self.planner.smallest
                options = self.domain.dimensions.options(name, self.planner.tops, beyond_defaults=True)
                for alike, size in solver.telling_sizes(name, options, others) if options else ():
                    # A size that was only a guess beside other sizes of 3 may be the very one beside sizes of 1.
                    is_new = (name, size) not in rare or (alike <= _RARE and not rare[name, size])
                    if is_new and (recipe := self._with_sizes(base, others, {name: size})):
                        rare[name, size] = alike <= _RARE
                        wanted.append((alike, recipe))
                if options and len(self.planner.varying) > 1:
                    picked += [(name, size) for size in solver.singled_out(name, options, others, _RARE)]
            # As in `if (heads == 12 && width == 80)`, where an example may have had either size without the other.
            picked = [key for key in picked if key[1] > _ALWAYS_COMBINED] + [key for key in rare if rare[key]]
            for first, second in itertools.combinations(list(dict.fromkeys(picked))[:8], 2):
                if first[0] != second[0] and (
                    recipe := self._with_sizes(base, base.recipe.counts, dict([first, second]))
                ):
                    wanted.append((_RARE, recipe))
        # Together they may cost a quarter of one of the largest examples. A framework may compile for each shape.
        elements_left = max(self.planner.max_elements // 4, _MAX_SIZES * _SMALL)
        chosen = {_essence(recipe): recipe for _, recipe in sorted(wanted, key=lambda entry: entry[0])}
        for recipe in list(chosen.values())[: _FEW_SHAPES if self.judge.prefers_few_shapes else None]:
            if (elements := self.domain.elements(recipe.counts)) <= elements_left:
                elements_left -= elements
                yield recipe

    def _with_sizes(self, base: _Base, others: Counts, sizes: Counts) -> Recipe | None:
        """The base with these very sizes, if the domain has them and they are affordable."""
        parents = self.domain.dimensions.parents
        for wishes in (others, {**others, **{each: sizes[name] for name in sizes for each in parents[name]}}):
            counts = self.domain.fit({**wishes, **sizes}, beyond_defaults=True)
            if counts and all(counts[name] == size for name, size in sizes.items()):
                is_affordable = self.domain.elements(counts) <= self.planner.max_elements
                return replace(base.recipe, counts=counts, focus=next(iter(sizes))) if is_affordable else None
        return None

    def _for_values(self, bases: list[tuple[tuple[LoadedKernel, int], _Base]]) -> Iterator[Recipe]:
        # Taking turns, so that one input with many values does not use up the limit.
        each_input = [self._planted(kernel, base, name) for (kernel, _), base in bases for name in self.domain.tensors]
        yield from (recipe for turn in itertools.zip_longest(*each_input) for recipe in turn if recipe)

    def _planted(self, kernel: LoadedKernel, base: _Base, name: str) -> Iterator[Recipe]:
        spec, recipe = self.domain.tensors[name], base.recipe
        # An index that the kernel treats specially may need a longer axis than the base has.
        axis = next(iter(spec.high.names), None) if isinstance(spec.high, Expression) else None
        longest = axis and self.domain.fit({**recipe.counts, axis: self.planner.tops[axis]})
        span = self.domain.span(name, recipe.dtype_index, longest or recipe.counts)
        values = telling_values(comparisons_of(kernel), base.launch.parameters, span)
        at_once = min(max(math.prod(spec.shape.resolve(recipe.counts)) // 2, 1), _VALUES_AT_ONCE)
        for start in range(0, len(values), at_once):
            chosen, counts = values[start : start + at_once], recipe.counts
            if axis and chosen[-1] >= counts[axis]:
                counts = self.planner.within({**counts, axis: int(chosen[-1]) + 2}, _SMALL, axis) or counts
            # The other sizes may have shrunk to pay for the longer axis, and left no room for all the values.
            room = max(math.prod(spec.shape.resolve(counts)), 1)
            for first in range(0, len(chosen), room):
                yield replace(recipe, counts=counts, planted={name: chosen[first : first + room]}, focus=axis)

    def _for_pointers(self, bases: list[tuple[tuple[LoadedKernel, int], _Base]]) -> Iterator[Recipe]:
        """Outputs stay aligned, since the op allocates them itself."""
        found = [(comparisons_of(kernel), base) for (kernel, _), base in bases]
        if not self.planner.may_shift or any(base.launch.pointers & {*each.alignment_demanded} for each, base in found):
            return
        masked = {base.recipe.dtype_index: base for each, base in found if base.launch.pointers & {*each.masked}}
        divided = {base.recipe.dtype_index: base for each, base in found if base.launch.pointers & {*each.divided}}
        names = list(self.domain.tensors)
        for dtype_index, base in (masked | divided).items():
            shifts = _SHIFTS_FOR_A_DIVISION if dtype_index in divided else _SHIFTS_FOR_A_MASK
            # A vector path often wants round sizes as well.
            for size in (64, 67):
                if counts := self.planner.within(dict.fromkeys(base.recipe.counts, size), _SMALL):
                    recipe = replace(base.recipe, counts=counts)
                    yield from (replace(recipe, shifted=dict.fromkeys(names, shift)) for shift in shifts)
                    yield from (replace(recipe, shifted={name: 1}) for name in names)


def _essence(recipe: Recipe) -> str:
    return repr((recipe.counts, recipe.dtype_index, recipe.planted, recipe.shifted, recipe.choices))
