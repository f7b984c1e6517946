"""One backward pass of the op, and the directions along which it is compared with the reference."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...spec.formats import SINGLE, Array, finite_magnitudes, float_format, is_float, norm, peak, total
from ..error_model import noise
from ..error_model.profile import Profile
from ..error_model.terms import FAST_MATH_ERROR
from ..error_model.tolerance import SHARP
from ..reference import Point
from .differences import Differences, Direction, Kinks, Slope, flat

# The roundings that one element of a gradient may suffer in a short formula.
ROUNDINGS = 64
# Finite differences cannot judge a float64 gradient more finely than if it were computed with this roundoff.
_DIFFERENCE_ROUNDOFF = 2.0**-38
# A backward pass adds no more than this many equal summands one after another.
_MOST_EQUAL_SUMMANDS = 2**14
_DRAWS = 4
# Two slopes that differ by this share are not the same slope, measured in two ways.
_DISAGREEMENT = 2.0**-8
# An intermediate that underflowed may be scaled up by this much.
_LARGEST_FACTOR = 2.0**24
_LARGEST_AMPLIFICATION = 2.0**12
# A comparison counts as a check if it would see an error of this share, or of this many roundings in half precision.
_RESOLUTION, _RESOLVED_ROUNDINGS = 0.005, 64


class Probe(NamedTuple):
    """A direction. Along it, the gradient predicts a change in the outputs, which the reference can confirm."""

    direction: Direction
    # Equal inputs move together, so that a maximum is smooth along it.
    keeps_ties: bool = False
    # It follows the signs of the kernel's gradient, so a bias too small to see in any one element adds up.
    aligned: bool = False
    # Any slope between those of the two sides is right, whichever one an exact reference would choose.
    at_kink: bool = False
    # If only one element moves, its position in the flat array.
    position: int | None = None

    def moving(self, array: Array) -> Array:
        """The elements of an input's array that the probe may move, flat."""
        return array.reshape(-1) if self.position is None else array.flat[self.position : self.position + 1]

    def shares(self, gradients: Point) -> dict[str, Array]:
        """Each element's share of the change that `gradients` predict. An element that stays may have any gradient."""
        shares = {}
        for name, whole in self.direction.items():
            move = self.moving(whole)
            shares[name] = self.moving(gradients[name]) * move
            if math.isnan(total(shares[name])):
                shares[name][move == 0] = 0
        return shares

    def project(self, gradients: Point) -> float:
        return sum(map(total, self.shares(gradients).values()))


class Backward:
    """The op's gradients for one set of cotangents.

    `got` has them in float64, and `exact` the reference's, if it has autodiff. `weights` are the cotangents of all the
    float outputs, end to end.
    """

    def __init__(
        self, op: Profile, differences: Differences, cotangents: list[Array], got: Mapping[str, Array], kinks: Kinks
    ) -> None:
        self.op, self.oracle, self.differences, self.cotangents, self.kinks = (
            op,
            op.oracle,
            differences,
            cotangents,
            kinks,
        )
        self._streams: dict[str, np.random.Generator] = {}
        self.wide_cotangents = [value.astype(np.float64) if is_float(value.dtype) else None for value in cotangents]
        self.weights = flat([value for value in self.wide_cotangents if value is not None])
        self.formats = {name: float_format(gradient.dtype) for name, gradient in got.items()}
        self.got = {name: gradient.astype(np.float64) for name, gradient in got.items()}
        self.exact = self.oracle.vjp({}, self.wide_cotangents)
        self.roundoff = op.roundoff if self.exact else max(op.roundoff, _DIFFERENCE_ROUNDOFF)
        # A backward pass may start from the forward's output, which was rounded for storage.
        stored = [x.dtype for x in (*cotangents, *self.oracle.floats.values()) if is_float(x.dtype) and x.itemsize > 1]
        self.saved_roundoff = max(op.tolerance.intermediate_roundoff, *(float_format(x).roundoff for x in stored))
        # The relative error of the backward pass's sums. They may run over a whole array, as a bias's gradient does.
        arrays = [*self.oracle.arrays.values(), *self.oracle.expected]
        longest = min(max((size for array in arrays for size in array.shape), default=1), _MOST_EQUAL_SUMMANDS)
        self.sum_error = (ROUNDINGS + 4 * math.sqrt(max(array.size for array in arrays)) + longest / 2) * self.roundoff

    def stream(self, name: str) -> np.random.Generator:
        if name not in self._streams:
            self._streams[name] = noise.stream(self.oracle.example.seed, name)
        return self._streams[name]

    @cached_property
    def has_weight(self) -> bool:
        return bool(np.count_nonzero(self.weights))

    @cached_property
    def underflow(self) -> float:
        """The error in an element of a gradient that does not shrink with its size."""
        tolerance = self.op.tolerance
        error = _LARGEST_FACTOR * self.op.accumulator.smallest_normal
        error += FAST_MATH_ERROR * (tolerance.precision == "fast-math")
        return error + (tolerance.intermediate_underflow and tolerance.intermediate_underflow * self.amplification)

    @cached_property
    def resolution(self) -> float:
        """The relative error that a comparison must be able to see, to count as a check."""
        finest = max(_RESOLVED_ROUNDINGS * self.saved_roundoff, _RESOLUTION)
        return SHARP if self.op.tolerance.is_fixed else min(finest, SHARP)

    @cached_property
    def amplification(self) -> float:
        """How much larger than the outputs the intermediates of a backward formula may be: two inputs' product."""
        peaks = sorted(max(peak(values), 1.0) for values in self.oracle.unmasked.values())
        return min(math.prod(peaks[-2:]), _LARGEST_AMPLIFICATION)

    @property
    def intermediate_error(self) -> float:
        return ROUNDINGS * self.roundoff * self.amplification + 2 * self.op.tolerance.intermediate_roundoff

    @cached_property
    def rounding_errors(self) -> dict[str, Array]:
        """How far the reference's gradients move when each of its operations is rounded, to float32 or as declared."""
        roundoff = self.op.tolerance.intermediate_roundoff or SINGLE.roundoff * (self.op.accumulator is SINGLE)
        errors = {name: np.zeros(got.shape) for name, got in self.got.items()}
        for oracle in self.op.rounded_references(self.stream("rounding_errors"), _DRAWS if self.exact else 0, roundoff):
            if self.exact and (rounded := oracle.vjp({}, self.wide_cotangents)):
                for name, error in errors.items():
                    errors[name] = np.maximum(error, finite_magnitudes(rounded[name] - self.exact[name]))
        return errors

    def is_stopped(self, name: str) -> bool:
        """Does the reference stop this input's gradient, or a part of it, as `detach()` does for a loss's target?

        Then its autodiff and its finite differences disagree, even on ordinary values.
        """
        rng = noise.stream(self.oracle.example.seed, "is_stopped")
        point = {**self.oracle.point, **self.oracle.ordinary(rng)}
        if not (exact := self.oracle.vjp(point, self.wide_cotangents)):
            return False
        for _ in range(_DRAWS):
            move = self.differences.step * finite_magnitudes(point[name]) * noise.independent(point[name].shape, rng)
            shares, slope = exact[name] * move, self.slope({name: move}, at=point)
            if abs(total(shares) - slope.value) > slope.slack + _DISAGREEMENT * norm(shares):
                return True
        return False

    def slope(self, direction: Direction, *, at: Point | None = None, times: float = 1) -> Slope:
        return self.differences.slope(direction, self.weights, at=at, times=times)
