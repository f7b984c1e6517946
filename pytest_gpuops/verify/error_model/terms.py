"""The table of error terms. Each is one reason why a correct kernel may differ from the float64 reference.

A term is a function of the op's `Profile`, which it calls `op`, and of a random stream that no other term uses. It
yields estimates: lists with an allowed error for each output. It yields nothing where it does not apply. Its name
appears in failure reports.

To add a term, write the function, with a docstring that says which correct ops need it. List it at the end of this
file: in `ADDED` if its error comes on top of the others, or in `MEASURED` if it is one more way to estimate how far
rounding moves the result, as only the largest of those counts. Add a correct op that needs it to `CASES` in
tests/verify/test_error_terms.py, whose helpers are in benchmarks/verdict_*.py, and a row to docs/verdict.md.
Every term can hide faults too, so run benchmarks/verdict.py afterwards.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from ...spec.formats import (
    DOUBLE,
    SINGLE,
    Array,
    distance,
    finite_magnitudes,
    float_format,
    is_float8,
    is_integer,
    peak,
    same_bits,
)
from ..reference import Point
from . import noise
from .noise import HAIR, ROUNDINGS
from .profile import Errors, Profile

Term = Callable[[Profile, Generator], Iterator[Errors]]

_BFLOAT16_ROUNDOFF = 2.0**-8
# An output is an index along an axis if this share of it follows a shift of that axis. Ties spoil the rest.
_MOST = 0.9
# A term that samples random errors takes this many samples, or fewer if each one is costly.
_DRAWS, _FEW_DRAWS = 6, 4
# An intermediate that underflowed may be scaled up by a constant of this size, and by an input up to that size.
_LARGEST_CONSTANT, _LARGEST_FACTOR = 2.0**8, 2.0**30
# The absolute error of the hardware's sine, cosine and logarithm.
FAST_MATH_ERROR = 2.0**-20
# The shortest step over which float64 still measures a slope to a few digits, beside a step of `HAIR`.
_MEASURABLE_STEP = 2**12 * HAIR
# Integers up to this size may be quantised values. Larger ones are indices or counts.
_LARGEST_QUANTISED = 2**16
# An element that has lost more than this share to overflow or underflow is ruined, not rounded.
_RUINED = 2.0**-6
# No element counts for more than this share of the largest output in the typical loss.
_LARGEST_TYPICAL_LOSS = 2**10 * SINGLE.roundoff
# Scaling every input alike keeps true ties. These scales are far enough apart to round differently in float64.
_TIE_SCALES = [1 + step * 2.0**-36 for step in range(1, 14)]


def output_rounding(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Every op: a few roundings in a short formula, two more to the output's dtype, and that dtype's underflow."""
    errors: list[Array | float] = [0.0] * len(op.dtypes)
    for place in (place for place, inexact in enumerate(op.is_float) if inexact):
        stored = float_format(op.dtypes[place])
        roundoff = max(stored.roundoff, float_format(op.oracle.dtypes[place]).roundoff)
        errors[place] = (2 * roundoff + ROUNDINGS * op.roundoff) * op.magnitudes[place] + stored.negligible
        if is_float8(op.dtypes[place]):
            # Two roundings would be up to a quarter of the value. Allow half a step, after a rounding to bfloat16.
            size = np.maximum(op.magnitudes[place], stored.smallest_normal)
            errors[place] = stored.roundoff * np.exp2(np.floor(np.log2(size))) + _BFLOAT16_ROUNDOFF * size
    yield errors


def intermediate_underflow(op: Profile, rng: Generator) -> Iterator[Errors]:
    """SiLU as `x / (1 + exp(-x))` at x = -90: the sigmoid is flushed to zero before x would have scaled it up."""
    factor = _LARGEST_CONSTANT * min(max(op.input_peak, 1), _LARGEST_FACTOR)
    yield [op.accumulator.smallest_normal * factor] * len(op.dtypes)


def fast_math(op: Profile, rng: Generator) -> Iterator[Errors]:
    """`__sinf` and `__logf`, under precision="fast-math": near their zeros the error is absolute, not relative."""
    if op.tolerance.precision == "fast-math":
        yield [FAST_MATH_ERROR] * len(op.dtypes)


def float16_underflow(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Mixed precision, under precision="float16": inputs and products below 6e-5 lose bits, and 1e-8 becomes zero."""
    if step := op.tolerance.intermediate_underflow:
        tiny = float_format(np.dtype(np.float16)).smallest_normal
        point = {name: np.where(abs(x) < tiny, np.rint(x / step) * step, x) for name, x in op.oracle.point.items()}
        is_unchanged = all(map(same_bits, point.values(), op.oracle.point.values()))
        for changes in op.changes(op.oracle.expected if is_unchanged else op.oracle.at(point)):
            yield [2 * finite_magnitudes(change) + step * max(op.input_peak, 1) for change in changes]


def summation(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Sums and products in any order. In a softmax the sum's error scales the whole row, which no input error does."""
    yield [op.relative_error * magnitudes for magnitudes in op.magnitudes]


def another_algorithm(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Ops that mix elements, and cancel where the reference does not: cross-entropy by `log(sum)`, not `log1p`."""
    if op.summands > 1:
        yield [
            ROUNDINGS * op.roundoff * peak(magnitudes) + op.relative_error * scale
            for magnitudes, scale in zip(op.magnitudes, op.scales, strict=True)
        ]


def computed_positions(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Rotary embeddings and resampling: an angle or a coordinate is computed from an index, and errs in proportion."""
    if roundings := op.position_roundings:
        yield [roundings * op.roundoff * max(peak(magnitudes), op.input_peak) for magnitudes in op.magnitudes]


def reference_cancellation(op: Profile, rng: Generator) -> Iterator[Errors]:
    """A kernel that is better than its reference: `expm1(x)` gives 1e-20 where `exp(x) - 1` gives exactly zero."""
    yield [ROUNDINGS * DOUBLE.roundoff * (magnitudes == 0) for magnitudes in op.magnitudes]


def conditioning(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Most ops: a stable algorithm gives the exact result for inputs that are slightly off, as in `exp(x * log2(e))`.

    An integer output is excused only by errors that keep equal inputs equal, so argmax must still break ties rightly.
    """
    size = op.relative_error
    # A declared precision leaves the noise little larger than the true errors, so a few draws may all fall short.
    for draw in range(2 * _DRAWS if op.tolerance.precision else _DRAWS):
        if not ((keeps_ties := draw % 3 == 1) or any(op.is_float) or op.has_exact_inputs):
            continue
        patterns = noise.patterns(op.oracle.point, rng, keep_ties=keeps_ties, xp=op.oracle.xp)
        # The errors of a running sum follow its partial sums, which are large if the summands are sorted.
        for pattern in patterns.values() if draw == _DRAWS // 2 else ():
            if pattern.ndim and pattern.size:
                pattern[..., : pattern.shape[-1] // 2] = pattern.reshape(-1)[0]
        for signed in (size, -size):
            if op.has_exact_inputs:
                yield from _changes_beside_a_jump(op, patterns, signed)
                continue
            for changes in op.changes(op.moved(patterns, signed)):
                yield [x if keeps_ties or inexact else 0.0 for x, inexact in zip(changes, op.is_float, strict=True)]


def _changes_beside_a_jump(op: Profile, patterns: Point, size: float) -> Iterator[Errors]:
    """Measure from a hair off the example, so that a threshold exactly at it is not mistaken for a steep slope."""
    step = math.copysign(max(abs(size), _MEASURABLE_STEP), size)
    if near := op.moved(patterns, math.copysign(HAIR, size)):
        for changes in op.changes(op.moved(patterns, step), near):
            yield [
                np.where(np.isfinite(old) == np.isfinite(new), change * size / step, np.inf)
                for change, old, new in zip(changes, op.oracle.expected, near, strict=True)
            ]


def rounded_operations(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Formulas that cancel inside, as GELU's `1 + erf(x)` does: each operation of the reference errs by a rounding."""
    for _ in range(_DRAWS if op.oracle.xp is np else 0):  # CuPy's arrays cannot be made to round like this.
        key = noise.new_key(rng)
        for size in (op.sum_error, lambda summands: -op.sum_error(summands)):
            arrays = noise.with_rounding_errors({**op.oracle.arrays, **op.oracle.point}, size, key)
            yield from op.changes(op.oracle.at(arrays))


def rounded_framework_operations(op: Profile, rng: Generator) -> Iterator[Errors]:
    """The same for a framework's reference, under `precision=`: unfused half-precision code rounds after each step."""
    for oracle in op.rounded_references(rng, _DRAWS, op.tolerance.intermediate_roundoff):
        for changes in op.changes(oracle.at({})):
            yield [finite_magnitudes(x) if inexact else x for x, inexact in zip(changes, op.is_float, strict=True)]


def float32_reference(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Compiled references that cancel inside, such as SciPy's: what the reference itself loses in float32."""
    # Among the millions of elements of a large benchmark, a few draws may all be lucky at one.
    for draw in range(1 if op.has_exact_inputs else _FEW_DRAWS if op.oracle.xp is np else 2 * _FEW_DRAWS):
        singles = noise.nearby_singles(op.oracle.point, ROUNDINGS * SINGLE.roundoff * draw, rng)
        double = op.oracle.at({name: values.astype(np.float64) for name, values in singles.items()})
        single, left_range = _in_float32(op, singles)
        for losses in op.changes(single if double else None, double):
            if left_range and not op.oracle.example.may_overflow:
                # Declared bounds oblige the op to avoid what overflow or underflow has done to the reference here.
                losses = [np.where(a < _RUINED * b, a, 0.0) for a, b in zip(losses, op.magnitudes, strict=True)]
            yield [_error_from_loss(op, loss, place) for place, loss in enumerate(losses)]


def _in_float32(op: Profile, point: Point) -> tuple[list[Array] | None, bool]:
    """The reference in float32, and whether NumPy saw it overflow or underflow."""
    signals: list[str] = []
    with np.errstate(over="call", under="call", call=lambda kind, _: signals.append(kind)):
        outputs = op.oracle.at({name: values.astype(np.float32) for name, values in point.items()})
    return outputs, bool(signals)


def _error_from_loss(op: Profile, loss: Array, place: int) -> Array | float:
    """One run may be lucky at an element. So each also gets the typical loss, and a floor where the formula cancels."""
    if not op.is_float[place]:
        return loss if op.accumulator is SINGLE else 0.0
    if op.accumulator is DOUBLE or not op.oracle.example.may_overflow:
        loss = finite_magnitudes(loss)
    magnitudes = op.magnitudes[place]
    typical = np.minimum(loss, _LARGEST_TYPICAL_LOSS * peak(magnitudes)).mean() if op.summands > 1 else 0.0
    cancels = loss > ROUNDINGS * SINGLE.roundoff * magnitudes + SINGLE.smallest_normal
    floor = cancels * (2 * SINGLE.roundoff * op.scales[place])
    return 2 * ROUNDINGS * op.roundoff / SINGLE.roundoff * (loss + typical + floor)


def nearby_conditioning(op: Profile, rng: Generator) -> Iterator[Errors]:
    """KL(p, p) has zero gradient, though its summands have errors. So measure the sensitivity at a nearby point."""
    point, oracle = op.oracle.point, op.oracle
    size, most = ROUNDINGS / 2 * op.roundoff, _LARGEST_CONSTANT * op.roundoff * op.input_peak
    for _ in range(_FEW_DRAWS if any(op.is_float) and op.summands > 1 else 0):
        aside = {name: point[name] + step for name, step in oracle.ordinary(rng).items()}
        patterns = noise.patterns(aside, rng, xp=oracle.xp)
        if before := oracle.at(aside):
            after = oracle.at({name: x + size * point[name] * patterns[name] for name, x in aside.items()})
            for changes in op.changes(after, before):
                yield [
                    min(peak(change), most) + ROUNDINGS * size * min(peak(output), 1)
                    for change, output in zip(changes, before, strict=True)
                ]


def cancelled_sums(op: Profile, rng: Generator) -> Iterator[Errors]:
    """KL divergence of nearly equal rows, where the logs of two long sums cancel and leave only those sums' errors.

    It applies only to an output that the reference itself turns to noise in float32.
    """
    if any(op.is_float) and op.summands > 1 and (usual := op.oracle.at(op.oracle.ordinary(rng))):
        single, left_range = _in_float32(op, op.oracle.point)
        for losses in op.changes(None if left_range else single):
            yield [
                op.relative_error * min(peak(output), 1) if peak(loss) > _RUINED * peak(magnitudes) else 0.0
                for loss, magnitudes, output in zip(losses, op.magnitudes, usual, strict=True)
            ]


def float32_arguments(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Ops with a scalar, such as Adam's `1 - beta`: a Python float reaches most kernels as a float32."""
    arguments = op.oracle.example.arguments
    rounded = {name: float(np.float32(value)) for name, value in arguments.items() if isinstance(value, float)}
    for changes in op.changes(op.oracle.at(rounded) if rounded and op.accumulator is SINGLE else None):
        yield [2 * change for change in changes]


def expanded_integers(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Dequantising `(q - zero) * scale` as `q * scale - zero * scale`, which errs by a rounding of either product."""
    for name, values in op.oracle.arrays.items():
        if is_integer(values.dtype) and peak(values) <= _LARGEST_QUANTISED:
            for changes in op.changes(op.oracle.at({name: np.zeros_like(values)})):
                yield [ROUNDINGS * op.roundoff * finite_magnitudes(change) for change in changes]


def one_element_normalised(op: Profile, rng: Generator) -> Iterator[Errors]:
    """LayerNorm of one column as `x * scale - mean * scale`: exactly zero in the reference, but not with an FMA."""
    if op.cancelled_size:
        weights = sorted(op.oracle.unmasked.values(), key=lambda values: -values.size)[1:]
        error = 2 * op.roundoff * op.cancelled_size * max([1.0, *map(peak, weights)])
        yield [error * inexact for inexact in op.is_float]


def flushed_denormals(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Kernels built with `-ftz=true` or fast math, which read a denormal input as zero: `log(1e-40)` is then -inf."""
    limit = op.accumulator.smallest_normal
    flushed = {name: np.where(np.abs(x) < limit, x * 0, x) for name, x in op.oracle.point.items()}
    for changes in op.changes(op.oracle.at(flushed)):
        yield [2 * change for change in changes]


def overflow_by_order(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Sums of unbounded inputs: whether huge values overflow depends on their order, so excuse what nearly does."""
    huge = op.accumulator.huge
    if not op.oracle.example.may_overflow or op.input_peak < huge or op.summands == 1:
        return
    factor = 2.0 ** math.ceil(math.log2(4 * op.summands))
    point = {name: np.where(np.abs(x) < huge, x, x * factor) for name, x in op.oracle.point.items()}
    double = op.oracle.at(point)
    narrow = _in_float32(op, point)[0] if op.accumulator is SINGLE else double
    if double and narrow:
        yield [
            np.where(np.isfinite(low) & (distance(high, low) <= np.abs(high) / 2), 0.0, np.inf)
            for high, low in zip(double, narrow, strict=True)
        ]


def ties_after_division(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Quantising by a row's range: short inputs give a quotient of exactly 127.5, and rounding picks its side.

    A mask of zeros and ones is no quantised value. It compares with a threshold, and there `>` must differ from `>=`.
    """
    if op.has_exact_inputs:
        scaled = (op.oracle.at({name: x * scale for name, x in op.oracle.point.items()}) for scale in _TIE_SCALES)
        first = next(scaled)
        masks = [bool(((output == 0) | (output == 1)).all()) for output in op.oracle.expected]
        for outputs in scaled if first else ():
            for changes in op.changes(outputs, first):
                yield [0.0 if is_mask else change for change, is_mask in zip(changes, masks, strict=True)]


def ties_between_sums(op: Profile, rng: Generator) -> Iterator[Errors]:
    """Nearest-point search: two distances with the same summands in another order tie, and rounding picks the winner.

    The noise is the same along the axis of candidates, so identical candidates stay tied and are not excused.
    """
    if op.has_exact_inputs or all(op.is_float) or not (candidates := _candidate_axes(op, rng)):
        return
    for _ in range(_DRAWS):
        patterns = noise.patterns(op.oracle.point, rng, keep_ties=True)
        for name, axes in candidates.items():
            shape = tuple(1 if axis in axes else size for axis, size in enumerate(patterns[name].shape))
            patterns[name] = patterns[name] * noise.independent(shape, rng, op.oracle.xp)
        for size in (op.relative_error, -op.relative_error):
            yield from op.changes(op.moved(patterns, size))


def _candidate_axes(op: Profile, rng: Generator) -> dict[str, tuple[int, ...]]:
    """The axes that an integer output points into: shifting the inputs along them by one adds one to it."""
    oracle = op.oracle

    def adds_one(axes: dict[str, tuple[int, ...]], size: int) -> bool:
        point = {**oracle.point, **oracle.ordinary(rng)}
        shifted = {name: np.roll(point[name], 1, along) for name, along in axes.items()}
        pairs = zip(oracle.at(point) or (), oracle.at({**point, **shifted}) or (), strict=False)
        indices = [(old.astype(np.int64), new) for old, new in pairs if old.dtype.kind in "iu"]
        return any(((old + 1) % size == new).mean() >= _MOST for old, new in indices)

    for size in sorted({size for x in oracle.point.values() for size in x.shape if size > 1}, reverse=True):
        found = {name: tuple(a for a, n in enumerate(x.shape) if n == size) for name, x in oracle.point.items()}
        each: list[dict[str, tuple[int, ...]]] = [{name: (axis,)} for name, axes in found.items() for axis in axes]
        for axes in [*each, {name: axes for name, axes in found.items() if axes}]:
            if all(adds_one(axes, size) for _ in range(_DRAWS)):
                return axes
    return {}


# The allowed error is the sum of these, which apply to float outputs only,
ADDED: tuple[Term, ...] = (
    output_rounding,
    intermediate_underflow,
    fast_math,
    float16_underflow,
    summation,
    another_algorithm,
    computed_positions,
    reference_cancellation,
)
# plus the largest of these, which measure how far the reference moves. The most often needed come first.
MEASURED: tuple[Term, ...] = (
    conditioning,
    rounded_operations,
    rounded_framework_operations,
    float32_reference,
    nearby_conditioning,
    cancelled_sums,
    float32_arguments,
    expanded_integers,
    one_element_normalised,
    flushed_denormals,
    overflow_by_order,
    ties_after_division,
    ties_between_sums,
)
