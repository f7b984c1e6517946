"""Compares an op's outputs with the reference's."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..errors import CheckFailure
from ..spec.formats import SINGLE, Array, DType, as_array, distance, float_format, is_float, is_float8, peak
from . import report
from .error_model.bounds import Bounds
from .error_model.noise import HAIR
from .error_model.profile import Profile
from .error_model.tolerance import CLOSE, Evidence, Tolerance
from .reference import Oracle
from .subjects.subject import Result

# Fair rounding errs toward zero this many times in a row about once in 2^64.
_ONE_SIDED_ROUNDINGS = 64
# How many elements a failure keeps, to show whether its error looks like rounding.
_SAMPLES = 256
# The direction of an error is clear once it is past this share of the output's rounding, and this many of float32's.
_CLEAR_SHARE, _CLEAR_ROUNDINGS = 1 / 16, 16


class ValueCheck:
    """Judges any number of results for one example, and keeps the bound that it has worked out for the next."""

    def __init__(self, oracle: Oracle, tolerance: Tolerance) -> None:
        self.oracle = oracle
        self._tolerance = tolerance
        self._bounds: dict[tuple[DType, ...], Bounds] = {}

    def judge(self, evidence: Evidence, results: Sequence[Result]) -> bool:
        """Raise `CheckFailure` if an output is wrong. Return False if a large error had to be excused."""
        __tracebackhide__ = True
        oracle, tolerance = self.oracle, self._tolerance
        if len(results) != len(oracle.expected):
            raise ValueError(
                f"The op has {len(results)} outputs and the reference has {len(oracle.expected)}. "
                "This is a mistake in the test: return one array from each, or tuples of one length."
            )
        labels = [report.output_label(place, len(results)) for place in range(len(results))]
        for place, (label, result) in enumerate(zip(labels, results, strict=True)):
            _check_layout(oracle, place, label, result.values)
        errors = [_errors(result.values, expected) for result, expected in zip(results, oracle.expected, strict=True)]
        if (dtypes := tuple(result.values.dtype for result in results)) not in self._bounds:
            self._bounds[dtypes] = Bounds(Profile(oracle, dtypes, tolerance))
        bounds = self._bounds[dtypes]
        worst = [float(error.max()) if error.size else 0.0 for error in errors]
        is_wrong = any(worst)
        while is_wrong and (is_wrong := any(map(np.count_nonzero, map(np.greater, errors, bounds.allowed)))):
            if not bounds.widen():
                break
        for place, (label, result, error) in enumerate(zip(labels, results, errors, strict=True)):
            expected, allowed = oracle.expected[place], bounds.allowed[place]
            if is_wrong and (wrong := as_array(error > allowed)).any():
                if result.maybe_unwritten is not None and (unwritten := wrong & result.maybe_unwritten).any():
                    raise CheckFailure("uninitialised", report.unwritten(label, unwritten, None))
                arrays = (result.values, expected, allowed, wrong)
                term = partial(bounds.largest_term, place)
                raise report.Mismatch(
                    "value",
                    partial(report.mismatch, label, *arrays, largest_term=term),
                    _samples(result.values, expected),
                )
            if worst[place] and not tolerance.is_fixed and not tolerance.precision and tolerance.widen == 1:
                _check_rounding(label, result.values, expected, error)
                if worst[place] >= 1:
                    _check_nearest_integers(oracle, place, label, result.values, error)
            evidence.record(label, expected, allowed)
        return not any(error and error > CLOSE * peak(y) for error, y in zip(worst, oracle.expected, strict=True))


def _check_layout(oracle: Oracle, place: int, label: str, got: Array) -> None:
    expected = oracle.expected[place]
    if got.shape != expected.shape:
        advice = " The reference's is complex, and its last axis holds the two parts." * oracle.is_complex[place]
        raise CheckFailure("value", f"{label} has shape {got.shape}, and the reference's has {expected.shape}.{advice}")
    if is_float(got.dtype) and not _is_fair_dtype(got.dtype, oracle, place):
        raise CheckFailure(
            "value", f"{label} has dtype {got.dtype}, and the reference's has {oracle.native_dtypes()[place]}."
        )


def _is_fair_dtype(dtype: DType, oracle: Oracle, place: int) -> bool:
    """Many references return float64 whatever they get, so an input's dtype is fair too, and float32 for halves."""
    if not is_float(oracle.dtypes[place]):
        return False
    inputs = [value.dtype for value in oracle.floats.values()]
    widened = dtype == np.float32 and np.dtype(np.float64) not in inputs
    widened |= dtype.itemsize == 2 and any(map(is_float8, inputs))
    return not inputs or dtype in inputs or widened or dtype == oracle.native_dtypes()[place]


def _errors(got: Array, expected: Array) -> Array:
    if not is_float(got.dtype):
        return distance(got, expected)
    values = got.astype(np.float64)
    errors = distance(values, expected)
    if is_float8(got.dtype):
        # Past its largest value, a conversion to float8 saturates, or gives what the format has for infinity.
        largest = float_format(got.dtype).largest
        limits = (np.copysign(largest, expected), np.copysign(np.inf, expected).astype(got.dtype).astype(np.float64))
        as_allowed = (distance(values, limits[0]) == 0) | (distance(values, limits[1]) == 0)
        return np.where((np.abs(expected) > largest) & as_allowed, 0.0, errors)
    if np.count_nonzero(np.isinf(values)):
        # Infinity stands for every number past the largest finite one.
        overflowed = np.isinf(values) & (np.sign(values) == np.sign(expected))
        errors = np.where(overflowed, np.maximum(float_format(got.dtype).largest - np.abs(expected), 0), errors)
    return errors


def _samples(got: Array, expected: Array) -> list[tuple[float, float]]:
    first = (x.reshape(-1)[:_SAMPLES].astype(np.float64).tolist() for x in (got, expected))
    return list(zip(*first, strict=True)) if is_float(got.dtype) else []


def _check_rounding(label: str, got: Array, expected: Array, errors: Array) -> None:
    """Cutting off a narrow result's low bits stays within the bound, but shows in that no element rounds up."""
    if not is_float(got.dtype) or got.dtype.itemsize > 2 or got.size < _ONE_SIDED_ROUNDINGS:
        return
    stored, magnitudes = float_format(got.dtype), np.abs(expected)
    normal = (magnitudes > stored.smallest_normal) & (magnitudes < stored.largest)
    clear = normal & (errors > (_CLEAR_SHARE * stored.roundoff + _CLEAR_ROUNDINGS * SINGLE.roundoff) * magnitudes)
    if (clear & (np.abs(got.astype(np.float64)) > magnitudes)).any():
        return
    not_nearest = clear & (got != expected.astype(got.dtype))
    within_a_step = errors[normal] <= 2 * stored.roundoff * magnitudes[normal]
    if within_a_step.all() and np.unique(expected[not_nearest]).size >= _ONE_SIDED_ROUNDINGS:
        description = report.mismatch(label, got, expected, stored.roundoff * magnitudes, not_nearest)
        description += f"\nEvery element is rounded toward zero, not to the nearest {got.dtype}."
        raise report.Mismatch("value", lambda: description, _samples(got, expected))


def _check_nearest_integers(oracle: Oracle, place: int, label: str, got: Array, errors: Array) -> None:
    """Catch `floor(x + 0.5)` at 0.49999997. The bound excuses a jump so close to the input, but `rint` is exact."""
    expected = oracle.expected[place]
    # A float output may be too narrow for the integer.
    if is_float8(got.dtype) or not (wrong := (errors >= 1) & (got != expected.astype(got.dtype))).any():
        return
    for name, values in oracle.point.items():
        if values.shape != got.shape or not (suspect := as_array(wrong & (np.abs(values - expected) < 0.5))).any():
            continue
        # A scale that is not a power of two may round, however close to 1 it is.
        if any((np.frexp(x)[0] * 2 % 1).any() for other, x in oracle.point.items() if other != name):
            continue
        below = np.floor(values)
        for side, integer in ((-HAIR, below), (HAIR, below + 1)):
            near_tie = np.where(suspect, below + 0.5 + side * np.abs(below + 0.5), values)
            outputs = oracle.at({name: near_tie})
            suspect &= outputs is not None and outputs[place] == integer
        # The reference's own formula may be the one that adds a half.
        single = oracle.at({other: x.astype(np.float32) for other, x in oracle.floats.items() if x.itemsize < 8})
        if single is not None and (suspect := as_array(suspect & (single[place] == expected))).any():
            description = report.mismatch(label, got, expected, 0.0, suspect)
            raise CheckFailure("value", f"{description}\nThere the reference gives the integer nearest to {name}.")
