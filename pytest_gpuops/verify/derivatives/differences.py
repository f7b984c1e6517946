"""Derivatives of a reference by central differences, and a search for the kinks where they mean nothing."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...spec.formats import (
    DOUBLE,
    SINGLE,
    Array,
    distance,
    finite_magnitudes,
    is_all_finite,
    is_float,
    median,
    norm,
    total,
)
from ..error_model import noise
from ..reference import Oracle, Point

# Relative to each element. Float64 keeps nine digits of a difference over the fine step, float32 four over the coarse.
_FINE_STEP, _COARSE_STEP = 2.0**-22, 2.0**-10
# Kinks are sought at least this far out, since a kernel's rounding may put it on the other side of one.
_KINK_RADIUS = 2.0**-17
# A difference of two outputs within this many of their roundings is noise.
_NOISE_ROUNDINGS = 2**5
# An output is smooth if what no parabola explains is below this share of its change.
_ROUGH_SHARE = 1 / 64
# A loss over this many elements nearly always has a few at a kink. Masking it would leave nothing to check.
_LONG_SUM, _ROUGH_SHARE_OF_LONG_SUM = 256, 1 / 4
# A slope is unbounded if it is this many times steeper close up than over a step that many times longer.
_STEEPER, _LONGER = 1.05, 2**6
# A reference rounds to float32 if few outputs notice the first relative change, and many notice the second.
_BELOW_FLOAT32, _FEW = SINGLE.roundoff / 2**8, 1 / 16
_ABOVE_FLOAT32, _MANY = SINGLE.roundoff * 16, 1 / 4
_INSTABILITY_DRAWS = 3

# How far each element of some of the float inputs moves.
Direction = Point


def combined(errors: Array) -> float:
    """A bound on the sum of errors of these sizes that meet random signs."""
    return abs(errors.item()) if errors.size == 1 else min(total(np.abs(errors)), 3 * norm(errors))


def flat(outputs: Sequence[Array]) -> Array:
    """The float outputs, end to end."""
    floats = [output.reshape(-1) for output in outputs if is_float(output.dtype)]
    return floats[0] if len(floats) == 1 else np.concatenate([np.empty(0), *floats])


class Slope(NamedTuple):
    """The change in the cotangent-weighted outputs along a direction."""

    value: float
    # How far `value` may be off. At a kink it spans the derivatives of both sides.
    slack: float
    # Each output element's share of `value`.
    terms: Array


class Kinks(NamedTuple):
    """For all the float outputs, flat and end to end."""

    # The elements whose derivative is undefined or unsure.
    mask: Array
    # For the others, how much kinks too small to mask can add to a slope.
    residue: Array
    # Is an output NaN or infinite here or close by, other than by construction?
    singular: bool


class Differences:
    """The reference's slopes around one example. `centre` has its float outputs there, flat and end to end."""

    def __init__(self, oracle: Oracle, rng: np.random.Generator) -> None:
        self._oracle = oracle
        self._rng = rng
        self.centre = flat(oracle.expected)
        self.step, self._roundoff = _FINE_STEP, DOUBLE.roundoff
        if self._rounds_to_single():
            self.step, self._roundoff = _COARSE_STEP, SINGLE.roundoff
        self._noise = self._noise_at(self.centre)
        self.steps = {name: self.step * _scales(values) for name, values in oracle.unmasked.items()}

    def _rounds_to_single(self) -> bool:
        """Does the reference ignore changes that only float64 can hold, as it does if it casts to float32?"""
        if any(is_float(dtype) and dtype != np.float64 for dtype in self._oracle.dtypes):
            return True
        point = self._oracle.point
        moves = {name: x * noise.independent(x.shape, self._rng) for name, x in point.items()}

        def outputs_changed(step: float) -> int:
            moved = self.outputs_at({name: x + step * moves[name] for name, x in point.items()})
            return int(np.count_nonzero(distance(moved, self.centre)))

        size = self.centre.size
        return outputs_changed(_BELOW_FLOAT32) < _FEW * size and outputs_changed(_ABOVE_FLOAT32) > _MANY * size

    def outputs_at(self, point: Point) -> Array:
        outputs = self._oracle.at(point)
        return np.full_like(self.centre, np.nan) if outputs is None else flat(outputs)

    def _both_ways(self, point: Point, centre: Array, direction: Direction, times: float = 1) -> tuple[Array, Array]:
        """Twice the odd and twice the even part of the outputs' change: the slope, and the bend."""
        forward, backward = dict(point), dict(point)
        for name, move in direction.items():
            step = move if times == 1 else times * move
            forward[name], backward[name] = point[name] + step, point[name] - step
        ahead, behind = self.outputs_at(forward), self.outputs_at(backward)
        return ahead - behind, (ahead - centre) + (behind - centre)

    def slope(self, direction: Direction, weights: Array, *, at: Point | None = None, times: float = 1) -> Slope:
        """Measure over `times` the direction, at the example unless `at` says otherwise."""
        point = {**self._oracle.point, **at} if at else self._oracle.point
        centre = self.outputs_at(point) if at else self.centre
        odd, even = self._both_ways(point, centre, direction, times)
        terms = weights * odd / (2 * times)
        doubt = np.abs(weights * (np.abs(even) + (self._noise_at(centre) if at else self._noise)))
        if math.isnan((value := total(terms)) + (slack := total(doubt))):
            # An output with no weight may be NaN, and must not count.
            terms[weights == 0] = doubt[weights == 0] = 0
            value, slack = total(terms), total(doubt)
        return Slope(value, slack / (2 * times), terms)

    def _noise_at(self, outputs: Array) -> Array:
        """What the reference's own rounding can add to the bend."""
        return np.asarray(8 * self._roundoff * np.abs(outputs))

    @cached_property
    def instability(self) -> Array:
        """How far rounding moves each output, per unit of roundoff. It dwarfs the output where a large mean cancels."""
        longest = max((size for values in self._oracle.point.values() for size in values.shape), default=1)
        size = SINGLE.roundoff * noise.sum_growth(longest) / noise.ROUNDINGS
        largest = np.zeros_like(self.centre)
        for _ in range(_INSTABILITY_DRAWS):
            # Near the example, since it may be one whose arithmetic happens to be exact.
            single = noise.nearby_singles(self._oracle.point, noise.ROUNDINGS * SINGLE.roundoff, self._rng)
            double = {name: values.astype(np.float64) for name, values in single.items()}
            noisy = noise.with_rounding_errors(double, lambda _: size, noise.new_key(self._rng))
            truth = self.outputs_at(double)
            for point, roundoff in ((single, SINGLE.roundoff), (noisy, size)):
                largest = np.maximum(largest, finite_magnitudes(self.outputs_at(point) - truth) / roundoff)
            # Compiled code that sums in float64 shows neither of these, but it still feels errors in its inputs.
            largest = np.maximum(largest, finite_magnitudes(truth - self.centre) / (noise.ROUNDINGS * SINGLE.roundoff))
        return largest

    @cached_property
    def _constant_infinities(self) -> Array:
        """The outputs that are infinite whatever the float inputs, as where a mask fills them in."""
        infinite = np.isinf(self.centre)
        if infinite.any():
            infinite &= self.centre == self.outputs_at(self._oracle.ordinary(self._rng))
        return np.asarray(infinite)

    def dense(self, name: str, rng: np.random.Generator) -> Array:
        return np.asarray(self.steps[name] * noise.independent(self.steps[name].shape, rng))

    def keeping_ties(self, names: Collection[str]) -> Direction:
        """Equal values move together and zeros stay, so a maximum or a sort is smooth along it even at a tie."""
        key, point = noise.new_key(self._rng), self._oracle.point
        # What is tied with an input that stays must stay too.
        staying = flat([values for name, values in point.items() if name not in names])
        sizes = {name: finite_magnitudes(point[name]) * ~np.isin(point[name], staying) for name in names}
        return {name: np.asarray(self.step * sizes[name] * noise.by_value(point[name], key)) for name in names}

    def single(self, name: str, position: int) -> Array:
        move = np.zeros(self.steps[name].shape)
        move.flat[position] = self.steps[name].flat[position]
        return move

    def is_elementwise_at(self, name: str, position: int) -> bool:
        """Do this element and the output at its position depend on each other alone?"""
        values, single, dense = self._oracle.point[name], self.single(name, position), self.dense(name, self._rng)
        dense.flat[position] = single.flat[position]
        for sign in (1, -1):
            alone, together = (self.outputs_at({name: values + sign * move}) for move in (single, dense))
            others = np.delete(distance(alone, self.centre), position)
            if others.any() or alone[position] != together[position]:
                return False
        return True

    def is_steep(self, name: str, position: int, limit: float) -> bool:
        """Is a slope at this element above `limit`, or unbounded, as that of a square root is at zero?"""
        direction, weights = {name: self.single(name, position)}, 1.0 * ~self._constant_infinities
        slopes = (self.slope(direction, weights, times=times) for times in (1, _LONGER))
        near, far = (float(np.abs(slope.terms).sum()) + slope.slack for slope in slopes)
        rounding = _NOISE_ROUNDINGS * self._roundoff * float(finite_magnitudes(self.centre).sum())
        return not (near <= _STEEPER * far + rounding and near < limit * self.steps[name].flat[position])

    def kinks(self, trials: int, tied: Collection[str]) -> Kinks:
        """Find the outputs that are not smooth here, by two tests along random directions.

        A smooth function bends four times as much over twice the distance, and its slopes along two directions add up.
        If `tied` names inputs, only those move, and they keep their ties.
        """
        point, times = self._oracle.point, max(_KINK_RADIUS / self.step, 1)

        def draw() -> Direction:
            return self.keeping_ties(tied) if tied else {name: self.dense(name, self._rng) for name in point}

        roughness = signal = np.zeros(self.centre.size)
        earlier: tuple[Direction, Array] | None = None
        for _ in range(trials):
            direction = draw()
            odd, even = self._both_ways(point, self.centre, direction, times)
            _, further_even = self._both_ways(point, self.centre, direction, 2 * times)
            roughness = np.maximum(roughness, np.abs(further_even - 4 * even))
            signal = np.maximum(signal, np.abs(odd) + np.abs(even))
            if earlier is not None:
                # The median of equal values does not bend: it is odd in every direction, yet not linear.
                both = {name: direction[name] + earlier[0][name] for name in direction}
                gap = self._both_ways(point, self.centre, both, times)[0] - odd - earlier[1]
                roughness = np.maximum(roughness, np.abs(gap))
            earlier = direction, odd
        is_long_sum = max(values.size for values in point.values()) >= _LONG_SUM * self.centre.size
        share = _ROUGH_SHARE_OF_LONG_SUM if is_long_sum else _ROUGH_SHARE
        # Both `roughness` and `signal` are doubled, as `_both_ways` gives them.
        rough = ~(roughness <= share * signal + 2 * _NOISE_ROUNDINGS * self._roundoff * np.abs(self.centre))
        singular = not (is_all_finite(roughness) or (np.isfinite(roughness) | self._constant_infinities).all())
        residue = roughness * (2 / times)
        residue[rough] = 0
        return Kinks(rough, residue, singular)


def _scales(values: Array) -> Array:
    """Each element's magnitude, and a typical one for zeros. NaN and the infinities do not move."""
    magnitudes = finite_magnitudes(values)
    zeros = values == 0
    if np.count_nonzero(zeros):
        others = magnitudes[magnitudes > 0]
        magnitudes[zeros] = median(others) if others.size else 1.0
    return magnitudes
