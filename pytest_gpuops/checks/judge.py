"""All the checks of one example."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from .. import ledger
from ..errors import CheckFailure
from . import report
from .examples import Example
from .formats import differing_bits
from .gradients import GradientCheck
from .reference import BadReference, Oracle, Reference
from .subject import Result, Subject
from .tolerance import Evidence, Tolerance
from .values import check_values

_REPEATS = 2


@dataclass(frozen=True)
class Judge:
    subject: Subject
    reference: Reference
    tolerance: Tolerance = field(default_factory=Tolerance)
    repeatable: bool = False
    evidence: Evidence = field(default_factory=Evidence)
    prefers_few_shapes: bool = False
    # Float inputs that are declared to have no gradient.
    constants: Collection[str] = ()

    def failure(self, example: Example) -> CheckFailure | None:
        """What is wrong with the op on this example, if anything."""
        __tracebackhide__ = True
        try:
            # NaN, infinities and overflow are all in a day's work here.
            with np.errstate(all="ignore"):
                self._check(example)
        except CheckFailure as failure:
            return failure
        except Exception as error:
            error.add_note(f"check_op was trying: {example.describe()}")
            if not example.arrays:
                error.add_note('All inputs are constants. An array is described as in tensor("rows cols").')
            raise
        return None

    def _check(self, example: Example) -> None:
        __tracebackhide__ = True
        try:
            oracle = Oracle(self.reference, example)
        except BadReference as error:
            if error.__cause__ is None or not example.is_empty_by_default:
                raise
            ledger.note('a reference refuses empty arrays, so they were not checked; dims={"...": (1, N)} omits them')
            return
        results = self.subject.run(example)
        check_values(oracle, results, self.tolerance, self.evidence)
        if self.repeatable:
            labels = [report.output_label(place, len(results)) for place in range(len(results))]
            _require_repeatable(labels, results, lambda: self.subject.run(example))
        if self.subject.has_gradient:
            outputs = [result.values for result in results]
            check = GradientCheck(self.subject, oracle, outputs, self.tolerance, self.evidence, self.constants)
            check.run()
            if self.repeatable:
                labels = list(map(report.gradient_label, example.arguments))
                first = self.subject.vjp(example, check.cotangents)
                _require_repeatable(labels, first, lambda: self.subject.vjp(example, check.cotangents))


def _require_repeatable(
    labels: Sequence[str], first: Sequence[Result | None], again: Callable[[], Sequence[Result | None]]
) -> None:
    for _ in range(_REPEATS):
        for label, old, new in zip(labels, first, again(), strict=True):
            if old is not None and new is not None and (changed := differing_bits(old.values, new.values)).any():
                raise CheckFailure("nondeterministic", report.unrepeatable(label, old.values, new.values, changed))
