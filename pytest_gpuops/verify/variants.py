"""Checks the other ways in which one op can be called, such as on strided inputs or under a transform."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .. import run_notes
from ..errors import Abandoned, CheckFailure
from .derivatives.higher import Derivatives
from .generate.examples import Example
from .judge import Judge, Passed
from .report import Mismatch
from .subjects.subject import Subject

_SMALL_EXAMPLE = 2**15


class Refused(Exception):
    """The op says that it cannot be called this way, which is no fault."""


@dataclass(frozen=True)
class Variant:
    circumstance: str
    """Opens the report of a failure, as in "With strided inputs"."""
    subject: Subject
    period: int = 1
    """Above 1, only every so-manyth of the small examples is tried, or of the large ones if there are no others."""
    without_gradient: Sequence[str] = ()
    """Float inputs whose gradient is not asked for."""
    only_backward: bool = False
    """It differs from the plain call only in the backward pass, which makes a forward call of its own."""


@dataclass
class _Progress:
    sampled: int = 0
    has_small_examples: bool = False
    # After a failure the examples are for shrinking, so all of them go to the variant that failed.
    culprits: list[Variant] | None = None


@dataclass(frozen=True)
class VariantJudge(Judge):
    variants: Sequence[Variant] = ()
    claims: Sequence[Callable[[Example], None]] = ()
    """Further checks of an example, which raise `CheckFailure`."""
    _progress: _Progress = field(default_factory=_Progress)

    def _check(self, example: Example, passed: Passed | None = None, *, only_backward: bool = False) -> Passed | None:
        __tracebackhide__ = True
        passed = super()._check(example, passed, only_backward=only_backward)
        for claim in self.claims:
            claim(example)
        for variant in self._due(example):
            if variant.only_backward and not variant.subject.has_gradient:
                continue
            repeatable = self.repeatable and variant.period == 1
            constants = [*self.constants, *variant.without_gradient]
            judge = Judge(
                variant.subject,
                self.reference,
                self.tolerance,
                repeatable,
                self.evidence,
                constants=constants,
                derivatives=Derivatives(self.derivatives.gradients),
                outputs=self.outputs,
            )
            try:
                judge._check(example, passed, only_backward=variant.only_backward)
            except Abandoned:
                continue
            except Refused as refusal:
                run_notes.note(f"{variant.circumstance} the op raised {refusal}, so that was not checked")
            except CheckFailure as failure:
                self._progress.culprits = [variant]
                raise _introduced(failure, variant.circumstance) from None
            except Exception as error:
                error.add_note(f"{variant.circumstance}. The plain call had passed.")
                raise
        return passed

    def _due(self, example: Example) -> Sequence[Variant]:
        progress = self._progress
        if progress.culprits is not None:
            return progress.culprits
        size = sum(array.size for array in example.arrays.values())
        progress.has_small_examples |= 0 < size <= _SMALL_EXAMPLE
        if not size or (size > _SMALL_EXAMPLE and progress.has_small_examples):
            return [variant for variant in self.variants if variant.period == 1]
        # The count starts at zero, so a saved failure, which is replayed first, meets every variant.
        place, progress.sampled = progress.sampled, progress.sampled + 1
        return [variant for variant in self.variants if place % variant.period == 0]


def _introduced(failure: CheckFailure, circumstance: str) -> CheckFailure:
    if isinstance(failure, Mismatch):
        return Mismatch(failure.kind, lambda: f"{circumstance}: {failure.detail}", failure.samples)
    return CheckFailure(failure.kind, f"{circumstance}: {failure.detail}")
