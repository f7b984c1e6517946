"""All the checks of one example."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import run_notes, running_example
from ..errors import CheckFailure, Unsupported
from ..interop.adapter import NoGradient
from ..spec.formats import Array, is_float, is_float8
from ..spec.output import Output
from .audit import Audit
from .derivatives.gradients import GradientCheck
from .derivatives.higher import Derivatives, HasHigherDerivatives, HigherCheck
from .error_model.tolerance import Evidence, Tolerance
from .generate.examples import Example
from .outputs import StandardForm, StandardReference, StandardSubject
from .pairs import InPairs
from .reference import BadReference, Oracle, Reference
from .subjects.subject import Passes, Result, Subject
from .values import ValueCheck


class Passed(NamedTuple):
    """What is known once an example has passed. Other ways to call the op are judged faster with it."""

    form: StandardForm
    values: ValueCheck
    audit: Audit
    outputs: Sequence[Array]


@dataclass(frozen=True)
class Judge:
    """Judges one example at a time: the values first, then the derivatives that are asked for."""

    subject: Subject
    reference: Reference
    tolerance: Tolerance = field(default_factory=Tolerance)
    repeatable: bool = False
    evidence: Evidence = field(default_factory=Evidence)
    prefers_few_shapes: bool = False
    # Float inputs that are declared to have no gradient.
    constants: Collection[str] = ()
    derivatives: Derivatives = field(default_factory=Derivatives)
    # Empty, or one for each output.
    outputs: Sequence[Output] = ()
    known_summands: dict[str, int] = field(default_factory=dict)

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

    def _check(self, example: Example, passed: Passed | None = None, *, only_backward: bool = False) -> Passed | None:
        """Return None if the example had to be left out."""
        __tracebackhide__ = True
        form = passed.form if passed else StandardForm(self.outputs, example)
        if (oracle := passed.values.oracle if passed else self._oracle(example, form)) is None:
            return None
        running_example.count_outputs(sum(output.size for output in oracle.expected))
        subject: Passes = self.subject
        if self.outputs:
            subject = StandardSubject(subject, form, oracle, self.tolerance, self.repeatable)
        values = passed.values if passed else ValueCheck(oracle, self.tolerance)
        judge_values = partial(values.judge, self.evidence)
        # Outputs that agree in the standard form may still differ from call to call.
        known = passed.audit if passed and not self.outputs else None
        audit = Audit(InPairs(subject, oracle.is_complex), example, judge_values, known)
        if only_backward and passed and known:
            outputs = passed.outputs
        else:
            outputs = [result.values for result in audit.forward(repeatable=self.repeatable)]
        if self.outputs:
            audit.confirm_forward()  # For the same reason, a backward call's outputs cannot stand in for a repeat.
        if self.derivatives.gradients and self.subject.has_gradient is not False:
            self._check_gradients(audit, oracle, outputs)
        audit.confirm_the_rest()
        if self.derivatives.has_higher and isinstance(self.subject, HasHigherDerivatives):
            self._check_higher(self.subject, oracle, outputs, judge_values)
        return Passed(form, values, audit, outputs)

    def _oracle(self, example: Example, form: StandardForm) -> Oracle | None:
        __tracebackhide__ = True
        try:
            if self.outputs:
                return Oracle(StandardReference(self.reference, form), example)
            return Oracle(self.reference, example, known_summands=self.known_summands)
        except BadReference as error:
            if error.__cause__ is None or not example.is_empty_by_default:
                raise
        run_notes.note('a reference refuses empty arrays, so they were not checked; dims={"...": (1, N)} omits them')
        return None

    def _constants(self, oracle: Oracle) -> list[str]:
        narrow = [name for name, values in oracle.floats.items() if is_float8(values.dtype)]
        return [*self.constants, *narrow, *getattr(self.subject, "without_gradient", ())]

    def _can_differentiate(self, oracle: Oracle, outputs: Sequence[Array]) -> bool:
        inputs = [values for name, values in oracle.floats.items() if name not in self._constants(oracle)]
        return any(x.size for x in inputs) and any(is_float(y.dtype) and y.size for y in outputs)

    def _check_gradients(self, audit: Audit, oracle: Oracle, outputs: Sequence[Array]) -> None:
        __tracebackhide__ = True
        if any(is_float8(x.dtype) for x in (*oracle.floats.values(), *outputs)):
            run_notes.note("float8 is too coarse to judge a gradient in, so those of float8 arrays were not checked")
            if any(is_float8(y.dtype) for y in outputs) or not self._can_differentiate(oracle, outputs):
                return
        try:
            if audit.has_the_gradients_that_passed(self._constants(oracle)):
                return
            if self.subject.has_gradient is None and self._can_differentiate(oracle, outputs):
                # Only a call can show whether a framework's function is differentiable.
                audit.backward([np.ones_like(output) for output in outputs])
            if self.subject.has_gradient:
                check = GradientCheck(audit, oracle, outputs, self.tolerance, self.evidence, self._constants(oracle))
                check.run()
                if self.repeatable:
                    audit.require_same_gradients(check.cotangents)
        except NoGradient:
            run_notes.note("an op has no gradient in its framework, so only its values were checked")

    def _check_higher(
        self,
        subject: HasHigherDerivatives,
        oracle: Oracle,
        outputs: Sequence[Array],
        judge_values: Callable[[Sequence[Result]], bool],
    ) -> None:
        __tracebackhide__ = True
        if oracle.has_complex or self.outputs or any(is_float8(x.dtype) for x in (*oracle.floats.values(), *outputs)):
            raise Unsupported("order=2 and forward_mode=True cannot go with outputs=, or complex or float8 arrays.")
        if self._can_differentiate(oracle, outputs):
            check = HigherCheck(oracle, outputs, self.tolerance, self.evidence, self._constants(oracle), judge_values)
            if self.derivatives.order == 2 and self.subject.has_gradient:
                check.second_order(subject)
            if self.derivatives.forward_mode:
                check.forward_mode(subject)
