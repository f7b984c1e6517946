"""Ways to fill an array. Each aims at a kind of fault that ordinary random values hide.

To add a style, add one entry to `STYLES`, and a few words to the table in docs/examples.md. Build its values with the
helpers of `Floats` in samplers.py; integers are uniform unless you say otherwise. Any shape may come, `()` too, but
none that is empty. Every check then tries the style on all inputs together, with axes of 2 to 8 and of 33 to 300
elements, and on each input alone.
Saved failures name their styles and seeds, so do not rename a style or change the values that it draws.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...spec.formats import Array, is_float, is_integer
from ...spec.tensor import Span
from .samplers import REACH, Floats, Integers

ORDINARY = "ordinary"


@dataclass(frozen=True)
class Style:
    # Each makes an array. `fill` clips floats to the bounds and rounds them to the dtype.
    floats: Callable[[Floats], Array]
    integers: Callable[[Integers], Array] = Integers.uniform
    # If given, the style is only for float arrays whose bounds pass this test.
    needs: Callable[[Span], bool] | None = None
    # If given, the style is also tried on long axes, this many sizes below each upper bound.
    below_bound: int | None = None
    # The style of the other inputs, when one input alone has this one.
    background: str = ORDINARY

    def applies(self, span: Span) -> bool:
        return self.needs is None or (is_float(span.dtype) and self.needs(span))


def _unbounded(span: Span) -> bool:
    return not span.finite


def _wide(span: Span) -> bool:
    return max(-span.low, span.high) > 16 * REACH


def _put(values: Array, flat_index: int, value: float) -> Array:
    values.flat[flat_index] = value
    return values


def _end_rows_with(values: Array, value: float) -> Array:
    values[(..., -1) if values.shape else ()] = value
    return values


def _end_axes_with(values: Array, ends: Array, longer_than: int) -> Array:
    """Take the last slice of each axis that is long enough from `ends`."""
    for axis in (axis for axis, size in enumerate(values.shape) if size > longer_than):
        np.moveaxis(values, axis, 0)[-1] = np.moveaxis(ends, axis, 0)[-1]
    return values


def _ascending(draw: Floats | Integers) -> Array:
    return np.sort(draw.uniform(), axis=None).reshape(draw.shape)


def _integer_peaks(i: Integers) -> Array:
    return _end_rows_with(i.between(i.low, i.high - 1), i.high)


def _integer_tails(i: Integers) -> Array:
    shifts = i.rng.integers(i.high.bit_length() + 1, size=i.shape, dtype=i.word)
    return np.asarray(np.clip(i.uniform() >> shifts, i.low, i.high))


def _powers_of_two(f: Floats) -> Array:
    powers = [sign * 2.0**power for power in range(-10, 11) for sign in (1, -1)]
    inside = [value for value in powers if f.low <= value <= f.high]
    return f.pick(sorted(inside, key=lambda value: abs(math.log2(abs(value))))[:6] or [f.origin])


def _last_stands_out(f: Floats) -> Array:
    strong = f.origin + ((f.high if f.high - f.origin == f.radius else f.low) - f.origin) * f.between(0.5, 1)
    return _end_axes_with(f.full(f.origin), strong, 8 if max(f.shape, default=0) > 8 else 0)


def _unlike_rows(f: Floats) -> Array:
    scales = 10 ** f.between(-3, 0, f.row_shape)
    return np.asarray(f.uniform(f.row_shape) * (1 - scales) + f.uniform() * scales)


def _growing_rows(f: Floats) -> Array:
    scales = np.logspace(-9, -3, math.prod(f.row_shape)).reshape(f.row_shape)
    return f.around_origin(f.rng.standard_normal(f.shape) * f.unit * scales)


def _masked(f: Floats) -> Array:
    length = f.shape[-1] if f.shape else 1
    ends = _put(f.rng.integers(length + 1, size=f.row_shape), 0, length)
    return np.where(np.arange(length) < ends, -np.inf, f.ordinary()).reshape(f.shape)


def _all_special(f: Floats) -> Array:
    rows = f.rng.choice([np.nan, np.inf, -np.inf], f.row_shape)
    return np.where(f.rng.random(f.row_shape) < 0.7, rows, f.pick([np.nan, np.inf, -np.inf, 0.0]))


def _signed_nans(f: Floats) -> Array:
    """Quiet NaNs of either sign. One payload is all ones, which overflows into the sign if it is rounded up."""
    values = np.array(f.ordinary(), f.span.dtype, order="C")
    words = values.view(f"u{values.itemsize}")
    sign, plain = 1 << (8 * values.itemsize - 1), int(np.array(np.nan, values.dtype).view(words.dtype))
    payloads = [plain, plain | 1, sign - 1] if plain < sign else [plain]
    f.replace_some(words, np.array([*payloads, *(payload | sign for payload in payloads)], words.dtype))
    words.flat[f.rng.integers(words.size)] = f.rng.choice(np.array(payloads, words.dtype)) | words.dtype.type(sign)
    return values


def _spans_zero(span: Span) -> bool:
    """A lower bound of zero promises a clear sign bit, so it rules out -0.0."""
    return span.low < 0 <= span.high


def _huge(f: Floats) -> Array:
    values = max(-f.span.low, f.span.high) ** np.minimum(f.between(0.4, 1.1), 1) * f.pick([-1.0, 1.0])
    return np.where((values < f.span.low) | (values > f.span.high), -values, values)


def _denormal(f: Floats) -> Array:
    values = f.log_uniform(math.log(f.format.smallest), math.log(f.format.smallest_normal) / 2)
    return f.replace_some(values, [f.format.smallest, 0.0])


STYLES: dict[str, Style] = {
    ORDINARY: Style(Floats.ordinary),
    "uniform": Style(Floats.uniform, below_bound=1),
    # Magnitudes: saturating activations, epsilons, and narrow accumulators.
    "moderate": Style(
        lambda f: f.around_origin(f.between(-1, 1) * min(f.unit * f.rng.uniform(4, 24), f.radius)),
        lambda i: i.near_origin(300),
        below_bound=1,
    ),
    "small": Style(lambda f: f.normal(f.unit * 10 ** f.rng.uniform(-3.5, -2)), Integers.near_origin),
    "tiny": Style(lambda f: f.normal(f.unit * 10 ** f.rng.uniform(-8, -5)), Integers.near_origin),
    # A misplaced epsilon shows only near its own size. On every seed, the first row is at 1e-9 and any others rise
    # evenly to 1e-3.
    "growing_rows": Style(_growing_rows, Integers.near_origin),
    "heavy_tailed": Style(
        lambda f: f.log_uniform(math.log(f.unit) - 14, math.log(f.radius)) if f.radius else f.uniform(),
        _integer_tails,
        below_bound=0,
    ),
    # One sign: a maximum that starts at zero, and sums that grow.
    "positive": Style(
        lambda f: f.between(max(f.low, f.high / 8), f.high) if f.high > 0 else f.uniform(),
        lambda i: i.between(1, i.high),
    ),
    "negative": Style(
        lambda f: f.between(f.low, min(f.high, f.low / 8)) if f.low < 0 else f.uniform(),
        lambda i: i.between(i.low, -1 if i.low < 0 else i.high),
        below_bound=1,
    ),
    # A large mean and a small spread: overflow, and cancellation in a variance.
    "near_high": Style(lambda f: f.high - f.narrow(), lambda i: i.between(i.high - 3, i.high)),
    "near_low": Style(lambda f: f.low + f.narrow(), lambda i: i.between(i.low, i.low + 3)),
    # Equal values: zero variance, ties, and indices that collide.
    "constant": Style(lambda f: f.full(f.uniform(())), lambda i: i.full(i.uniform(())), below_bound=0),
    "zero": Style(lambda f: f.full(f.origin), lambda i: i.full(i.origin)),
    "lowest": Style(lambda f: f.full(f.low), lambda i: i.full(i.low)),
    "highest": Style(lambda f: f.full(f.high), lambda i: i.full(i.high)),
    "bounds": Style(lambda f: f.pick([f.low, f.origin, f.high]), lambda i: i.pick([i.low, i.origin, i.high])),
    "tied": Style(
        lambda f: f.pick(f.around_origin(f.rng.standard_normal(3) * f.unit)),
        lambda i: i.pick(i.uniform((3,))),
        below_bound=1,
    ),
    # Exactly representable values, which fall on kinks, thresholds and the ties of rounding.
    # Times a power of two, a half is still exact, and so still falls on its threshold.
    "halves": Style(Floats.halves, Integers.near_origin, background="powers_of_two"),
    "wide_halves": Style(
        lambda f: np.round(f.between(max(f.low, -300), min(f.high, 300)) * 2) / 2,
        lambda i: i.near_origin(300),
        below_bound=0,
        background="powers_of_two",
    ),
    # One step below a half, where floor(x + 0.5) rounds the wrong way.
    "below_halves": Style(lambda f: _put(f.halves(), 0, 0.5) * (1 - f.format.roundoff), background="powers_of_two"),
    # So few values that sums and ratios of them are exact and often equal, as an overlap and its threshold may be.
    "small_integers": Style(
        lambda f: np.round(f.around_origin(f.pick(range(-3, 4)))), lambda i: i.near_origin(1), below_bound=1
    ),
    "powers_of_two": Style(_powers_of_two, Integers.near_origin),
    # Order: a running maximum that changes at every step, or never.
    "ascending": Style(_ascending, _ascending, below_bound=0),
    "descending": Style(lambda f: np.flip(_ascending(f)), lambda i: np.flip(_ascending(i))),
    # A few elements decide the result, so a dropped tail shows however long the sum is.
    "last_stands_out": Style(_last_stands_out, _integer_peaks, below_bound=0),
    "peak_last": Style(lambda f: _end_rows_with(np.asarray(f.low + f.narrow()), f.high), _integer_peaks, below_bound=1),
    "sparse": Style(
        lambda f: f.replace_some(f.full(f.origin), f.uniform((8,))),
        lambda i: np.where(i.rng.random(i.shape) < 0.05, i.uniform(), i.word(i.origin)),
        below_bound=2,
    ),
    "outliers": Style(lambda f: f.replace_some(f.ordinary(), [f.low, f.high]), below_bound=0),
    # Each row has its own mean and spread, so statistics taken from the wrong row show.
    "unlike_rows": Style(_unlike_rows),
    # Negative zero passes `x >= 0`, but has its sign bit set. The second style makes it the largest value.
    "signed_zeros": Style(lambda f: np.where(f.pick([0, 1]), f.pick([0.0, -0.0]), f.ordinary()), needs=_spans_zero),
    "negative_zero": Style(lambda f: _put(f.between(f.low, 0) * f.pick([0, 1, 1]), -1, -0.0), needs=_spans_zero),
    # Special values, for arrays with no bounds.
    "nan": Style(lambda f: f.replace_some(f.ordinary(), [np.nan]), needs=_unbounded, below_bound=0),
    "nan_last": Style(lambda f: _put(f.ordinary(), -1, np.nan), needs=_unbounded, below_bound=1),
    "signed_nans": Style(_signed_nans, needs=_unbounded),
    "infinite": Style(
        lambda f: f.replace_some(f.ordinary(), [np.inf, -np.inf, np.inf, -0.0]), needs=_unbounded, below_bound=1
    ),
    # Rows that start with -inf, as attention masks make. The first row is all -inf, unless the ends are spared.
    "masked": Style(_masked, needs=_unbounded, below_bound=0),
    "partly_masked": Style(lambda f: _end_axes_with(_masked(f), f.ordinary(), 1), needs=_unbounded, below_bound=1),
    "all_special": Style(_all_special, needs=_unbounded),
    "huge": Style(_huge, needs=_wide),
    "hugely_negative": Style(lambda f: -np.abs(_huge(f)), needs=_wide),
    "denormal": Style(_denormal, needs=lambda span: span.is_open),
}


def fill(name: str, span: Span, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Values of `span` in the named style, or ordinary ones where that does not apply."""
    if 0 in shape:
        return np.empty(shape, span.dtype)
    style = STYLES[name if STYLES[name].applies(span) else ORDINARY]
    if not is_float(span.dtype):
        values = style.integers(Integers(span, shape, rng))
    else:
        values = style.floats(Floats(span, shape, rng))
        values = values if style.needs is _unbounded else np.asarray(values).clip(span.low, span.high)
    return np.asarray(values).astype(span.dtype, order="C")


def plant(array: Array, values: Sequence[float], span: Span, rng: np.random.Generator) -> None:
    """Overwrite half of `array` with those of `values` that lie in `span`, each at least once if there is room."""
    inside = [
        value for value in values if span.low <= value <= span.high or not (span.finite or is_integer(span.dtype))
    ]
    if inside and array.size:
        places = rng.permutation(array.size)[: max(len(inside), array.size // 2)]
        with np.errstate(over="ignore"):
            array.flat[places] = np.resize(rng.permutation(np.array(inside, span.dtype)), places.size)
