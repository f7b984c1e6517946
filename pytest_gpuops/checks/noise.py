"""Random stand-ins for rounding errors, to learn how far they can move a reference's result."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .formats import Array

_EXACT = {
    *("absolute", "fabs", "negative", "positive", "sign", "copysign", "conjugate", "heaviside"),
    *("maximum", "minimum", "fmax", "fmin", "clip", "floor", "ceil", "rint", "trunc", "floor_divide"),
}
# Correctly rounded, so exact whenever the true result fits the format.
_EXACT_IF_IT_FITS = {"add", "subtract", "multiply", "divide", "square", "sqrt", "reciprocal", "matmul", "remainder"}
_EXACT_IF_IT_FITS |= {"fmod", "ldexp", "exp2", "log2", "power"}


def by_value(values: Array, key: int) -> Array:
    """Noise of magnitude 1/2 to 3/2 and either sign that is the same for equal values, so that ties survive it."""
    bits = np.asarray(values + 0.0, np.float64).reshape(-1).view(np.uint64) ^ np.uint64(key)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(multiplier)
    uniform = bits.view(np.int64) * 2.0**-63
    return np.asarray(uniform + np.copysign(0.5, uniform)).reshape(values.shape)


def independent(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Noise of magnitude 1/2 to 3/2 and either sign, so that no element is left almost unmoved."""
    uniform = rng.uniform(-1, 1, shape)
    return np.asarray(uniform + np.copysign(0.5, uniform))


def new_key(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def with_rounding_errors(arrays: Mapping[str, Array], size: float, key: int) -> dict[str, Array]:
    """Views of `arrays` on which each inexact NumPy operation errs by about `size`, relatively.

    This shows what a formula loses to cancellation, even if it computes in float64 whatever it is given.
    Code that converts its input to a plain array escapes it, and then it shows nothing.
    """

    class Rounding(np.ndarray[Any, Any]):
        def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
            targets = options.get("out")
            plain_options = {name: _map_arrays(np.asarray, value) for name, value in options.items()}
            result = getattr(ufunc, method)(*_map_arrays(np.asarray, inputs), **plain_options)
            if ufunc.__name__ not in _EXACT and getattr(result, "dtype", None) == np.float64:
                result = np.asarray(result)
                inexact = result.astype(np.float32) != result if ufunc.__name__ in _EXACT_IF_IT_FITS else True
                result *= 1 + size * by_value(result, key) * (inexact & options.get("where", True))
            return targets[0] if targets and len(targets) == 1 else _map_arrays(wrap, result)

        def __array_function__(
            self, function: Callable[..., Any], types: Iterable[type], args: Iterable[Any], kwargs: Mapping[str, Any]
        ) -> Any:
            return _map_arrays(wrap, super().__array_function__(function, types, args, kwargs))

    def wrap(array: Array) -> Array:
        return np.asarray(array).view(Rounding)

    return {name: wrap(array) for name, array in arrays.items()}


def _map_arrays(function: Callable[[Any], Array], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_map_arrays(function, item) for item in value)
    return function(value) if isinstance(value, np.ndarray | np.float64) else value
