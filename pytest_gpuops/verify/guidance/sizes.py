"""Finds the sizes at which a kernel's comparisons on its parameters come out in a new way."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ...emulator.comparisons import Comparisons, Formula
from ...emulator.formulas import Bits, UnknownFormula, leaves, outcomes
from ...spec.dimensions import Counts
from ...spec.formats import Array

# A launch: the sizes of its example, and its packed parameters.
Sample = tuple[Counts, bytes]
# Gives a parameter's value from the sizes, which may be arrays.
_Model = Callable[[Mapping[str, Any]], Any]

_ALL_SIZES_UP_TO = 2**15
_MAX_FORMULAS = 128
# Larger constants are mostly the bits of floats.
_LARGEST_GUESS = 2**18
# A comparison that changes more often tests a remainder, and has no edge worth visiting.
_MAX_EDGES = 4


def parameter_value(parameters: bytes, offset: int, bits: int) -> int:
    return int.from_bytes(parameters[offset : offset + bits // 8], "little")


class SizeSolver:
    """For one kernel. Which parameter holds which size is learnt from the launches so far."""

    def __init__(self, comparisons: Comparisons, samples: Sequence[Sample]) -> None:
        self._comparisons = comparisons
        self._samples = samples
        self._model = cache(self._fit)

    def _fit(self, offset: int, bits: int) -> _Model | None:
        """Try a constant, and each product of sizes: as it is, shifted, multiplied and divided."""
        names = list(self._samples[0][0])
        sizes = {name: np.array([counts[name] for counts, _ in self._samples], np.int64) for name in names}
        values = np.array([parameter_value(raw, offset, bits) for _, raw in self._samples], np.uint64).view(np.int64)
        if (values == values[0]).all():
            return lambda _: values[:1]
        top = int(values.argmax())
        for group in (group for length in (1, 2, 3) for group in itertools.combinations(names, length)):
            product = math.prod(int(sizes[name][top]) for name in group)
            for model in _models(group, product, int(values[top])):
                if (model(sizes) == values).all():
                    return model
        return None

    def _outcomes(self, name: str, candidates: Array, others: Counts) -> list[Array]:
        """For each comparison that depends on `name`: how it comes out at each of the candidates."""
        sizes = {**others, name: candidates}

        def leaf(parameter: Formula) -> Bits:
            if (model := self._model(*parameter[1:])) is None:
                raise UnknownFormula
            return np.atleast_1d(model(sizes)).astype(np.uint64)

        rows = []
        for formula in self._comparisons.on_parameters[:_MAX_FORMULAS]:
            with suppress(UnknownFormula):
                outcome = outcomes(formula, leaf)[0]
                rows += [outcome] if outcome.any() and not outcome.all() else []
        return rows

    def singled_out(self, name: str, options: Sequence[int], others: Counts, at_most: int) -> list[int]:
        """The sizes that an equality or a narrow interval picks, even if some sample had them."""
        candidates = self._candidates(options, set())
        sides = [side for row in self._outcomes(name, candidates, others) for side in (row != 0, row == 0)]
        return sorted({int(size) for side in sides if side.sum() <= at_most for size in candidates[side]})

    def telling_sizes(self, name: str, options: Sequence[int], others: Counts) -> list[tuple[int, int]]:
        """Sizes for `name` that no sample has covered. Each comes after the number of sizes that are just like it."""
        tried = {counts[name] for counts, _ in self._samples}
        candidates = self._candidates(options, tried)
        rows = self._outcomes(name, candidates, others)
        found = dict(_edges(rows, candidates)) | dict(_new_paths(rows, candidates, tried)) if rows else {}
        # These constants may be compared with a size in a way that we cannot follow, or with a position.
        for constant in self._comparisons.integers:
            for size in (constant, constant + 1) if 64 < constant < _LARGEST_GUESS and constant & constant + 1 else ():
                found.setdefault(size, _ALL_SIZES_UP_TO)
        return sorted((alike, size) for size, alike in found.items() if size not in tried and size in options)

    def _candidates(self, options: Sequence[int], tried: set[int]) -> Array:
        comparisons = self._comparisons
        constants = {leaf[1] for each in comparisons.on_parameters for leaf in leaves(each) if leaf[0] == "constant"}
        constants |= {2**32 - constant for constant in constants}  # `n - 5000` adds a negative number
        scaled = {size for c in constants if c > 64 for shift in range(7) for size in (c << shift, c >> shift)}
        near = [size for base in (*scaled, *tried) for size in range(base - 1, base + 3) if size in options]
        first = options[:_ALL_SIZES_UP_TO]
        dense = np.arange(first.start, first.stop, first.step) if isinstance(first, range) else np.array(first)
        beyond = sorted({size for size in (*near, options[-1]) if size > first[-1]})
        return np.concatenate([dense, np.array(beyond, np.int64)])


def _models(group: Sequence[str], product: int, value: int) -> Iterator[_Model]:
    def whole(sizes: Mapping[str, Any]) -> Any:
        return math.prod(sizes[name] for name in group)

    if abs(value - product) < 2**16:
        yield lambda sizes: whole(sizes) + value - product
    if 0 < product < value < 2**48:
        yield lambda sizes: whole(sizes) * (value // product)
    if 0 < value < product:
        divisor = 2 ** round(math.log2(product / value))
        yield lambda sizes: whole(sizes) // divisor
        yield lambda sizes: -(-whole(sizes) // divisor)


def _edges(rows: Sequence[Array], candidates: Array) -> Iterator[tuple[int, int]]:
    """The sizes on both sides of each threshold, where `<` in place of `<=` shows."""
    for row in rows:
        changes = np.flatnonzero(row[1:] != row[:-1])
        if changes.size <= _MAX_EDGES:
            yield from ((int(candidates[place + side]), _MAX_EDGES) for place in changes for side in (0, 1))


def _new_paths(rows: Sequence[Array], candidates: Array, tried: set[int]) -> Iterator[tuple[int, int]]:
    """The smallest size for each combination of outcomes that no tried size has, as for `n > 999 && n % 7 == 3`."""
    paths = np.zeros(candidates.size, np.uint64)
    for row in rows:
        paths = paths * np.uint64(0x9E3779B97F4A7C15) + row
    seen = set(paths[np.isin(candidates, list(tried))].tolist())
    for path, first, alike in zip(*np.unique(paths, return_index=True, return_counts=True), strict=True):
        if int(path) not in seen:
            yield int(candidates[first]), int(alike)
