"""`tensor`: the arrays that an op accepts as one of its inputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from .expressions import BLAME, Expression
from .formats import DType, float_format, is_float, is_integer
from .shapes import Shape, Sizes
from .sizes import parameter_names

_OTHER_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
)

Bound = float | Expression | None


@dataclass(frozen=True)
class Span:
    """The values that one array may hold. Both bounds are included, and are values of `dtype`.

    For a complex array it describes the real part, and the imaginary part alike.
    """

    dtype: DType
    low: float
    high: float
    finite: bool
    # Was a bound left out? Within declared bounds an op must avoid overflow; without them, no op can.
    is_open: bool


@dataclass(frozen=True)
class Structure:
    """What the elements of an integer array have to do with each other. `verify/generate/structured.py` fills it."""

    kind: str
    sentinel: int | None = None
    # True for the whole array, or the number of the axis along which values differ.
    distinct: bool | int = False
    shortest_segment: int = 0


@dataclass(frozen=True)
class Tensor:
    """A declared array. Saved failures are matched by its repr, so newer fields stay out of that."""

    shape: Shape
    dtypes: tuple[DType, ...]
    low: Bound
    high: Bound
    structure: Structure | None = field(default=None, repr=False)
    transforms: tuple[Callable[..., Any], ...] = field(default=(), repr=False)
    # Each marks padding: a function that gives a mask, or the number of an axis and the input that holds its lengths.
    paddings: tuple[Callable[..., Any] | tuple[int, str], ...] = field(default=(), repr=False)

    def map(self, function: Callable[..., Any]) -> "Tensor":
        """Pass each generated array through `function`, as in `tensor("n").map(np.sort)`.

        It gets floats in float64, and the result is rounded to the dtype. Any further parameters name sizes, other
        inputs or `rng`. The value styles and shrinking work on the array before the function.
        """
        if not callable(function):
            raise TypeError(f"map needs a function of the array, not {function!r}.")
        if self.paddings:
            raise ValueError("Padding is poisoned last, so call .map() before .padded().")
        return replace(self, transforms=(*self.transforms, function))

    def padded(self, where: Callable[..., Any] | None = None, /, **lengths: str) -> "Tensor":
        """Declare elements that may hold anything. The op finds NaN or other garbage there, and the reference does not.

        `padded(seq="lens")` marks the axis seq from the lengths in the input lens onward. `padded(function)` marks
        where a function of sizes and other inputs gives True.
        """
        if not (callable(where) or (where is None and lengths)) or not all(
            isinstance(n, str) for n in lengths.values()
        ):
            raise TypeError('padded needs an axis and an input, as in padded(seq="lens"), or a function for a mask.')
        if unknown := [axis for axis in lengths if self.shape.axes.count(axis) != 1]:
            raise ValueError(f"padded names {unknown[0]!r}, which is not exactly one axis of {str(self.shape)!r}.")
        added = [(self.shape.axes.index(axis), name) for axis, name in lengths.items()]
        return replace(self, paddings=(*self.paddings, *added, *([where] if where else [])))

    @cached_property
    def bound_names(self) -> tuple[str, ...]:
        """The sizes that the bounds depend on."""
        return tuple(name for bound in (self.low, self.high) if isinstance(bound, Expression) for name in bound.names)

    @property
    def parameters(self) -> list[str]:
        """What the transforms and the padding ask for by name."""
        groups = [transform_parameters(function) for function in self.transforms]
        groups += [parameter_names(padding) if callable(padding) else padding[1:] for padding in self.paddings]
        return [name for group in groups for name in group]

    @cached_property
    def _fixed_spans(self) -> dict[DType, Span]:
        return {} if self.bound_names else {dtype: self._span(dtype, {}) for dtype in self.dtypes}

    def span(self, dtype: DType, sizes: Sizes) -> Span:
        return self._fixed_spans.get(dtype) or self._span(dtype, sizes)

    def _span(self, dtype: DType, sizes: Sizes) -> Span:
        finite = self.low is not None or self.high is not None
        is_open = self.low is None or self.high is None
        dtype = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
        least, greatest = limits(dtype)
        low, high = (
            bound.evaluate(sizes) if isinstance(bound, Expression) else bound for bound in (self.low, self.high)
        )
        if isinstance(self.high, Expression):
            # A bound made of sizes is excluded, as the end of an axis is.
            assert high is not None
            low, high = low or 0, high - 1 if is_integer(dtype) else math.nextafter(high, -math.inf)
            is_open = is_open and is_integer(dtype)
        low = least if low is None else max(low, least)
        high = greatest if high is None else min(high, greatest)
        if is_integer(dtype):
            return Span(dtype, math.ceil(low), math.floor(high), finite, is_open)
        if low > high:
            return Span(dtype, low, high, finite, is_open)
        return Span(dtype, _round_up(low, dtype), -_round_up(-high, dtype), finite, is_open)


def tensor(
    shape: str, dtype: Any = "float32", *, low: float | str | None = None, high: float | str | None = None
) -> Tensor:
    """Describe an array input of `check_op`.

    `shape` has sizes separated by spaces, as in "rows 2*n+1". "..." stands for any number of axes, and "" is a scalar.
    `dtype` is NumPy's, a framework's or a name. It may be a list; inputs with the same list get the same dtype.
    With a bound, values are finite and inside the bounds, which are included. A bound may also be made of sizes: then
    `high` is excluded and `low` is 0 by default, so high="n" gives indices. With no bound a value may be anything.
    """
    dtypes = tuple(map(parse_dtype, dtype if isinstance(dtype, list | tuple) else [dtype]))
    if not dtypes:
        raise ValueError("The list of dtypes is empty. Name at least one.")
    result = Tensor(Shape.parse(shape), dtypes, _parse_bound("low", low), _parse_bound("high", high))
    for option in () if result.bound_names else dtypes:
        span = result.span(option, {})
        if span.low > span.high:
            raise ValueError(f"No {option} lies between low={low!r} and high={high!r}. Widen or swap the bounds.")
    return result


def parse_dtype(given: Any) -> DType:
    library = type(given).__module__.partition(".")[0]
    names: Mapping[str, Any] = {"torch": str(given).removeprefix("torch."), "tensorflow": getattr(given, "name", "")}
    try:
        dtype: DType = np.dtype(names.get(library, given))
    except TypeError:
        pass
    else:
        if dtype.isnative and (is_integer(dtype) or dtype.name in _OTHER_DTYPES):
            return dtype
    raise TypeError(
        f"Cannot generate the dtype {given!r}. Give one of NumPy, PyTorch, JAX or TensorFlow, or its name: "
        f"{', '.join(_OTHER_DTYPES)}, an integer type or bool."
    )


def transform_parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    """What a transform wants besides the array. NumPy's built-in functions have no signature, and want nothing."""
    try:
        return tuple(name for name in parameter_names(function)[1:] if name not in ("args", "kwargs"))
    except ValueError:
        return ()


def _parse_bound(name: str, bound: object) -> Bound:
    if bound is None:
        return None
    if isinstance(bound, str):
        return Expression.parse(bound, f"{name}={bound!r}")
    number = bound.item() if isinstance(bound, np.generic) else bound
    if not isinstance(number, Real):
        raise TypeError(f"{name}={bound!r} is neither a number nor a string of sizes. {BLAME}.")
    if not math.isfinite(number):
        raise ValueError(f"{name}={bound!r} is not finite. To leave that side open, omit {name}.")
    return number if isinstance(number, int) else float(number)


def limits(dtype: DType) -> tuple[float, float]:
    if is_float(dtype):
        return -float_format(dtype).largest, float_format(dtype).largest
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _round_up(bound: float, dtype: DType) -> float:
    with np.errstate(over="ignore"):
        nearest = np.array(float(bound)).astype(dtype)
        # Toward the largest number, since some float8 formats have no infinity.
        above = np.nextafter(nearest, np.array(float_format(dtype).largest, dtype))
        return float(nearest if float(nearest) >= bound else above)
