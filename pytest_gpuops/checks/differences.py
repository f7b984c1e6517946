"""Derivatives of a reference by central differences, and a search for the kinks where they mean nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import noise
from .formats import DOUBLE, Array, finite_magnitudes, is_float, norm
from .reference import Oracle, Point

# Relative to each element. Float64 keeps nine digits of a difference over this step.
STEP = 2.0**-22
# Kinks are sought further out, since a kernel's rounding may put it on the other side of one.
_KINK_RADIUS = 2.0**-17

# How far each element of some of the float inputs moves.
Direction = Point


def combined(errors: Array) -> float:
    """A bound on the sum of errors of these sizes that meet random signs."""
    return min(float(np.abs(errors).sum()), 3 * norm(errors))


@dataclass(frozen=True)
class Slope:
    """The change in the cotangent-weighted outputs along a direction."""

    value: float
    # How far `value` may be off. At a kink it spans the derivatives of both sides.
    slack: float
    # Each output element's share of `value`.
    terms: Array


@dataclass(frozen=True)
class Kinks:
    """For all the float outputs, flat and end to end."""

    # The elements whose derivative is undefined or unsure.
    mask: Array
    # For the others, how much kinks too small to mask can add to a slope.
    residue: Array
    singular: bool


class Differences:
    def __init__(self, oracle: Oracle, rng: np.random.Generator) -> None:
        self._oracle = oracle
        self._rng = rng
        self.centre = self._flat(oracle.expected)
        self.steps = {name: STEP * _scales(values) for name, values in oracle.point.items()}

    @staticmethod
    def _flat(outputs: Sequence[Array]) -> Array:
        floats = [output.reshape(-1) for output in outputs if is_float(output.dtype)]
        return floats[0] if len(floats) == 1 else np.concatenate([np.empty(0), *floats])

    def outputs_at(self, point: Point) -> Array:
        outputs = self._oracle.at(point)
        return np.full_like(self.centre, np.nan) if outputs is None else self._flat(outputs)

    def _both_ways(self, point: Point, centre: Array, direction: Direction, times: float = 1) -> tuple[Array, Array]:
        """The odd and the even part of the outputs' change: the slope, and the bend."""
        ahead = self.outputs_at({**point, **{name: point[name] + times * move for name, move in direction.items()}})
        behind = self.outputs_at({**point, **{name: point[name] - times * move for name, move in direction.items()}})
        return (ahead - behind) / 2, (ahead - centre) / 2 + (behind - centre) / 2

    def slope(self, direction: Direction, weights: Array, *, at: Point | None = None, times: float = 1) -> Slope:
        """Measure over `times` the direction, at the example unless `at` says otherwise."""
        point = {**self._oracle.point, **(at or {})}
        centre = self.centre if at is None else self.outputs_at(point)
        odd, even = self._both_ways(point, centre, direction, times)
        # An output with no weight may be NaN, and must not count.
        terms = np.where(weights == 0, 0.0, weights * odd / times)
        doubt = np.where(weights == 0, 0.0, np.abs(weights) * (np.abs(even) + 4 * DOUBLE.roundoff * np.abs(centre)))
        return Slope(float(terms.sum()), float(doubt.sum()) / times, terms)

    def dense(self, name: str) -> Array:
        return np.asarray(self.steps[name] * noise.independent(self.steps[name].shape, self._rng))

    def keeping_ties(self) -> Direction:
        """Equal values move together and zeros stay, so a maximum or a sort is smooth along it even at a tie."""
        key = noise.new_key(self._rng)
        return {
            name: np.asarray(STEP * finite_magnitudes(values) * noise.by_value(values, key))
            for name, values in self._oracle.point.items()
        }

    def kinks(self, trials: int, *, keep_ties: bool) -> Kinks:
        """A smooth function bends four times as much over twice the distance, and its slopes add up."""
        point, times = self._oracle.point, _KINK_RADIUS / STEP

        def draw() -> Direction:
            return self.keeping_ties() if keep_ties else {name: self.dense(name) for name in point}

        roughness, signal = np.zeros_like(self.centre), np.zeros_like(self.centre)
        earlier: tuple[Direction, Array] | None = None
        for _ in range(trials):
            direction = draw()
            odd, even = self._both_ways(point, self.centre, direction, times)
            roughness = np.maximum(
                roughness, np.abs(self._both_ways(point, self.centre, direction, 2 * times)[1] - 4 * even)
            )
            signal = np.maximum(signal, np.abs(odd) + np.abs(even))
            if earlier is not None:
                # The median of equal values does not bend: it is odd in every direction, yet not linear.
                both = {name: direction[name] + earlier[0][name] for name in point}
                gap = self._both_ways(point, self.centre, both, times)[0] - odd - earlier[1]
                roughness = np.maximum(roughness, np.abs(gap))
            earlier = direction, odd
        smooth = roughness <= signal / 64 + 2**7 * DOUBLE.roundoff * np.abs(self.centre)
        return Kinks(~smooth, np.where(smooth, 4 * roughness / times, 0.0), not np.isfinite(roughness).all())


def _scales(values: Array) -> Array:
    """Each element's magnitude, and a typical one for zeros. NaN and the infinities do not move."""
    magnitudes = finite_magnitudes(values)
    zeros = values == 0
    if zeros.any():
        others = magnitudes[magnitudes > 0]
        magnitudes[zeros] = np.median(others) if others.size else 1.0
    return magnitudes
