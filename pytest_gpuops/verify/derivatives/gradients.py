"""Checks an op's vector-Jacobian product: chooses the cotangents and the directions, and explains a mismatch."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from ... import run_notes
from ...errors import CheckFailure
from ...spec.formats import SINGLE, Array, finite_magnitudes, is_all_finite, is_float, is_float8, median, norm, peak
from .. import report
from ..audit import Audit
from ..error_model import noise
from ..error_model.profile import Profile
from ..error_model.tolerance import CLOSE, Evidence, Tolerance
from ..generate.examples import Example
from ..reference import Oracle
from . import finiteness
from .allowances import Reading, read
from .backward import Backward, Probe
from .differences import Differences, Kinks, flat

THOROUGH_TRIALS = 12
_ALL_ELEMENTS_UP_TO = 6
_FEW_DIRECTIONS_FROM = 2**11
_KINKS_PER_EXAMPLE = 3
_ELEMENTS_IN_REPORT = 512
# Below this many elements, random roundings in half precision could pass for a bias.
_ALIGNED_PROBE_FROM = 2**9
# An output that rounding moves by this many times its own roundoff is mostly noise.
_UNSTABLE = 2**5
# With one-signed inputs and cotangents, a narrow accumulator drifts instead of erring at random.
_LEVEL_COTANGENT_STYLES = ({"near_high"}, {"constant"}, {"positive"})
_FOLLOWS_OUTPUT_FROM, _SHARE_FOLLOWING = 256, 0.75


def draw_cotangent(example: Example, output: Array, rng: np.random.Generator) -> Array:
    if not is_float(output.dtype):
        return np.zeros_like(output)
    recipe = example.recipe
    if recipe is not None and set(recipe.styles.values()) in _LEVEL_COTANGENT_STYLES:
        values = rng.uniform(0.6, 0.9) + rng.random(output.shape) / 32
    else:
        values = rng.standard_normal(output.shape)
        if output.size >= _FOLLOWS_OUTPUT_FROM:
            # Correlate the signs with the output, or LayerNorm's mean and variance terms average out.
            levels = output.astype(np.float64)
            levels = levels if is_all_finite(levels) else np.nan_to_num(levels)
            above = (levels - median(levels)) * (rng.random(output.shape) < _SHARE_FOLLOWING)
            np.copysign(values, above, out=values, where=above != 0)
    return np.asarray(values).astype(output.dtype)


def split_mask(mask: Array, outputs: Sequence[Array]) -> list[Array]:
    """Cut a mask over all the float outputs into one for each output. Integer outputs are masked wholly."""
    masks, end = [], 0
    for y in outputs:
        start, end = end, end + y.size * is_float(y.dtype)
        masks.append(mask[start:end].reshape(y.shape) if is_float(y.dtype) else np.ones(y.shape, bool))
    return masks


class GradientCheck:
    """Checks the backward pass on one example.

    An output at a kink, such as ReLU's at zero, has no one right derivative, so its cotangent is set to zero. Later
    passes check what is certain there. Every backward call goes through the `Audit`, so none is dropped unjudged.
    """

    def __init__(
        self,
        audit: Audit,
        oracle: Oracle,
        outputs: Sequence[Array],
        tolerance: Tolerance,
        evidence: Evidence,
        constants: Collection[str],
        label: Callable[[str], str] = report.gradient_label,
    ) -> None:
        self._label = label
        self._audit = audit
        self._oracle = oracle
        self._outputs = outputs
        self._profile = Profile(oracle, [output.dtype for output in outputs], tolerance)
        self._evidence = evidence
        self._constants = constants
        self._rng = noise.stream(oracle.example.seed, "cotangents and directions")
        self._differences = Differences(oracle, self._rng)
        # The inputs that the op gives a gradient for, once it has run.
        self._differentiable: list[str] = []
        self._not_finite = ~np.isfinite(flat([y.astype(np.float64) for y in outputs if is_float(y.dtype)]))
        self.cotangents = [draw_cotangent(oracle.example, output, self._rng) for output in outputs]

    def run(self, *, at_kinks: bool = True) -> None:
        if not self._is_comparable():
            # The backward pass must still keep to its memory and write all of its results.
            self._gradients(self.cotangents)
            return
        if (mask := self._check_pass(self._not_finite, self._find_fault).mask).any() and at_kinks:
            self._check_pass(self._not_finite, self._find_fault_at_ties, tied=self._differentiable)
            self._check_at_kinks(mask)
        if self._not_finite.any() and (overflowed := self._overflowed_in_storage()).any():
            self._check_pass(~overflowed, self._find_fault_past_overflow)

    def _is_comparable(self) -> bool:
        """Derivatives at huge or denormal values overflow or underflow in any implementation."""
        for values in self._oracle.unmasked.values() if self._oracle.example.may_overflow else ():
            magnitudes = finite_magnitudes(values)
            if peak(magnitudes) > SINGLE.huge or ((magnitudes > 0) & (magnitudes < 1 / SINGLE.huge)).any():
                return False
        return self._differences.centre.size > 0 and bool(self._oracle.point)

    def _overflowed_in_storage(self) -> Array:
        """The outputs that were too large for float16, though not for the kernel's arithmetic."""
        is_half = flat([np.full(y.shape, float(y.dtype == np.float16)) for y in self._outputs if is_float(y.dtype)])
        return np.asarray(self._not_finite & np.isfinite(self._differences.centre) & (is_half == 1))

    def _check_pass(
        self, hidden: Array, find: Callable[[Backward], CheckFailure | None], tied: Collection[str] = ()
    ) -> Kinks:
        """Outputs at a kink get a zero cotangent. A mismatch counts only if it outlasts a thorough search for kinks."""
        for trials in (1, THOROUGH_TRIALS):
            kinks = self._differences.kinks(trials, tied)
            if tied and (kinks.mask & np.isfinite(self._differences.centre)).any():
                # Unequal inputs gave tied results, as in sort(a + b). We know no direction that keeps such ties.
                return kinks
            mask = hidden | kinks.mask
            if tied and trials > 1:
                # Where rounding alone parts tied values, as in a constant row's deviation, any gradient may result.
                mask |= self._differences.instability > _UNSTABLE * abs(self._differences.centre)
            if (failure := find(self._run_backward(mask, kinks))) is None:
                return kinks
        assert failure is not None
        raise failure

    def _run_backward(self, mask: Array, kinks: Kinks) -> Backward:
        """With a zero cotangent for the outputs in `mask`."""
        pairs = zip(split_mask(mask, self._outputs), self.cotangents, strict=True)
        cotangents = [np.where(hidden, np.zeros_like(c), c) if np.count_nonzero(hidden) else c for hidden, c in pairs]
        return Backward(self._profile, self._differences, cotangents, self._gradients(cotangents), kinks)

    def _check_at_kinks(self, mask: Array) -> None:
        """At a kink of an elementwise function, the gradient must lie between the slopes on its two sides."""
        (name, values), *others = self._oracle.point.items()
        if others or values.size != mask.size:
            return
        # Only at short values, which the kernel and the reference both hold exactly.
        candidates = np.flatnonzero(mask & (values.reshape(-1) * 4 % 1 == 0))
        distinct = candidates[np.unique(values.flat[candidates], return_index=True)[1][:_KINKS_PER_EXAMPLE]]
        positions = [position for position in distinct if self._differences.is_elementwise_at(name, position)]
        if not positions:
            return
        elsewhere = np.ones_like(mask)
        elsewhere[positions] = False
        backward = self._run_backward(elsewhere | self._not_finite, Kinks(elsewhere, np.zeros(mask.shape), False))
        for position in positions:
            probe = self._single(name, position)
            # The reference's own choice is right too, such as the slope of 1 that a cast has where it rounds.
            if not np.isfinite(backward.got[name].flat[position]) or _is_the_exact_gradient(backward, name, position):
                continue
            if (reading := read(backward, probe._replace(at_kink=True))).is_wrong:
                raise self._mismatch(backward, reading)

    def _gradients(self, cotangents: Sequence[Array]) -> dict[str, Array]:
        example, gradients = self._oracle.example, {}
        for (name, value), result in zip(example.arguments.items(), self._audit.backward(cotangents), strict=True):
            label = self._label(name)
            if name not in self._oracle.point or is_float8(value.dtype):
                continue
            if result is None:
                if name not in self._constants:
                    run_notes.note(f"backward gave None for the float input {name}, so its gradient was not checked")
                continue
            got = result.values
            if got.shape != value.shape:
                raise CheckFailure("gradient", f"{label} has shape {got.shape}, and {name} has {value.shape}.")
            if got.dtype != value.dtype and not (got.dtype == np.float32 and value.dtype.itemsize == 2):
                raise CheckFailure("gradient", f"{label} has dtype {got.dtype}, and {name} has {value.dtype}.")
            self._evidence.expect(label)
            gradients[name] = got
        if not gradients:
            raise ValueError("backward returned no gradient for any float input. This is a mistake in the test.")
        self._differentiable = list(gradients)
        return gradients

    def _find_fault(self, backward: Backward) -> CheckFailure | None:
        if failure := self._find_non_finite(backward):
            return failure
        seen: list[Reading] = []
        for each in self._readings(backward, backward.got):
            if failure := self._find_mismatch(backward, [each]):
                return failure
            seen.append(each)
        is_close = all(abs(reading.got - reading.expected) <= CLOSE * abs(reading.expected) for reading in seen)
        arrays = [*backward.got.values(), *(backward.exact or {}).values()]
        if is_close and all(map(is_all_finite, arrays)):
            self._audit.mark_judged(backward.cotangents)
        return None

    def _find_fault_at_ties(self, backward: Backward) -> CheckFailure | None:
        def find_mismatch(names: Collection[str]) -> CheckFailure | None:
            probe = Probe(self._differences.keeping_ties(names), keeps_ties=True)
            return self._find_mismatch(backward, [read(backward, probe)])

        if failure := self._find_non_finite(backward):
            return failure
        if not (failure := find_mismatch(backward.got)):
            return None
        # A stopped gradient has no share of the cotangent, so what is tied with such an input must stay.
        others = [name for name in backward.got if not backward.is_stopped(name)]
        if len(others) == len(backward.got):
            return failure
        return find_mismatch(others) if others else None

    def _find_fault_past_overflow(self, backward: Backward) -> CheckFailure | None:
        """A backward pass that starts from the stored infinity gets only zeros, infinities and NaN from it."""
        lost = [name for name, got in backward.got.items() if not finite_magnitudes(got).any()]
        is_lost = any(reading.is_wrong for reading in self._readings(backward, lost))
        if is_lost or finiteness.fault(backward, self._label):
            run_notes.note("where a float16 output overflows, a gradient is zero or not finite; that was not judged")
        return self._find_mismatch(
            backward, self._readings(backward, [name for name in backward.got if name not in lost])
        )

    def _find_non_finite(self, backward: Backward) -> CheckFailure | None:
        if (self._not_finite & np.isfinite(self._differences.centre)).any():
            return None
        fault = finiteness.fault(backward, self._label)
        return None if fault is None else CheckFailure("gradient", fault)

    def _find_mismatch(self, backward: Backward, readings: Iterable[Reading]) -> CheckFailure | None:
        for reading in readings:
            if reading.is_wrong:
                return self._mismatch(backward, reading)
            if len(reading.probe.direction) == 1 and backward.has_weight:
                label = self._label(*reading.probe.direction)
                expected = reading.expected * reading.is_resolved
                self._evidence.record(label, expected, reading.allowed, backward.resolution)
        return None

    def _readings(self, backward: Backward, names: Iterable[str]) -> Iterator[Reading]:
        for name in names:
            got = backward.got[name]
            # One NaN on either side would make a whole direction unreadable.
            comparable = np.isfinite(got) & np.isfinite(backward.exact[name]) if backward.exact else np.isfinite(got)
            positions = np.flatnonzero(comparable).tolist() if got.size <= _ALL_ELEMENTS_UP_TO else []
            if got.size > _ALL_ELEMENTS_UP_TO and (count := np.count_nonzero(comparable)):
                move = self._differences.dense(name, self._rng)
                move = move if count == got.size else np.where(comparable, move, 0.0)
                slope = backward.slope({name: move})
                yield read(backward, Probe({name: move}), slope)
                positions = self._telling_positions(backward, name, move, slope.terms)
                for probe in self._partial_probes(name, got, move):
                    yield read(backward, probe)
            for position in positions:
                yield read(backward, self._single(name, position))

    def _telling_positions(self, backward: Backward, name: str, move: Array, terms: Array) -> list[int]:
        got = backward.got[name]
        positions = [got.size - 1]
        # If the op is elementwise, one dense direction has given every element's derivative, so look at the worst.
        estimate = terms.reshape(got.shape) / move if terms.size == got.size else None
        if (estimate := estimate if backward.exact is None else backward.exact[name]) is not None:
            scale = finite_magnitudes(estimate)
            positions.append(
                int(finite_magnitudes((got - estimate) / (scale + norm(scale) / math.sqrt(got.size))).argmax())
            )
        if got.size < _FEW_DIRECTIONS_FROM:
            positions += [0, int(finite_magnitudes(got).argmax()), int(self._rng.integers(got.size))]
        return list(dict.fromkeys(positions))

    def _partial_probes(self, name: str, got: Array, move: Array) -> Iterator[Probe]:
        """In half precision, the rounding of many right elements would drown a few wrong ones."""
        if np.count_nonzero(zeros := got == 0):
            yield Probe({name: move * zeros})
        if self._oracle.example.floats[name].dtype.itemsize > 2:
            return
        for axis in (axis for axis, size in enumerate(got.shape) if 1 < size < got.size):
            edge = np.zeros(move.shape)
            edge.swapaxes(0, axis)[-1] = move.swapaxes(0, axis)[-1]
            yield Probe({name: edge})
        if (
            self._oracle.example.is_ordinary
            and got.size >= _ALIGNED_PROBE_FROM
            and self._profile.tolerance == Tolerance()
        ):
            yield Probe({name: np.abs(move) * np.sign(np.where(np.isnan(got), 0, got))}, aligned=True)

    def _single(self, name: str, position: int) -> Probe:
        return Probe({name: self._differences.single(name, position)}, position=position)

    def _mismatch(self, backward: Backward, reading: Reading) -> CheckFailure:
        return report.Mismatch("gradient", partial(self._explain, backward, reading), [(reading.got, reading.expected)])

    def _explain(self, backward: Backward, reading: Reading) -> str:
        probe = reading.probe
        if probe.keeps_ties:
            return report.wrong_at_ties(list(probe.direction), reading.got, reading.expected)
        ((name, move),) = probe.direction.items()
        label, got = self._label(name), backward.got[name]
        expected, allowed, seen = np.zeros(got.shape), np.zeros(got.shape), np.zeros(got.shape, bool)
        # Each element takes some forty calls of the reference, so a larger array gets fewer.
        count = min(got.size, max(_ELEMENTS_IN_REPORT**2 // got.size, 2))
        positions = {*np.linspace(0, got.size - 1, count).round().astype(int).tolist(), _bisect(backward, name, move)}
        terms = {}
        for position in positions:
            if step := self._differences.steps[name].flat[position]:
                single = read(backward, self._single(name, position)._replace(at_kink=probe.at_kink))
                expected.flat[position], allowed.flat[position] = single.expected / step, single.allowed / step
                seen.flat[position], terms[position] = True, single.largest_allowance
        wrong = np.asarray(seen & (np.abs(got - expected) > allowed))
        if not wrong.any():
            return report.wrong_in_sum(label, reading.got, reading.expected, reading.allowed, reading.largest_allowance)
        return report.mismatch(label, got, expected, allowed, wrong, seen, terms.__getitem__)


def _is_the_exact_gradient(backward: Backward, name: str, position: int) -> bool:
    if backward.exact is None:
        return False
    got, exact = backward.got[name].flat[position], backward.exact[name].flat[position]
    return bool(abs(got - exact) <= 2 * backward.formats[name].roundoff * abs(exact))


def _bisect(backward: Backward, name: str, move: Array) -> int:
    """Follow the larger error down to one element."""
    positions = np.flatnonzero(move)

    def error(part: Array) -> float:
        restricted = np.zeros(move.shape)
        restricted.flat[part] = move.flat[part]
        return abs(
            float((backward.got[name].flat[part] * move.flat[part]).sum()) - backward.slope({name: restricted}).value
        )

    while positions.size > 1:
        positions = max(np.array_split(positions, 2), key=error)
    return int(positions[0])
