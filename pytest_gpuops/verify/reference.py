"""The reference: what the op should compute."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..interop.arrays import as_list
from ..spec.formats import Array, DType, distance, is_float, is_integer
from .generate.examples import Example
from .pairs import as_complex, as_pairs, in_pairs, is_complex_array

# Masks lie further below zero than this.
_MASK_DEPTH = 2.0**9
_shape = attrgetter("shape")

# Float inputs by name. A point that lacks an input leaves it as it is in the example.
Point = Mapping[str, Array]


class Rounding(NamedTuple):
    """Random errors like those of rounding a result to a narrow format. Frameworks apply it after each operation."""

    relative: float
    absolute: float
    # Two to the power of the bits that float64 has beyond the narrow format.
    splitter: float
    phase: float

    def apply(self, math: Any, values: Any) -> Any:
        """`math` is torch, jax.numpy or numpy. Equal values err alike, so ties survive."""

        def shortened(x: Any) -> Any:
            """Rounded to the narrow format's number of bits, by Veltkamp's splitting."""
            large = x * self.splitter + x
            return large - (large - x)

        # A hash of the value, of magnitude 1/2 to 3/2. The inner functions map any exponent to a moderate angle.
        wave = math.sin(math.atan(math.asinh(values * 1e30) / 64) * 1e9 + self.phase)
        noise = wave + math.sign(wave) / 2
        moved = values + values * noise * self.relative + math.sign(values) * math.abs(noise) * self.absolute
        # What fits the format is exact, so copies, maxima and the like add no error.
        return math.where(math.abs(shortened(values) - values) > 0, shortened(moved), values)


class Reference(Protocol):
    def evaluate(self, arguments: Sequence[Any]) -> list[Array]:
        """Compute the outputs. Float arrays come in float64, float32 or their own dtype, and may be overwritten."""

    def vjp(self, arguments: Sequence[Any], cotangents: Sequence[Array | None]) -> Sequence[Array | None] | None:
        """Give each argument's exact gradient in float64, or None if finite differences must do.

        There is one cotangent for each output, which is None for an integer output.
        """

    def rounded(self, rounding: Rounding) -> "Reference | None":
        """The same reference with each of its operations rounded, if it is a framework's."""


class NumpyReference:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def evaluate(self, arguments: Sequence[Any]) -> list[Array]:
        return list(map(np.asarray, as_list(self._function(*arguments))))

    def vjp(self, arguments: Sequence[Any], cotangents: Sequence[Array | None]) -> None:
        return None

    def rounded(self, rounding: Rounding) -> None:
        return None


class BadReference(ValueError):
    """The reference failed on an input of the declared domain."""


class Oracle:
    """The reference at one example and around it. Float outputs are always float64.

    `point` has the example's float inputs in float64, and `expected` the outputs there. The arrays belong to `xp`,
    which is NumPy, or CuPy in a large benchmark. Complex arrays appear as pairs of floats: see `pairs.py`.
    """

    def __init__(
        self, reference: Reference, example: Example, xp: Any = np, known_summands: dict[str, int] | None = None
    ) -> None:
        """The examples of one check share `known_summands`, which `Profile.summands` fills."""
        __tracebackhide__ = True
        self.reference = reference
        self.known_summands = known_summands
        self._complex_inputs = [name for name, value in example.arguments.items() if is_complex_array(value)]
        self.example = example = in_pairs(example)
        self.xp = xp
        self.arrays = {name: value for name, value in example.arguments.items() if isinstance(value, xp.ndarray)}
        self.floats = {name: value for name, value in self.arrays.items() if is_float(value.dtype)}
        self.point: Point = {name: value.astype(np.float64) for name, value in self.floats.items()}
        try:
            outputs = self._evaluate(self.point)
        except Exception as error:
            advice = " Without framework=, it gets NumPy arrays." if "numpy.ndarray" in str(error) else ""
            raise BadReference(
                f"The reference raised {type(error).__name__}: {error}\n"
                "This is a mistake in the test, not in the kernel: mend the reference, or narrow inputs and dims."
                + advice
            ) from error
        self.is_complex = [is_complex_array(output) for output in outputs]
        outputs = list(map(as_pairs, outputs))
        if not outputs or not all(is_float(output.dtype) or is_integer(output.dtype) for output in outputs):
            found = ", ".join(repr(output.item()) if output.shape == () else str(output.dtype) for output in outputs)
            raise BadReference(
                f"The reference returned {found or 'nothing'}, not an array of numbers or a tuple of them. "
                "This is a mistake in the test, not in the kernel."
            )
        self.dtypes = [output.dtype for output in outputs]
        self.expected = list(map(_widen, outputs))
        self._shapes = list(map(_shape, outputs))
        self._has_scalars = () in map(_shape, self.arrays.values())

    def _arguments(self, changes: Mapping[str, Any]) -> list[Any]:
        # Copies, since some references work in place.
        arguments = {**self.example.arguments, **self.point, **changes}
        for name in self._complex_inputs:
            arguments[name] = as_complex(arguments[name])
        array = self.xp.ndarray
        return [value.copy() if isinstance(value, array) else value for value in arguments.values()]

    def _evaluate(self, changes: Mapping[str, Any]) -> list[Array]:
        # What `warnings.catch_warnings` does, which takes longer than most references.
        filters, warnings.filters = warnings.filters, [("ignore", None, Warning, None, 0)]
        try:
            return self.reference.evaluate(self._arguments(changes))
        finally:
            warnings.filters = filters

    def _try(self, changes: Mapping[str, Any]) -> list[Array] | None:
        if self._has_scalars:  # A rank-0 array turns into a scalar under arithmetic, and references expect arrays.
            changes = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in changes.items()}
        try:
            outputs = list(map(as_pairs, self._evaluate(changes)))
        except Exception:
            # The point may be outside the domain, or of a type that the reference refuses: it tells us nothing.
            return None
        return outputs if list(map(_shape, outputs)) == self._shapes else None

    def at(self, changes: Mapping[str, Any]) -> list[Array] | None:
        """The outputs with some inputs changed, or None if the reference cannot give them."""
        outputs = self._try(changes)
        return None if outputs is None else list(map(_widen, outputs))

    @property
    def has_complex(self) -> bool:
        return bool(self._complex_inputs) or any(self.is_complex)

    def rounded(self, rounding: Rounding) -> "Oracle | None":
        """One whose `at` and `vjp` round each operation of a framework's reference."""
        if (reference := self.reference.rounded(rounding)) is None:
            return None
        other = copy.copy(self)
        other.reference = reference
        return other

    def ordinary(self, rng: np.random.Generator) -> dict[str, Array]:
        """Other values for the generated float inputs, with no zeros, ties, NaN or extremes."""
        if self.xp is np:
            return self.example.ordinary_floats(rng)
        # A benchmark's inputs are like that already, and drawing gigabytes on the host would be slow.
        drawn = {name: x for name, x in self.point.items() if name in self.example.spans}
        return {name: np.roll(x.reshape(-1), int(rng.integers(x.size))).reshape(x.shape) for name, x in drawn.items()}

    @cached_property
    def unmasked(self) -> Point:
        """The inputs, with zeros for a mask's -1e9 and the like, whose size says nothing about the op's errors.

        Only in arrays that the test makes, since those have them in every example.
        """
        point = dict(self.point)
        for name in point.keys() - self.example.spans.keys():
            if (low := point[name] < -_MASK_DEPTH).any():
                deeper = self.at({name: np.where(low, 2 * point[name], point[name])})
                if deeper and not any(gap.any() for gap in map(distance, deeper, self.expected)):
                    point[name] = np.where(low, 0.0, point[name])
        return point

    def native_dtypes(self) -> list[DType]:
        """The outputs' dtypes when the reference gets the inputs just as the op does."""
        outputs = self._try(self.floats)
        return self.dtypes if outputs is None else [output.dtype for output in outputs]

    def vjp(self, changes: Point, cotangents: Sequence[Array | None]) -> dict[str, Array] | None:
        pairs = zip(cotangents, self.is_complex, strict=True)
        given = [as_complex(c) if paired and c is not None else c for c, paired in pairs]
        gradients = self.reference.vjp(self._arguments(changes), given)
        if gradients is None:
            return None
        return {
            name: np.zeros(self.point[name].shape) if gradient is None else np.asarray(as_pairs(gradient), np.float64)
            for name, gradient in zip(self.example.arguments, gradients, strict=True)
            if name in self.point
        }


def _widen(output: Array) -> Array:
    return output.astype(np.float64) if is_float(output.dtype) else output.copy()
