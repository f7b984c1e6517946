"""The random building blocks that the value styles of `styles.py` are written with."""

import math
from typing import Any

import numpy as np

from ...spec.formats import Array, float_format
from ...spec.tensor import Span

# Stands in for a missing bound. It is far enough for exp to overflow; only the style "huge" goes further.
REACH = 1000.0


class Floats:
    """Draws float64 arrays of one shape.

    `low` and `high` are the bounds, with `REACH` for a missing one. `origin` is the allowed value nearest to zero,
    `radius` its distance from the further bound, and `unit` the spread of ordinary values: 1 if there is room.
    """

    def __init__(self, span: Span, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self.span, self.shape, self.rng = span, shape, rng
        self.row_shape = (*shape[:-1], 1) if shape else ()
        self.format = float_format(span.dtype)
        self.origin = min(max(0.0, span.low), span.high)
        reach = max(REACH, abs(self.origin))
        self.low = span.low if span.low > -self.format.largest else max(span.low, self.origin - reach)
        self.high = span.high if span.high < self.format.largest else min(span.high, self.origin + reach)
        self.radius = max(self.high - self.origin, self.origin - self.low)
        self.unit = min(max(1.0, abs(self.origin) / 16), self.radius / 3)

    def around_origin(self, offsets: Array) -> Array:
        """Offsets that would leave the bounds are mirrored, so that clipping does not put half of them on a bound."""
        values = self.origin + offsets
        outside = (values < self.low) | (values > self.high)
        return np.where(outside, self.origin - offsets, values) if np.count_nonzero(outside) else np.asarray(values)

    def between(self, low: float, high: float, shape: tuple[int, ...] | None = None) -> Array:
        share = self.rng.random(self.shape if shape is None else shape)
        return np.asarray(low * (1 - share) + high * share)

    def uniform(self, shape: tuple[int, ...] | None = None) -> Array:
        return self.between(self.low, self.high, shape)

    def normal(self, scale: float) -> Array:
        return self.around_origin(self.rng.standard_normal(self.shape) * scale)

    def ordinary(self) -> Array:
        return self.normal(self.unit)

    def log_uniform(self, log_low: float, log_high: float) -> Array:
        """Either sign, and magnitudes from e**log_low to e**log_high."""
        return self.around_origin(np.exp(self.between(log_low, log_high)) * self.pick([-1.0, 1.0]))

    def pick(self, values: Any) -> Array:
        return np.asarray(self.rng.choice(values, self.shape))

    def full(self, value: float | Array) -> Array:
        return np.full(self.shape, value)

    def narrow(self) -> Array:
        """Positive offsets of about a thousandth of the radius."""
        return self.between(0, self.radius * max(10 ** self.rng.uniform(-3.5, -2.5), 8 * self.format.roundoff))

    def halves(self) -> Array:
        """Small multiples of 0.5, or of a smaller power of two within narrow bounds."""
        step = 2.0 ** math.floor(math.log2(min(0.5, self.radius / 4 or 1)))
        return np.asarray(np.round(self.normal(min(6 * step, self.radius / 2)) / step) * step)

    def replace_some(self, values: Array, replacements: Any) -> Array:
        """Replace at least one element, and few enough that most rows of a reduction keep all of theirs."""
        count = 1 + self.rng.integers(1 + min(values.size // 8, math.prod(self.shape[:-1])))
        values.flat[self.rng.integers(values.size, size=count)] = self.rng.choice(replacements, count)
        return values


class Integers:
    """Draws 64-bit integer arrays of one shape. `origin` is the allowed value nearest to zero."""

    def __init__(self, span: Span, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self.shape, self.rng = shape, rng
        self.low, self.high = int(span.low), int(span.high)
        self.origin = min(max(0, self.low), self.high)
        self.word = np.uint64 if span.dtype.kind == "u" else np.int64

    def between(self, first: int, last: int, shape: tuple[int, ...] | None = None) -> Array:
        first, last = min(max(first, self.low), self.high), max(min(last, self.high), self.low)
        return np.asarray(self.rng.integers(first, last, self.shape if shape is None else shape, self.word, True))

    def uniform(self, shape: tuple[int, ...] | None = None) -> Array:
        return self.between(self.low, self.high, shape)

    def near_origin(self, radius: int = 3) -> Array:
        return self.between(self.origin - radius, self.origin + radius)

    def pick(self, values: Any) -> Array:
        return np.asarray(self.rng.choice(np.array(values, self.word), self.shape))

    def full(self, value: int | Array) -> Array:
        return np.full(self.shape, value, self.word)
