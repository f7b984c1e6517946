"""What the author says about accuracy, and the record of whether the comparisons could tell anything."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ...spec.formats import DOUBLE, SINGLE, Array, DType, FloatFormat, as_array, float_format

# The relative error of one intermediate result. Tensor cores truncate to TF32, and tanh.approx keeps 11 bits.
_INTERMEDIATE_ROUNDOFF = {
    "float32": SINGLE.roundoff,
    "fast-math": 2.0**-11,
    "tf32": 2.0**-10,
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
}
# A comparison tells something if it would have noticed an error of this share of the expected value.
SHARP = 0.25
# A result that is off by more than this share may pass, but only if a second call confirms it.
CLOSE = 2.0**-5
# Wild inputs are judged leniently, so only this share of the comparisons need be sharp.
_SHARP_SHARE = 0.02
# With less than this share of the examples, a pass comes with a note.
_JUDGED_SHARE = 0.25
_IS_COMPARED, _IS_NONZERO, _IS_SHARP = 1, 2, 3


@dataclass(frozen=True)
class Tolerance:
    """The options `precision=`, `rtol=`, `atol=` and `widen=`."""

    precision: str | None = None
    rtol: float | None = None
    atol: float | None = None
    widen: float = 1
    # How many equal summands a sum may have. Only benchmarks, whose inputs are all random, can promise a limit.
    most_equal_summands: float = math.inf

    def __post_init__(self) -> None:
        if self.precision is not None and self.precision not in _INTERMEDIATE_ROUNDOFF:
            raise ValueError(f"precision={self.precision!r} is unknown. Use one of {list(_INTERMEDIATE_ROUNDOFF)}.")
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name}={value!r} must be a finite number, zero or more.")
        if isinstance(self.widen, bool) or not (isinstance(self.widen, Real) and 1 <= float(self.widen) < math.inf):
            raise ValueError(f"widen={self.widen!r} multiplies the allowed error, so it must be a number, 1 or more.")
        if self.is_fixed and (option := "precision" if self.precision else "widen" if self.widen != 1 else None):
            raise ValueError(
                f"{option}= widens the derived bound, which rtol= and atol= replace. Give one or the other."
            )

    @property
    def is_fixed(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def intermediate_roundoff(self) -> float:
        return _INTERMEDIATE_ROUNDOFF[self.precision] if self.precision else 0.0

    @property
    def intermediate_underflow(self) -> float:
        """Of the declared precisions, only float16 has a narrower range than float32."""
        return float_format(np.dtype(np.float16)).smallest if self.precision == "float16" else 0.0

    def accumulator(self, dtypes: Iterable[DType]) -> FloatFormat:
        """The format that sums are expected in, for an op that reads and writes these float dtypes."""
        all_double = {float_format(dtype) for dtype in dtypes} == {DOUBLE}
        return DOUBLE if all_double and self.precision is None else SINGLE

    def fixed(self, magnitudes: Array, stored: FloatFormat) -> Array:
        rtol = 2 * stored.roundoff if self.rtol is None else self.rtol
        return as_array((stored.negligible if self.atol is None else self.atol) + rtol * magnitudes)


def _grade(magnitude: Any, allowed: Any, resolution: float) -> Any:
    """How much a comparison tells, from 0 to `_IS_SHARP`. It takes numbers or arrays."""
    is_compared = (magnitude < math.inf) & (allowed < math.inf)
    return is_compared * (_IS_COMPARED + (magnitude > 0) + (allowed < resolution * magnitude))


def _last(values: Array | float) -> float:
    if isinstance(values, float | int):
        return float(values)
    return float(values[(-1,) * values.ndim]) if values.size else math.nan


class Evidence:
    """Whether each output and gradient has met enough comparisons that a wrong result would have failed."""

    def __init__(self) -> None:
        self._compared: Counter[str] = Counter()
        self._nonzero: Counter[str] = Counter()
        self._sharp: Counter[str] = Counter()
        self._examples = 0
        self._judged: Counter[str] = Counter()
        # For the example in hand: has each label had a sharp comparison? None while all it expects is zeros.
        self._current: dict[str, bool | None] = {}

    def expect(self, label: str) -> None:
        self._compared[label] += 0

    def record(self, label: str, expected: Array | float, allowed: Array | float, resolution: float = SHARP) -> None:
        grade = _grade(abs(_last(expected)), _last(allowed), resolution)
        if grade < _IS_SHARP and not isinstance(expected, float):  # Usually any one element settles it.
            grades = _grade(np.abs(expected.astype(np.float64, copy=False)), allowed, resolution)
            grade = int(grades.max()) if grades.size else 0
        self._compared[label] += grade >= _IS_COMPARED
        self._nonzero[label] += grade >= _IS_NONZERO
        self._sharp[label] += grade >= _IS_SHARP
        if grade >= _IS_NONZERO:
            self._current[label] = self._current.get(label) or grade >= _IS_SHARP
        elif grade:
            self._current.setdefault(label, None)

    def end_example(self) -> None:
        self._examples += 1
        self._judged.update(label for label, sharp in self._current.items() if sharp is not False)
        self._current.clear()

    def caveats(self) -> list[str]:
        """Say what was checked in so few examples that they may all have been trivial."""
        return [
            f"{label} could be judged closely in only {self._judged[label]} of {self._examples} examples"
            for label in self._compared
            if self._judged[label] < _JUDGED_SHARE * self._examples
        ]

    def gap(self) -> str | None:
        """Say what was not really checked, if anything."""
        for label, compared in self._compared.items():
            if not compared:
                return (
                    f"no finite element of {label} could be compared in any example. Check the reference and the domain"
                )
            # A result that is truly zero may still show a little noise now and then.
            if self._nonzero[label] > compared / 4 and self._sharp[label] < _SHARP_SHARE * self._nonzero[label]:
                return (
                    f"the error allowed in {label} was too wide to tell anything in "
                    f"{1 - self._sharp[label] / self._nonzero[label]:.0%} of the comparisons. Keep the reference in "
                    "float64, tighten rtol and atol, or give a domain in which the op is better conditioned"
                )
        return None
