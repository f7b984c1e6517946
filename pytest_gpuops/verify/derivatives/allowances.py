"""The table of gradient allowances. Each is one reason why a correct gradient may differ from the reference's.

A `Reading` compares one number: the change in the outputs along a direction, as the op's gradient predicts it and as
the reference has it. An allowance is a function of the backward pass, that reading, and a random stream that no other
allowance uses. It returns how far the two numbers may differ for its reason, and the allowances add up.

To add one, write the function, with a docstring that says which correct ops need it, and list it in `ROUNDING` at the
end of this file. Then give tests/verify/test_error_terms.py a correct op that fails without it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from ...spec.formats import SINGLE, Array, finite_magnitudes, peak, total
from ..error_model import noise
from .backward import ROUNDINGS, Backward, Probe
from .differences import Slope, combined

_DRAWS = 4
# Along an aligned probe, stored values may be biased by this many of their roundings.
_BIAS = 1.5
# Behind a gradient of exactly zero, intermediates may be this many times the cotangent.
_HIDDEN_SIZE = 2**6
# An op is saturated if its slope is this many times steeper at one of these multiples of its inputs.
_SATURATED, _UNSATURATING_SCALES = 16, (1 / 2, 1 / 4)
# A softmax's slope is p (1 - p) times the terms that cancel: a quarter at most, about an eighth at the better scale.
_TERMS_OVER_SLOPE = 8
# An op that magnifies rounding errors by more than this cancels inside.
_UNSTABLE = 4
# Multiples of the step of finite differences: one that reaches nearby kinks, and one that shows the reference's noise.
_TO_NEARBY_KINKS, _TO_SHOW_NOISE = 2**7, 16
# A relative step that moves the output of any reference, however coarsely it rounds.
_LONG_STEP = 2.0**-8
_NOT_MEASURED = Slope(math.nan, math.nan, np.empty(0))


@dataclass
class Reading:
    probe: Probe
    slope: Slope
    got: float
    expected: float
    # How far `got` may be off by the rounding of the gradient's own elements.
    own_rounding: float
    # By the allowances' names. They are worked out only until `got` fits.
    allowances: dict[str, float] = field(default_factory=dict)
    # False if `expected` cannot be told from zero.
    is_resolved: bool = True

    @property
    def allowed(self) -> float:
        return sum(self.allowances.values())

    @property
    def largest_allowance(self) -> str:
        return max(self.allowances, key=self.allowances.__getitem__)

    @property
    def is_wrong(self) -> bool:
        """A reading with NaN in it could not be taken, and so is not wrong."""
        return abs(self.got - self.expected) > self.allowed

    @property
    def length(self) -> float:
        """How far the reading moves if every element of the gradient is off by 1, with random signs."""
        return sum(map(combined, self.probe.direction.values()))

    @property
    def longest_move(self) -> float:
        return max(map(peak, self.probe.direction.values())) or 1


def read(backward: Backward, probe: Probe, slope: Slope | None = None) -> Reading:
    """Compare the op's gradient with the reference along a probe."""
    tolerance, exact = backward.op.tolerance, None if probe.at_kink else backward.exact
    shares = probe.shares(backward.got)
    got, own = sum(map(total, shares.values())), _own_rounding(backward, probe, shares)
    if exact:
        expected = probe.project(exact)
        # Most elements are right to within their own rounding, and then the reference need not be called.
        if not (slope or tolerance.is_fixed) and abs(got - expected) <= own:
            return Reading(probe, _NOT_MEASURED, got, expected, own, {noise.title(gradient_rounding): own})
    slope = slope or backward.slope(probe.direction)
    expected = expected if exact else slope.value
    reading = Reading(probe, slope, got, expected, own)
    reading.allowances["finite differences"] = 0 if exact else slope.slack
    for allowance in (*((rtol_and_atol,) if tolerance.is_fixed else ROUNDING), *MEASUREMENT):
        amount = allowance(backward, reading, backward.stream(allowance.__name__))
        reading.allowances[noise.title(allowance)] = amount * (tolerance.widen if allowance in ROUNDING else 1)
        if not reading.is_wrong:
            break
    # Where the reference does not move at all, what its autodiff gives may be its own rounding.
    is_still = expected and not (slope.value or slope.terms.any())
    still = SINGLE.roundoff * peak(backward.weights) * reading.length if is_still else 0
    reading.is_resolved = abs(expected) > slope.slack + still
    return reading


def rtol_and_atol(backward: Backward, reading: Reading, rng: Generator) -> float:
    """The user's own tolerance, which replaces all of `ROUNDING`."""
    return sum(
        combined(move * backward.op.tolerance.fixed(finite_magnitudes(backward.got[name]), backward.formats[name]))
        for name, move in reading.probe.direction.items()
    )


def gradient_rounding(backward: Backward, reading: Reading, rng: Generator) -> float:
    """Every op: the backward pass's sums in any order, two roundings to the gradient's dtype, and underflow."""
    return backward.sum_error * combined(reading.slope.terms) + reading.own_rounding


def _own_rounding(backward: Backward, probe: Probe, shares: Mapping[str, Array]) -> float:
    error = 0.0
    for name, share in shares.items():
        stored = backward.formats[name]
        error += (2 * stored.roundoff + backward.sum_error) * combined(share)
        error += (stored.negligible + backward.underflow) * total(np.abs(probe.moving(probe.direction[name])))
        error += _BIAS * backward.saved_roundoff * total(np.abs(share)) if probe.aligned else 0
    return error


def cancellation(backward: Backward, reading: Reading, rng: Generator) -> float:
    """Normalisations: intermediates as large as output over input cancel, to nothing in a row of one element."""
    return _cancelled(backward, reading.probe, backward.intermediate_error)


def _cancelled(backward: Backward, probe: Probe, relative_error: float) -> float:
    differences = backward.differences
    weighted = np.where(backward.weights == 0, 0.0, backward.weights * differences.centre)
    error = 0.0
    for name, move in probe.direction.items():
        size = max(move.size, 1)
        scattered = relative_error * peak(weighted) * math.sqrt(weighted.size / size)
        drift = backward.sum_error * abs(float(weighted.sum())) / size
        relative = finite_magnitudes(move / differences.steps[name]) * differences.step
        error += (scattered + drift) * (total(relative) if probe.aligned else combined(relative))
    return error


def saturation(backward: Backward, reading: Reading, rng: Generator) -> float:
    """Activations where they are flat, as in `1 - tanh(x) ** 2`: the error is a rounding of the usual slope."""
    differences, direction, spans = backward.differences, reading.probe.direction, backward.oracle.example.spans
    largest = combined(reading.slope.terms)
    for everything, positive in ((True, False), (False, False), (True, False), (False, True)):
        ordinary = backward.oracle.ordinary(rng)
        if positive:
            # Half of an activation's domain is flat, and a few draws of one element may all fall there.
            ordinary = {name: np.minimum(np.abs(x), spans[name].high) for name, x in ordinary.items()}
        at = {name: values for name, values in ordinary.items() if everything or name in direction}
        terms = backward.slope(direction, at=at, times=differences.step / reading.longest_move).terms
        largest = max(largest, combined(finite_magnitudes(terms)))
    for move in direction.values():
        if move.size == backward.weights.size:
            # An output near 1, as softmax gives, has lost its distance from 1.
            saturated = np.minimum(finite_magnitudes(differences.centre), 1)
            largest = max(largest, combined(backward.weights * saturated * move.reshape(-1)))
    saved = 0 if reading.probe.aligned else 2 * backward.saved_roundoff
    return (backward.sum_error + ROUNDINGS * backward.roundoff * math.sqrt(backward.amplification) + saved) * largest


def saturated_softmax(backward: Backward, reading: Reading, rng: Generator) -> float:
    """A loss of a softmax that one logit dominates: `p * (g - sum(p * g))` leaves only the error of the row's sum.

    That error is relative to the terms that cancelled. They show in the slope at smaller inputs, where none dominates.
    """
    direction, point, largest = reading.probe.direction, backward.oracle.point, 0.0
    for scale in _UNSATURATING_SCALES if backward.op.summands > 1 else ():
        terms = backward.slope(direction, at={name: scale * point[name] for name in direction}, times=scale).terms
        largest = max(largest, combined(finite_magnitudes(terms)))
    is_saturated = largest > _SATURATED * combined(reading.slope.terms)
    return is_saturated * backward.sum_error * _TERMS_OVER_SLOPE * largest


def hidden_cancellation(backward: Backward, reading: Reading, rng: Generator) -> float:
    """A gradient that is exactly zero, as for a shift before a softmax. The kernel sums it, and is left with noise."""
    if reading.slope.terms.any():
        return 0
    return _HIDDEN_SIZE * backward.intermediate_error * peak(backward.weights) * reading.length


def gradient_conditioning(backward: Backward, reading: Reading, rng: Generator) -> float:
    """Slopes that change fast, as those of `sin(1.1 * x)` at large x: how far they move if the inputs are rounded."""
    probe, point = reading.probe, backward.oracle.point
    size, largest = backward.sum_error + 2 * backward.saved_roundoff, 0.0
    for draw in range(_DRAWS):
        patterns = noise.patterns(point, rng, keep_ties=probe.keeps_ties or (draw % 2 == 1 and not probe.aligned))
        at = {name: x * (1 + size * patterns[name]) for name, x in point.items()}
        exact = backward.oracle.vjp(at, backward.wide_cotangents) if backward.exact and not probe.at_kink else None
        moved = probe.project(exact) if exact else backward.slope(probe.direction, at=at).value
        largest = max(largest, abs(moved - reading.expected)) if math.isfinite(moved) else math.inf
    return 2 * largest


def unstable_forward(backward: Backward, reading: Reading, rng: Generator) -> float:
    """LayerNorm of a row with a large mean. The backward pass uses the rounded `x - mean`, and also divides by it."""
    differences = backward.differences
    instability = peak(differences.instability * (backward.weights != 0)) / (peak(differences.centre) or 1)
    # A mean that cancels may have been saved in the declared precision.
    roundoff = backward.roundoff + backward.op.tolerance.intermediate_roundoff * (instability > _UNSTABLE)
    return _cancelled(backward, reading.probe, noise.ROUNDINGS * roundoff * instability**2)


def computed_positions(backward: Backward, reading: Reading, rng: Generator) -> float:
    """Resampling: a rounded coordinate moves a little of one element's gradient to its neighbour."""
    error = backward.op.position_roundings * backward.roundoff
    return sum(error * peak(backward.got[name]) * combined(move) for name, move in reading.probe.direction.items())


def one_element_normalised(backward: Backward, reading: Reading, rng: Generator) -> float:
    """LayerNorm of one column, fused as `x * scale - mean * scale`: its weight's gradient sums what that leaves."""
    left = 2 * backward.roundoff * backward.op.cancelled_size * float(np.abs(backward.weights).sum())
    return sum(left / max(move.size, 1) * combined(move) for move in reading.probe.direction.values())


def rounded_framework_operations(backward: Backward, reading: Reading, rng: Generator) -> float:
    """Autodiff of a formula that cancels, as a correlation of two points does: both passes round after each step."""
    return sum(combined(backward.rounding_errors[name] * move) for name, move in reading.probe.direction.items())


def nearby_kinks(backward: Backward, reading: Reading, rng: Generator) -> float:
    """An L1 loss: a few of its many summands are at a kink, too few for the one output to be left unchecked."""
    direction, residue = reading.probe.direction, float(np.abs(backward.weights * backward.kinks.residue).sum())
    share = sum(map(np.count_nonzero, direction.values())) / sum(x.size for x in backward.oracle.point.values())
    return math.sqrt(share) * residue + min(3 * backward.slope(direction, times=_TO_NEARBY_KINKS).slack, residue)


def reference_noise(backward: Backward, reading: Reading, rng: Generator) -> float:
    """References that cancel or round inside: estimate the noise of finite differences by taking a longer step."""
    if backward.exact:
        return 0
    differences, direction = backward.differences, reading.probe.direction
    error = abs(backward.slope(direction, times=_TO_SHOW_NOISE).value - reading.slope.value)
    # An output that did not move at all may be rounded so coarsely that only a much longer step moves it.
    still = np.where(reading.slope.terms == 0, backward.weights, 0.0)
    steps = (reading.longest_move, differences.step) if still.any() else ()
    slopes = [differences.slope(direction, still, times=max(_LONG_STEP / step, _TO_SHOW_NOISE)) for step in steps]
    return 2 * (error + max([0.0, *(abs(slope.value) - slope.slack for slope in slopes)]))


Allowance = Callable[[Backward, Reading, Generator], float]

# The errors of a correct backward pass, the cheapest and most often needed first.
ROUNDING: tuple[Allowance, ...] = (
    gradient_rounding,
    cancellation,
    saturation,
    hidden_cancellation,
    gradient_conditioning,
    unstable_forward,
    computed_positions,
    one_element_normalised,
    rounded_framework_operations,
    saturated_softmax,
)
# The errors of our own measurement, which count beside rtol= and atol= too.
MEASUREMENT: tuple[Allowance, ...] = (nearby_kinks, reference_noise)
