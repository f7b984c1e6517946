"""Checks an op's vector-Jacobian product: chooses the cotangents and the directions, and explains a mismatch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .. import ledger
from ..errors import CheckFailure
from . import report
from .differences import Differences, Kinks
from .formats import SINGLE, Array, finite_magnitudes, float_format, is_float, norm, peak
from .reference import Oracle
from .slopes import Backward, Probe, Reading, SlopeJudge
from .subject import Subject
from .tolerance import Evidence, Tolerance

_THOROUGH_TRIALS = 12
_ALL_ELEMENTS_UP_TO = 6
_FEW_DIRECTIONS_FROM = 2**11
_KINKS_PER_EXAMPLE = 3
_ELEMENTS_IN_REPORT = 512
# With one-signed inputs and cotangents, a narrow accumulator drifts instead of erring at random.
_LEVEL_COTANGENT_STYLES = ({"near_high"}, {"constant"}, {"positive"})


class GradientFailure(CheckFailure):
    """Finding the wrong elements is costly, so it waits until the example has been shrunk."""

    def __init__(self, explain: Callable[[], str]) -> None:
        super().__init__("gradient", "")
        self.explain = explain


class GradientCheck:
    def __init__(
        self, subject: Subject, oracle: Oracle, outputs: Sequence[Array], tolerance: Tolerance, evidence: Evidence
    ) -> None:
        self._subject = subject
        self._oracle = oracle
        self._outputs = outputs
        self._tolerance = tolerance
        self._evidence = evidence
        self._rng = np.random.default_rng([oracle.example.seed, 202])
        self._differences = Differences(oracle, self._rng)
        self.cotangents = [self._draw_cotangent(output) for output in outputs]

    def _draw_cotangent(self, output: Array) -> Array:
        if not is_float(output.dtype):
            return np.zeros_like(output)
        recipe = self._oracle.example.recipe
        if recipe is not None and set(recipe.styles.values()) in _LEVEL_COTANGENT_STYLES:
            values = self._rng.uniform(0.6, 0.9) + self._rng.random(output.shape) / 32
        else:
            values = self._rng.standard_normal(output.shape)
        return np.asarray(values).astype(output.dtype)

    def run(self) -> None:
        if not self._is_comparable():
            # The backward pass must still keep to its memory and write all of its results.
            self._gradients(self.cotangents)
            return
        if (mask := self._check_pass(keep_ties=False).mask).any():
            self._check_pass(keep_ties=True)
            self._check_at_kinks(mask)

    def _is_comparable(self) -> bool:
        """Derivatives at huge or denormal values overflow or underflow in any implementation."""
        for values in self._oracle.point.values() if self._oracle.example.may_overflow else ():
            magnitudes = finite_magnitudes(values)
            if peak(magnitudes) > SINGLE.huge or ((magnitudes > 0) & (magnitudes < 1 / SINGLE.huge)).any():
                return False
        return self._differences.centre.size > 0 and bool(self._oracle.point)

    def _check_pass(self, *, keep_ties: bool) -> Kinks:
        """Outputs at a kink get a zero cotangent. A mismatch counts only if it outlasts a thorough search for kinks."""
        for trials in (1, _THOROUGH_TRIALS):
            kinks = self._differences.kinks(trials, keep_ties=keep_ties)
            if keep_ties and (kinks.mask & np.isfinite(self._differences.centre)).any():
                # Results are tied that come from unequal inputs, and no direction is known to keep those ties.
                return kinks
            # Where rounding alone parts tied values, as in the deviation of a constant row, any gradient may result.
            unstable = keep_ties and trials > 1 and self._differences.instability > 2**5 * abs(self._differences.centre)
            cotangents = self._masked_cotangents(kinks.mask | unstable)
            backward = Backward(cotangents, self._gradients(cotangents), kinks)
            judge = SlopeJudge(self._oracle, self._differences, backward, self._tolerance)
            failure = self._find_non_finite(judge, backward) or self._find_mismatch(judge, keep_ties)
            if failure is None:
                return kinks
        assert failure is not None
        raise failure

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
        cotangents = self._masked_cotangents(elsewhere)
        backward = Backward(cotangents, self._gradients(cotangents), Kinks(elsewhere, np.zeros(mask.shape), False))
        judge = SlopeJudge(self._oracle, self._differences, backward, self._tolerance)
        for position in positions:
            probe = replace(self._single(name, position), at_kink=True)
            if np.isfinite(judge.got[name].flat[position]) and (reading := judge.read(probe)).is_wrong:
                raise GradientFailure(partial(self._explain, judge, probe, reading))

    def _masked_cotangents(self, mask: Array) -> list[Array]:
        masked, start = [], 0
        for cotangent, output in zip(self.cotangents, self._outputs, strict=True):
            masked.append(cotangent.copy())
            if is_float(output.dtype):
                masked[-1][mask[start : start + output.size].reshape(output.shape) | ~np.isfinite(output)] = 0
                start += output.size
        return masked

    def _gradients(self, cotangents: Sequence[Array]) -> dict[str, Array]:
        example, gradients = self._oracle.example, {}
        for (name, value), result in zip(
            example.arguments.items(), self._subject.vjp(example, cotangents), strict=True
        ):
            label = report.gradient_label(name)
            if name not in self._oracle.point:
                continue
            if result is None:
                ledger.note(f"backward gave None for the float input {name}, so its gradient was not checked")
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
        return gradients

    def _find_non_finite(self, judge: SlopeJudge, backward: Backward) -> CheckFailure | None:
        """NaN and infinity are wrong, even at a kink, wherever the op and its slopes are finite."""
        arrays = (*self._oracle.point.values(), *self._outputs)
        for name, got in judge.got.items():
            bad = ~np.isfinite(got)
            if not bad.any() or backward.kinks.singular or not all(np.isfinite(array).all() for array in arrays):
                continue
            first = int(bad.argmax())
            if not self._differences.is_steep(name, first, float_format(backward.gradients[name].dtype).largest / 8):
                expected = (
                    judge.slope(self._single(name, first).direction).value / self._differences.steps[name].flat[first]
                )
                return CheckFailure("gradient", report.not_finite(report.gradient_label(name), got, expected, bad))
        return None

    def _find_mismatch(self, judge: SlopeJudge, keep_ties: bool) -> CheckFailure | None:
        for probe, reading in self._tie_readings(judge) if keep_ties else self._readings(judge):
            if reading.is_wrong:
                return GradientFailure(partial(self._explain, judge, probe, reading))
            if len(probe.direction) == 1 and judge.has_weights:
                label = report.gradient_label(*probe.direction)
                self._evidence.record(
                    label, np.array(reading.expected * reading.is_resolved), np.array(reading.allowed), judge.resolution
                )
        return None

    def _tie_readings(self, judge: SlopeJudge) -> Iterator[tuple[Probe, Reading]]:
        direction = self._differences.keeping_ties()
        # Moving only some of the inputs would part values that are tied across them.
        if direction.keys() == judge.got.keys():
            probe = Probe(direction, keeps_ties=True)
            yield probe, judge.read(probe)

    def _readings(self, judge: SlopeJudge) -> Iterator[tuple[Probe, Reading]]:
        for name, got in judge.got.items():
            positions = list(range(got.size))
            if got.size > _ALL_ELEMENTS_UP_TO:
                move = np.where(np.isfinite(got), self._differences.dense(name), 0.0)
                slope = judge.slope({name: move})
                yield Probe({name: move}), judge.read(Probe({name: move}), slope)
                positions = self._telling_positions(judge, name, move, slope.terms)
                for probe in self._partial_probes(name, got, move):
                    yield probe, judge.read(probe)
            for position in positions:
                probe = self._single(name, position)
                yield probe, judge.read(probe)

    def _telling_positions(self, judge: SlopeJudge, name: str, move: Array, terms: Array) -> list[int]:
        got = judge.got[name]
        positions = [got.size - 1]
        # If the op is elementwise, one dense direction has given every element's derivative, so look at the worst.
        estimate = terms.reshape(got.shape) / move if terms.size == got.size else None
        if (estimate := estimate if judge.exact is None else judge.exact[name]) is not None:
            scale = finite_magnitudes(estimate)
            positions.append(
                int(finite_magnitudes((got - estimate) / (scale + norm(scale) / math.sqrt(got.size))).argmax())
            )
        if got.size < _FEW_DIRECTIONS_FROM:
            positions += [0, int(finite_magnitudes(got).argmax()), int(self._rng.integers(got.size))]
        return list(dict.fromkeys(positions))

    def _partial_probes(self, name: str, got: Array, move: Array) -> Iterator[Probe]:
        """In half precision, the rounding of many right elements would drown a few wrong ones."""
        if (zeros := got == 0).any():
            yield Probe({name: move * zeros})
        if self._oracle.example.floats[name].dtype.itemsize > 2:
            return
        for axis in (axis for axis, size in enumerate(got.shape) if 1 < size < got.size):
            edge = np.zeros_like(move)
            np.moveaxis(edge, axis, 0)[-1] = np.moveaxis(move, axis, 0)[-1]
            yield Probe({name: edge})
        if self._oracle.example.is_ordinary and got.size >= 2**9 and self._tolerance == Tolerance():
            yield Probe({name: np.abs(move) * np.sign(np.nan_to_num(got))}, aligned=True)

    def _single(self, name: str, position: int) -> Probe:
        return Probe({name: self._differences.single(name, position)})

    def _explain(self, judge: SlopeJudge, probe: Probe, reading: Reading) -> str:
        if probe.keeps_ties:
            return report.wrong_at_ties(list(probe.direction), reading.got, reading.expected)
        ((name, move),) = probe.direction.items()
        label, got = report.gradient_label(name), judge.got[name]
        expected, allowed, seen = np.zeros(got.shape), np.zeros(got.shape), np.zeros(got.shape, bool)
        count = min(got.size, _ELEMENTS_IN_REPORT, max(2**19 // got.size, 2))
        positions = {*np.linspace(0, got.size - 1, count).round().astype(int).tolist(), _bisect(judge, name, move)}
        for position in positions:
            if step := self._differences.steps[name].flat[position]:
                single = judge.read(replace(self._single(name, position), at_kink=probe.at_kink))
                expected.flat[position], allowed.flat[position] = single.expected / step, single.allowed / step
                seen.flat[position] = True
        wrong = np.asarray(seen & (np.abs(got - expected) > allowed))
        if not wrong.any():
            return report.wrong_in_sum(label, reading.got, reading.expected, reading.allowed)
        return report.mismatch(label, got, expected, allowed, wrong, seen)


def _bisect(judge: SlopeJudge, name: str, move: Array) -> int:
    """Follow the larger error down to one element."""
    positions = np.flatnonzero(move)

    def error(part: Array) -> float:
        restricted = np.zeros(move.shape)
        restricted.flat[part] = move.flat[part]
        return abs(float((judge.got[name].flat[part] * move.flat[part]).sum()) - judge.slope({name: restricted}).value)

    while positions.size > 1:
        positions = max(np.array_split(positions, 2), key=error)
    return int(positions[0])
