"""Judges the elements of a gradient that no direction can probe: those not finite, and those of infinite inputs."""

from collections.abc import Callable

import numpy as np

from ... import run_notes
from ...spec.formats import Array, distance, finite_magnitudes, is_all_finite, peak
from .. import report
from ..error_model import noise
from ..reference import Oracle
from .backward import Backward

# At an infinite input, a gradient may be off by this share of the cotangent.
_AT_INFINITY = 2.0**-7
# A slope above this share of the dtype's largest value may overflow on the way.
_NEARLY_OVERFLOWS = 1 / 8
# Two sizes that stand in for an infinite mask. A true mask gives the same outputs with either.
_DEEP, _DEEPER = 2**20, 2**21


def fault(backward: Backward, label_of: Callable[[str], str]) -> str | None:
    """NaN and infinity are wrong, even at a kink or beside a mask, wherever the op and its slopes are finite."""
    oracle, differences = backward.oracle, backward.differences
    if backward.kinks.singular or all(map(is_all_finite, (*backward.got.values(), *oracle.point.values()))):
        return None
    if any(np.isnan(values).any() for values in oracle.point.values()):
        return None
    has_infinities = any(np.isinf(array).any() for array in (*oracle.point.values(), differences.centre))
    for name, got in backward.got.items():
        label, infinite = label_of(name), np.isinf(oracle.point[name])
        if np.isfinite(got).all() and not infinite.any():
            continue
        if backward.exact is None and has_infinities and not _is_defined_beside_infinities(oracle, name, label, got):
            continue
        # An op that stays finite at an infinite input has levelled off there.
        expected = np.zeros(got.shape) if backward.exact is None else backward.exact[name]
        allowed, defined = (finite_magnitudes(expected) + peak(backward.weights)) * _AT_INFINITY, np.isfinite(expected)
        if (wrong := np.asarray(infinite & defined & (distance(got, expected) > allowed))).any():
            return f"{report.mismatch(label, got, expected, allowed, wrong)}\n{name} is infinite there."
        bad, limit = ~np.isfinite(got) & ~infinite, backward.formats[name].largest * _NEARLY_OVERFLOWS
        if (wrong := np.asarray(bad & defined)).any() and not differences.is_steep(
            name, first := int(wrong.argmax()), limit
        ):
            slope = backward.slope({name: differences.single(name, first)}).value / differences.steps[name].flat[first]
            return report.not_finite(label, got, slope, wrong)
        shared = np.asarray(bad & ~defined)
        if shared.any() and not has_infinities and not differences.is_steep(name, int(shared.argmax()), limit):
            run_notes.note(f"{label} is not finite in places, and nor is the reference's, so it was not checked there")
    return None


def _is_defined_beside_infinities(oracle: Oracle, name: str, label: str, got: Array) -> bool:
    """Where the chain rule multiplies zero by an infinity, as for the weight of a masked score, NaN is fair."""
    if _scales_an_infinity(oracle, name):
        return False
    if np.isfinite(got).all() or _infinities_are_masks(oracle):
        return True
    run_notes.note(f"{label} is not finite beside infinite inputs, where it was not checked")
    return False


def _infinities_are_masks(oracle: Oracle) -> bool:
    """A mask's sign matters and its size does not. Otherwise the op may square or divide it, and NaN may be fair."""
    infinite = {name: np.isinf(x) for name, x in oracle.point.items()}
    # Among ordinary values, since zeros or tiny ones would hide what the size does.
    ordinary = {**oracle.point, **oracle.ordinary(noise.stream(oracle.example.seed, "masks"))}

    def outputs(size: float) -> list[Array] | None:
        return oracle.at(
            {name: np.where(infinite[name], np.sign(x) * size, ordinary[name]) for name, x in oracle.point.items()}
        )

    def same(first: list[Array] | None, second: list[Array] | None) -> bool:
        return first is not None and second is not None and not any(gap.any() for gap in map(distance, first, second))

    if not any(mask.any() for mask in infinite.values()):
        return True
    return same(outputs(_DEEP), outputs(_DEEPER)) and not same(outputs(np.inf), outputs(-np.inf))


def _scales_an_infinity(oracle: Oracle, name: str) -> bool:
    """Does this input multiply an infinity? Then a zero or the other sign in its place makes an output non-finite."""
    values = oracle.point[name]
    for stand_in in (np.zeros_like(values), -np.sign(values)):
        for changed in (stand_in, np.where(np.isinf(values), values, stand_in)):
            outputs = oracle.at({name: changed})
            if outputs is None or any(
                (np.isfinite(old) & ~np.isfinite(new)).any() for old, new in zip(oracle.expected, outputs, strict=True)
            ):
                return True
    return False
