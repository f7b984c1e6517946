"""Facts about an op at one example, found by calling its reference. The error terms are built from them."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ...spec.formats import DOUBLE, Array, DType, as_array, distance, finite_magnitudes, is_float, peak
from ..reference import Oracle, Point, Rounding
from . import noise
from .tolerance import Tolerance

# An allowed error for each output: an array of its shape, or one number for all of its elements.
Errors = Sequence[Array | float]

# A float64 reference is no better than a float64 kernel, so its own errors need room too.
_FINEST_ROUNDOFF = 16 * DOUBLE.roundoff
# An input moves by this share when we count the outputs that depend on it.
_NUDGE = 2.0**-10
# Values with at most this many significant bits can be added and multiplied a few times without rounding.
_SHORT_BITS = 11
# Two float64 results within this share of each other are the same result, summed in another order.
_SAME = 2.0**-30
# A sliding window commutes with a shift except at the edges, which are at most this share of its output.
_EDGE_SHARE = 0.1
# A position takes a few roundings to compute. Past the longest, an op must compute it with more than float32.
_ROUNDINGS_OF_A_POSITION, _LONGEST_POSITION = 4, 2**13
# What a normalisation multiplies by at most: one over the root of an epsilon of 1e-6.
_LARGEST_SCALE = 2.0**10
_REDRAWS, _TRIALS_OF_INDICES = 4, 8
# Up to this length, the error that a sum may have is too small to hide a maximum that is wrong.
_LONG_SUM = 256


class Profile:
    """Each fact is worked out when a term first asks for it, with a random stream of its own."""

    def __init__(self, oracle: Oracle, dtypes: Sequence[DType], tolerance: Tolerance) -> None:
        self.oracle, self.dtypes, self.tolerance = oracle, dtypes, tolerance
        self.is_float = list(map(is_float, dtypes))
        float_dtypes = [*filter(is_float, dtypes), *(value.dtype for value in oracle.floats.values())]
        self.accumulator = tolerance.accumulator(float_dtypes)
        self.roundoff = max(self.accumulator.roundoff, _FINEST_ROUNDOFF)

    @cached_property
    def magnitudes(self) -> list[Array]:
        """The sizes of the expected outputs, with zero where they are not finite."""
        return [finite_magnitudes(expected.astype(np.float64, copy=False)) for expected in self.oracle.expected]

    @cached_property
    def input_peak(self) -> float:
        return max(map(peak, self.oracle.unmasked.values()), default=0.0)

    def _stream(self, name: str) -> np.random.Generator:
        return noise.stream(self.oracle.example.seed, name)

    @cached_property
    def summands(self) -> int:
        """About how many input elements go into one output element: 1 for ReLU, k for a matrix product."""
        example, known = self.oracle.example, self.oracle.known_summands
        if known is None or (kind := example.kind) is None:
            return self._count_summands(example.seed)
        kind += repr([expected.shape for expected in self.oracle.expected])  # These may depend on the values.
        if kind not in known:
            # Seeded by the kind, so that an example has the same bound when it is replayed alone.
            known[kind] = self._count_summands(zlib.crc32(kind.encode()))
        return known[kind]

    def _count_summands(self, seed: int) -> int:
        oracle = self.oracle
        sizes = [max(expected.size, 1) for expected in oracle.expected]
        count = max((array.size for array in oracle.arrays.values()), default=1) / min(sizes)
        for indices in (x for x in oracle.arrays.values() if x.dtype.kind in "iu" and x.size and oracle.point):
            count = max(count, int(np.unique(indices, return_counts=True)[1].max()))
        # On ordinary values, since saturation, NaN or zeros in the example would hide what depends on what.
        ordinary = oracle.ordinary(noise.stream(seed, "summands"))
        before = oracle.at(ordinary) if ordinary else oracle.expected
        for name, values in {**oracle.point, **ordinary}.items():
            for position in {0, values.size // 2} if values.size else ():
                moved = values.copy()
                moved.reshape(-1)[position] = values.max() * (1 + _NUDGE)
                after = oracle.at({**ordinary, name: moved})
                for old, new, size in zip(before or (), after or (), sizes, strict=False):
                    count = max(count, int(np.count_nonzero(distance(old, new))) * values.size / size)
        return 1 if count > _LONG_SUM and self._only_compares(ordinary, before, seed) else math.ceil(count)

    def _only_compares(self, point: Point, outputs: list[Array] | None, seed: int) -> bool:
        """A maximum, an argmax or a sort adds nothing up. Any increasing function of its inputs passes through it."""

        def bent(values: Array) -> Array:
            if not is_float(values.dtype):
                return values
            factor = np.square(1 + np.abs(values))
            return as_array(values * factor * factor * factor)

        rng, seen = noise.stream(seed, "only_compares"), []
        # Indices alone may agree by chance, so they get more trials.
        for _ in range(2 if any(self.is_float) else _TRIALS_OF_INDICES):
            if not (point and outputs and (after := self.oracle.at({name: bent(x) for name, x in point.items()}))):
                return False
            pairs = zip(outputs, after, strict=True)
            if any((distance(bent(old), new) > _SAME * finite_magnitudes(new)).any() for old, new in pairs):
                return False
            seen.append(outputs)
            outputs = self.oracle.at(point := self.oracle.ordinary(rng))
        # An output that is always the same, or has overflowed, shows nothing.
        return all(any(np.any(distance(first, other)) for other in rest) for first, *rest in zip(*seen, strict=True))

    def sum_error(self, summands: float) -> float:
        """The relative error of a sum in any order, whose summands may be rounded to the declared precision."""
        growth = noise.sum_growth(summands, self.tolerance.most_equal_summands)
        return growth * self.roundoff + 2 * self.tolerance.intermediate_roundoff

    @cached_property
    def relative_error(self) -> float:
        return self.sum_error(self.summands)

    @cached_property
    def scales(self) -> list[float]:
        """Each output's size, up to 1, on negated inputs. That is the scale of one that is small by cancellation."""
        negated = {name: -values for name, values in self.oracle.point.items()}
        scales = [0.0] * len(self.dtypes)
        for changes in (negated, dict(list(negated.items())[:1]))[: len(negated)]:
            outputs = self.oracle.at(changes) or self.oracle.expected
            scales = [max(scale, min(peak(output), 1.0)) for scale, output in zip(scales, outputs, strict=True)]
        return scales

    @cached_property
    def has_exact_inputs(self) -> bool:
        """Are the inputs so short, like 0.5 and 3, that a kernel meets ties and thresholds where the reference does?

        All but one must be powers of two, since multiplying by a rounded reciprocal is a fair way to divide.
        """
        significands = [np.frexp(finite_magnitudes(values))[0] for values in self.oracle.point.values()]
        if any((significand * 2**_SHORT_BITS % 1).any() for significand in significands):
            return False
        not_powers = sum(bool((significand * 2 % 1).any()) for significand in significands)
        return not_powers <= 1 and not self.tolerance.precision

    @cached_property
    def position_roundings(self) -> int:
        """The roundings' worth of error in a computed position. An op that commutes with a shift computes none."""
        oracle = self.oracle
        longest = max((size for x in (*oracle.expected, *oracle.point.values()) for size in x.shape), default=1)

        def shifted(array: Array) -> Array:
            axes = tuple(axis for axis, size in enumerate(array.shape) if size == longest)
            return np.roll(array, 1, axes) if axes else array

        ordinary = {**oracle.arrays, **oracle.point, **oracle.ordinary(self._stream("position_roundings"))}
        before, after = oracle.at(ordinary), oracle.at({name: shifted(array) for name, array in ordinary.items()})
        if before and after:
            pairs = [(old, new) for old, new in zip(before, after, strict=True) if is_float(old.dtype) and old.size]
            if all((distance(shifted(old), new) > _SAME * peak(old)).mean() <= _EDGE_SHARE for old, new in pairs):
                return 0
        return _ROUNDINGS_OF_A_POSITION * min(longest, _LONGEST_POSITION)

    @cached_property
    def cancelled_size(self) -> float:
        """If the op normalises rows of one element, and so ignores its input: the size of `x * scale`. Else zero."""
        oracle, rng = self.oracle, self._stream("cancelled_size")
        name = max(oracle.point, key=lambda name: oracle.point[name].size, default=None)
        if name is None or name not in oracle.example.spans or 1 not in oracle.point[name].shape:
            return 0.0
        ordinary = oracle.ordinary(rng)
        before = oracle.at(ordinary)
        for _ in range(_REDRAWS):
            after = oracle.at({**ordinary, name: oracle.ordinary(rng)[name]})
            if not before or not after or any((gap > _SAME / 64).any() for gap in map(distance, before, after)):
                return 0.0
        return _LARGEST_SCALE * peak(oracle.point[name])

    def rounded_references(self, rng: np.random.Generator, draws: int, roundoff: float) -> Iterator[Oracle]:
        """A framework's reference with each of its operations rounded, in both directions."""
        for phase in rng.uniform(0, 2 * math.pi, draws if roundoff else 0).tolist():
            for size in (2 * roundoff, -2 * roundoff):
                rounding = Rounding(size, self.tolerance.intermediate_underflow, roundoff / DOUBLE.roundoff, phase)
                if oracle := self.oracle.rounded(rounding):
                    yield oracle

    def moved(self, patterns: Point, size: float) -> list[Array] | None:
        """The outputs when each input is multiplied by `1 + size * pattern`, and kept inside its declared bounds.

        A NaN from just outside the bounds would excuse anything at their edge, where a kernel's guards matter most.
        """
        moved = {name: values * (1 + size * patterns[name]) for name, values in self.oracle.point.items()}
        for name, span in self.oracle.example.spans.items():
            if name in moved and span.finite and self.oracle.example.recipe is not None:
                moved[name] = np.clip(moved[name], span.low, span.high)
        return self.oracle.at(moved)

    def changes(self, outputs: list[Array] | None, baseline: list[Array] | None = None) -> Iterator[list[Array]]:
        """How far `outputs` are from the expected ones. Nothing, if the reference could not give them."""
        if outputs is not None:
            yield list(map(distance, baseline or self.oracle.expected, outputs))
