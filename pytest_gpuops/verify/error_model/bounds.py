"""Combines the error terms into one allowed error for each element."""

from collections.abc import Iterator

import numpy as np

from ...spec.formats import Array, float_format
from . import noise, terms
from .profile import Errors, Profile


class Bounds:
    """The allowed errors of one example, which start narrow and widen on request.

    The bound is the sum of `terms.ADDED`, plus the largest of `terms.MEASURED`. Most terms cost calls of the reference,
    so `widen` takes in one estimate at a time, and the caller stops as soon as the kernel's result fits. No step
    narrows the bound, so stopping early never changes a verdict.
    """

    def __init__(self, op: Profile) -> None:
        self._op = op
        self._steps = _widening(op)
        if (factor := op.tolerance.widen) != 1:
            self._steps = ([factor * allowed for allowed in step] for step in self._steps)
        self.allowed = next(self._steps)

    def widen(self) -> bool:
        """Return False if the bound is already as wide as it gets."""
        wider = next(self._steps, None)
        self.allowed = wider or self.allowed
        return wider is not None

    def largest_term(self, place: int, position: int) -> str:
        """The name of the term that allows the most at one element of an output."""

        def size(term: terms.Term) -> float:
            estimates = (errors[place] for errors in _estimates(self._op, term))
            return max((float(x.reshape(-1)[position] if np.ndim(x) else x) for x in estimates), default=0)  # type: ignore[union-attr]

        if self._op.tolerance.is_fixed:
            return "rtol and atol"
        return noise.title(max((*terms.ADDED, *terms.MEASURED), key=size))


def _estimates(op: Profile, term: terms.Term) -> Iterator[Errors]:
    return term(op, noise.stream(op.oracle.example.seed, term.__name__))


def _widening(op: Profile) -> Iterator[Errors]:
    """Not a method: a generator that held its `Bounds` would keep the example's arrays alive in a cycle."""
    total: list[Array | float] = [0.0] * len(op.dtypes)
    if op.tolerance.is_fixed:
        yield [
            op.tolerance.fixed(size, float_format(dtype)) if inexact else 0.0
            for size, dtype, inexact in zip(op.magnitudes, op.dtypes, op.is_float, strict=True)
        ]
        return
    for term in terms.ADDED if any(op.is_float) else ():
        for errors in _estimates(op, term):
            total = [a + b if inexact else 0.0 for a, b, inexact in zip(total, errors, op.is_float, strict=True)]
            yield total
    if not any(op.is_float):
        yield total
    largest: Errors = [0.0] * len(total)
    for term in terms.MEASURED if op.oracle.point or any(op.is_float) else ():
        for errors in _estimates(op, term):
            largest = list(map(np.maximum, largest, errors))
            yield [added + measured for added, measured in zip(total, largest, strict=True)]
