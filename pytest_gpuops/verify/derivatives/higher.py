"""Second derivatives and forward-mode tangents, both checked as the gradient of another function.

That function is the reference's own backward pass, G(x, c) = J(x)^T c, of the inputs x and the cotangents c.

- The gradient of G is what differentiating the op's backward pass gives. That is `order=2`.
- G is linear in c, so its gradient there, for a cotangent t, is J(x) t: the op's tangent along t. That is
  `forward_mode=True`.

So `GradientCheck` judges both, with the same allowances and the same handling of kinks as for first derivatives.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ... import run_notes
from ...interop.adapter import NoGradient
from ...spec.formats import Array, is_float
from ...spec.tensor import Span
from .. import report
from ..audit import Audit
from ..error_model import noise
from ..error_model.tolerance import Evidence, Tolerance
from ..generate.examples import Example
from ..reference import Oracle, Reference, Rounding
from ..subjects.subject import BackwardPass, Result
from .differences import Differences
from .gradients import THOROUGH_TRIALS, GradientCheck, draw_cotangent, split_mask

# Cotangents are drawn from a normal distribution. These bounds only tell the error model that they are ordinary.
_LARGEST_COTANGENT = 8.0


@dataclass(frozen=True)
class Derivatives:
    """Which derivatives a check covers: the options `gradients=`, `order=` and `forward_mode=`."""

    gradients: bool = True
    order: int = 1
    forward_mode: bool = False

    def __post_init__(self) -> None:
        for name, value in (("gradients", self.gradients), ("forward_mode", self.forward_mode)):
            if not isinstance(value, bool):
                raise TypeError(f"{name}={value!r} must be True or False.")
        if isinstance(self.order, bool) or self.order not in (1, 2):
            raise ValueError(f"order={self.order!r} must be 1 or 2. To check values only, pass gradients=False.")
        if self.order == 2 and not self.gradients:
            raise ValueError("order=2 checks the gradients of gradients, so it cannot go with gradients=False.")

    @property
    def has_higher(self) -> bool:
        return self.order == 2 or self.forward_mode


@runtime_checkable
class HasHigherDerivatives(Protocol):
    """A subject in a framework. `seeds` has an array for some of the inputs, by name. Both may raise `NoGradient`."""

    def second_order(self, example: Example, cotangents: Sequence[Array], seeds: dict[str, Array]) -> BackwardPass:
        """The gradient of `sum(gradients * seeds)`: for each argument, and then for each cotangent.

        The first-order gradients that were computed on the way come last, for the audit.
        """

    def tangents(self, example: Example, seeds: dict[str, Array]) -> BackwardPass:
        """One tangent for each output, in place of the gradients."""


class HigherCheck:
    """Checks the second derivatives or the tangents of one example, whose `outputs` have been judged."""

    def __init__(
        self,
        oracle: Oracle,
        outputs: Sequence[Array],
        tolerance: Tolerance,
        evidence: Evidence,
        constants: Collection[str],
        judge_values: Callable[[Sequence[Result]], bool],
    ) -> None:
        self._example, self._tolerance, self._evidence = oracle.example, tolerance, evidence
        self._judge_values = judge_values
        self._inputs = [name for name in oracle.point if name not in constants]
        rng = noise.stream(oracle.example.seed, "higher derivatives")
        self._cotangents = [draw_cotangent(oracle.example, output, rng) for output in outputs]
        # Outputs at a kink have no derivative, so G gives them no weight. Ordinary values seldom hide a kink.
        kinks = Differences(oracle, rng).kinks(2 if oracle.example.is_ordinary else THOROUGH_TRIALS, ())
        self._smooth = [
            ~mask & np.isfinite(y) for mask, y in zip(split_mask(kinks.mask, outputs), outputs, strict=True)
        ]
        self._names = [report.cotangent_label(place, len(outputs)) for place in range(len(outputs))]
        self._oracle: Oracle | None = None
        if oracle.vjp({}, [c.astype(np.float64) if is_float(c.dtype) else None for c in self._cotangents]):
            named = dict(zip(self._names, self._cotangents, strict=True))
            bound = _LARGEST_COTANGENT
            spans = {name: Span(c.dtype, -bound, bound, True, False) for name, c in named.items() if is_float(c.dtype)}
            example = replace(
                oracle.example, arguments={**oracle.example.arguments, **named}, spans={**oracle.example.spans, **spans}
            )
            places = [list(oracle.example.arguments).index(name) for name in self._inputs]
            self._oracle = Oracle(_BackwardPassOf(oracle.reference, places, self._smooth), example)

    def second_order(self, subject: HasHigherDerivatives) -> None:
        __tracebackhide__ = True

        def label(name: str) -> str:
            if name in self._names:
                return f"the second-order gradient of {name}"
            return f"the second derivative with respect to {name}"

        weighted = [np.where(keep, c, np.zeros_like(c)) for keep, c in zip(self._smooth, self._cotangents, strict=True)]
        self._check(
            "second derivative", label, lambda seeds: subject.second_order(self._example.for_op, weighted, seeds)
        )

    def forward_mode(self, subject: HasHigherDerivatives) -> None:
        __tracebackhide__ = True
        outputs = {name: report.output_label(place, len(self._names)) for place, name in enumerate(self._names)}

        def label(name: str) -> str:
            return f"the tangent of {outputs.get(name, name)}"

        def call(seeds: dict[str, Array]) -> BackwardPass:
            outputs, tangents = subject.tangents(self._example.for_op, seeds)
            return BackwardPass(outputs, [*[None] * len(self._example.arguments), *tangents])

        self._check("forward-mode derivative", label, call)

    def _check(self, what: str, label: Callable[[str], str], call: Callable[[dict[str, Array]], BackwardPass]) -> None:
        __tracebackhide__ = True
        if (oracle := self._oracle) is None:
            run_notes.note(f"a reference has no gradient in its framework, so the op's {what} was not checked")
            return
        audit = Audit(_Differentiated(call, self._inputs, self._smooth), oracle.example, self._judge_values)
        gradients = [g.astype(oracle.floats[name].dtype) for name, g in zip(self._inputs, oracle.expected, strict=True)]
        check = GradientCheck(audit, oracle, gradients, self._tolerance, self._evidence, list(oracle.point), label)
        try:
            check.run(at_kinks=False)
            audit.confirm_the_rest()
        except NoGradient:
            run_notes.note(f"an op's {what} is not implemented, so it was not checked")


@dataclass(frozen=True)
class _BackwardPassOf:
    """G as a `Reference`. Its arguments are the op's and then the cotangents; its outputs the gradients at `places`."""

    reference: Reference
    places: Sequence[int]
    smooth: Sequence[Array]

    def _split(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Array | None]]:
        inputs, cotangents = arguments[: -len(self.smooth)], arguments[-len(self.smooth) :]
        pairs = zip(self.smooth, cotangents, strict=True)
        return inputs, [np.where(keep, np.asarray(c), 0) if is_float(c.dtype) else None for keep, c in pairs]

    def evaluate(self, arguments: Sequence[Any]) -> list[Array]:
        gradients = self.reference.vjp(*self._split(arguments))
        assert gradients is not None
        return [np.zeros(arguments[place].shape) if (g := gradients[place]) is None else g for place in self.places]

    def vjp(self, arguments: Sequence[Any], cotangents: Sequence[Array | None]) -> Sequence[Array | None] | None:
        second_order = getattr(self.reference, "second_order", None)
        found = second_order and second_order(*self._split(arguments), dict(zip(self.places, cotangents, strict=True)))
        if not found:
            return None
        pairs = zip(self.smooth, found[-len(self.smooth) :], strict=True)
        return [*found[: -len(self.smooth)], *(None if g is None else np.where(keep, g, 0) for keep, g in pairs)]

    def rounded(self, rounding: Rounding) -> "_BackwardPassOf | None":
        reference = self.reference.rounded(rounding)
        return None if reference is None else replace(self, reference=reference)


@dataclass(frozen=True)
class _Differentiated:
    """The op as `Passes` that compute the gradient of G. Nothing asks it for G's values."""

    call: Callable[[dict[str, Array]], BackwardPass]
    inputs: Sequence[str]
    smooth: Sequence[Array]

    def run(self, example: Example) -> list[Result]:
        raise AssertionError("G's values are the op's gradients, which the first-order check judges.")

    def vjp(self, example: Example, cotangents: Sequence[Array]) -> BackwardPass:
        __tracebackhide__ = True
        outputs, found = self.call(dict(zip(self.inputs, cotangents, strict=True)))
        for place, keep in enumerate(self.smooth, start=len(example.arguments) - len(self.smooth)):
            if (result := found[place]) and result.values.shape == keep.shape:
                found[place] = Result(np.where(keep, result.values, np.zeros_like(result.values)))
        return BackwardPass(outputs, found)
