"""Makes sure that no result of the op goes unjudged.

An intermittent fault, such as a race or an autotuner's first run, shows in one call out of many. So a check may never
drop a result, nor call the op again and believe the second answer. Every call on an example goes through an `Audit`.
A result is either compared closely with the reference, or confirmed by a second call that must agree with it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import CheckFailure
from ..spec.formats import Array, differing_bits, distance, float_format, is_float, peak, same_bits
from . import report
from .generate.examples import Example
from .subjects.subject import Passes, Result

Results = Sequence[Result | None]

# Two results that differ by less than this share of their largest element may differ by rounding alone.
_ROUNDING_SHARE = 2.0**-5
# A sum that cancels to zero is all rounding, so it is measured against the call's other arrays, by this share.
_CANCELLED_SHARE = 2.0**-16
# After a disagreement, this many more calls show how much the op's results usually vary, as they do with atomics.
_CALLS_TO_MEASURE_NOISE = 7
_TIMES_THE_NOISE = 2.0**8


@dataclass
class _BackwardCall:
    cotangents: Sequence[Array]
    gradients: list[Result | None]
    is_judged: bool = False


class Audit:
    """The calls of the op on one example.

    `judge_values` compares outputs with the reference. It raises `CheckFailure` if they are wrong, and returns False
    if it had to excuse a large error, as it must where the op is ill-conditioned.

    `passed` has the calls of another way to run the op, which passed on this example. A result with the very same bits
    as one of those needs no more judging.
    """

    def __init__(
        self,
        subject: Passes,
        example: Example,
        judge_values: Callable[[Sequence[Result]], bool],
        passed: "Audit | None" = None,
    ) -> None:
        self._subject = subject
        self._example = example.for_op
        self._judge_values = judge_values
        self._accepted: list[Sequence[Result]] = [*passed._accepted] if passed else []
        self._passed_calls = passed._backward_calls if passed else []
        self._backward_calls: list[_BackwardCall] = []
        # Outputs that wait for a second call, and whether that must give the same bits.
        self._unconfirmed: tuple[Sequence[Result], bool] | None = None

    def forward(self, *, repeatable: bool) -> list[Result]:
        __tracebackhide__ = True
        outputs = self._subject.run(self._example)
        if self._is_accepted(outputs):
            return outputs
        if not self._judge_values(outputs) or repeatable:
            self._unconfirmed = outputs, repeatable
        self._accepted.append(outputs)
        return outputs

    def confirm_forward(self) -> None:
        """Repeat the forward call if that is needed, unless a backward call has given the very same outputs since."""
        __tracebackhide__ = True
        if self._unconfirmed:
            (outputs, repeatable), self._unconfirmed = self._unconfirmed, None
            require = _require_same_bits if repeatable else _require_agreement
            require(_output_labels(outputs), outputs, lambda: self._subject.run(self._example))

    def backward(self, cotangents: Sequence[Array]) -> list[Result | None]:
        """One gradient for each argument. The same cotangents get the same answer, not a second chance."""
        __tracebackhide__ = True
        return self._call_with(cotangents).gradients[: len(self._example.arguments)]

    def _call_with(self, cotangents: Sequence[Array]) -> _BackwardCall:
        __tracebackhide__ = True
        for call in self._backward_calls:
            if all(map(same_bits, call.cotangents, cotangents)):
                return call
        self._backward_calls.append(_BackwardCall(cotangents, self._run_backward(cotangents)))
        return self._backward_calls[-1]

    def has_the_gradients_that_passed(self, unwanted: Collection[str]) -> bool:
        """Make the backward calls that `passed` made, for as long as they give the same bits."""
        __tracebackhide__ = True
        for known in self._passed_calls:
            call = self._call_with(known.cotangents)
            for name, old, new in zip(self._example.arguments, known.gradients, call.gradients, strict=False):
                if not (old and same_bits(old.values, new.values) if new else not old or name in unwanted):
                    return False
            call.is_judged = True
        return bool(self._passed_calls)

    def mark_judged(self, cotangents: Sequence[Array]) -> None:
        """Record that all the gradients for these cotangents were close to the reference's, or have been confirmed."""
        for call in self._backward_calls:
            # A second-order pass also returns the gradients that it started from, which only a repeat can confirm.
            if len(call.gradients) == len(self._example.arguments):
                call.is_judged |= all(map(same_bits, call.cotangents, cotangents))

    def require_same_gradients(self, cotangents: Sequence[Array]) -> None:
        __tracebackhide__ = True
        _require_same_bits(self._gradient_labels, self.backward(cotangents), lambda: self._run_backward(cotangents))
        self.mark_judged(cotangents)

    def confirm_the_rest(self) -> None:
        """Repeat each call that the reference could not vouch for."""
        __tracebackhide__ = True
        self.confirm_forward()
        for call in self._backward_calls:
            if not call.is_judged:
                self._confirm(call)

    def _confirm(self, call: _BackwardCall) -> None:
        __tracebackhide__ = True
        labels = self._gradient_labels
        labels += ["a gradient that is being differentiated"] * (len(call.gradients) - len(labels))
        _require_agreement(labels, call.gradients, lambda: self._run_backward(call.cotangents), call.cotangents)

    @property
    def _gradient_labels(self) -> list[str]:
        return list(map(report.gradient_label, self._example.arguments))

    def _is_accepted(self, outputs: Sequence[Result]) -> bool:
        return any(_are_identical(outputs, known) for known in self._accepted)

    def _run_backward(self, cotangents: Sequence[Array]) -> list[Result | None]:
        __tracebackhide__ = True
        outputs, gradients = self._subject.vjp(self._example, cotangents)
        if outputs is None:
            self.confirm_forward()
        if outputs is not None and self._unconfirmed and _are_identical(outputs, self._unconfirmed[0]):
            self._unconfirmed = None
        elif outputs is not None and not self._is_accepted(outputs):
            self.confirm_forward()
            try:
                if not self._judge_values(outputs):
                    _require_agreement(
                        _output_labels(outputs), outputs, lambda: self._subject.vjp(self._example, cotangents)[0] or []
                    )
            except CheckFailure as failure:
                raise CheckFailure(failure.kind, f"While a gradient is being recorded: {failure.detail}") from None
            self._accepted.append(outputs)
        return gradients


def _output_labels(outputs: Results) -> list[str]:
    return [report.output_label(place, len(outputs)) for place in range(len(outputs))]


def _are_identical(first: Sequence[Result], second: Sequence[Result]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(same_bits(old.values, new.values) for old, new in pairs)


def _call_again(labels: Sequence[str], first: Results, again: Callable[[], Results]) -> Results:
    """Call the op again, and require arrays of the same shapes and dtypes."""
    __tracebackhide__ = True

    def layout(results: Results) -> list[str | None]:
        return [f"{result.values.dtype}{list(result.values.shape)}" if result else None for result in results]

    second = again()
    shapes = [[each and (each.values.dtype, each.values.shape) for each in results] for results in (first, second)]
    if shapes[0] != shapes[1]:
        raise CheckFailure(
            "nondeterministic",
            f"Two runs on the same inputs gave {layout(first)} and {layout(second)} for {', '.join(labels)}.",
        )
    return second


def _require_same_bits(labels: Sequence[str], first: Results, again: Callable[[], Results]) -> None:
    __tracebackhide__ = True
    for label, old, new in zip(labels, first, _call_again(labels, first, again), strict=True):
        if old and new and not same_bits(old.values, new.values):
            changed = differing_bits(old.values, new.values)
            raise CheckFailure("nondeterministic", report.unrepeatable(label, old.values, new.values, changed))


def _require_agreement(
    labels: Sequence[str], first: Results, again: Callable[[], Results], cotangents: Sequence[Array] = ()
) -> None:
    """Fail if a second call differs from the first by far more than the op's results usually vary."""
    __tracebackhide__ = True
    runs = [first, _call_again(labels, first, again)]
    if all(old is None or new is None or same_bits(old.values, new.values) for old, new in zip(*runs, strict=True)):
        return
    arrays = [*(result.values for result in first if result), *cotangents]
    floor = _CANCELLED_SHARE * max((peak(x.astype(np.float64)) for x in arrays if is_float(x.dtype)), default=0)
    if not any(old and new and _gaps(old.values, new.values, floor).any() for old, new in zip(*runs, strict=True)):
        return
    runs += [_call_again(labels, first, again) for _ in range(_CALLS_TO_MEASURE_NOISE)]
    for label, results in zip(labels, zip(*runs, strict=True), strict=True):
        if values := [result.values for result in results if result]:
            _require_no_outlier(label, values, floor)


def _require_no_outlier(label: str, runs: Sequence[Array], floor: float) -> None:
    wide = [run.astype(np.float64) for run in runs]
    # Each run's distance to the run that is most like it. That is the noise, however many runs went wrong.
    nearest = [min(distance(run, other).max(initial=0) for other in wide if other is not run) for run in wide]
    noise = float(np.median(nearest))
    for other in runs[1:]:
        if (changed := _gaps(runs[0], other, floor) > _TIMES_THE_NOISE * noise).any():
            detail = report.unrepeatable(label, runs[0], other, changed)
            raise CheckFailure("nondeterministic", f"{detail}\nThat is more than rounding can explain.")


def _gaps(first: Array, second: Array, floor: float) -> Array:
    """The differences that are too large for rounding, and zero elsewhere."""
    if not is_float(first.dtype):
        return distance(first, second)
    old, new = first.astype(np.float64), second.astype(np.float64)
    gaps = distance(old, new)
    # Whether a huge sum overflows depends on the order of its terms.
    ordinary = np.fmin(np.abs(old), np.abs(new)) < float_format(first.dtype).largest * _ROUNDING_SHARE
    return np.where(ordinary & (gaps > floor + _ROUNDING_SHARE * max(peak(old), peak(new))), gaps, 0.0)
