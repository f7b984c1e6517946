"""Complex arrays are judged as pairs of floats: a last axis of 2 holds the real and the imaginary part.

So the error model and the gradient check know only real numbers. A complex gradient is the pair of the two parts'
gradients, as in PyTorch and TensorFlow. JAX uses its conjugate, and the JAX adapter converts.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..spec.formats import Array, is_complex
from .generate.examples import Example
from .subjects.subject import BackwardPass, Passes, Result


def as_pairs(value: Any) -> Any:
    """Anything but a complex array stays as it is."""
    return np.stack([value.real, value.imag], -1) if is_complex_array(value) else value


def as_complex(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs).view(np.promote_types(pairs.dtype, np.complex64))[..., 0]


def is_complex_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and is_complex(value.dtype)


def in_pairs(example: Example) -> Example:
    if not (names := [name for name, value in example.arguments.items() if is_complex_array(value)]):
        return example
    arguments = {name: as_pairs(value) for name, value in example.arguments.items()}
    spans = {name: replace(x, dtype=arguments[name].dtype) if name in names else x for name, x in example.spans.items()}
    remakes = {name: lambda rng, make=make: as_pairs(make(rng)) for name, make in example.remakes.items()}
    return replace(example, arguments=arguments, spans=spans, remakes=remakes, poisoned={})


class InPairs:
    """A subject whose complex results come as pairs. It still gets the example as it was generated."""

    def __init__(self, subject: Passes, complex_outputs: Sequence[bool]) -> None:
        self._subject = subject
        self._complex_outputs = complex_outputs

    def run(self, example: Example) -> list[Result]:
        __tracebackhide__ = True
        return list(map(_paired, self._subject.run(example)))

    def vjp(self, example: Example, cotangents: Sequence[Array]) -> BackwardPass:
        __tracebackhide__ = True
        given = [as_complex(c) if paired else c for c, paired in zip(cotangents, self._complex_outputs, strict=True)]
        outputs, gradients = self._subject.vjp(example, given)
        return BackwardPass(outputs and list(map(_paired, outputs)), [each and _paired(each) for each in gradients])


def _paired(result: Result) -> Result:
    if not is_complex(result.values.dtype):
        return result
    unwritten = result.maybe_unwritten
    return Result(as_pairs(result.values), None if unwritten is None else np.stack([unwritten, unwritten], -1))
