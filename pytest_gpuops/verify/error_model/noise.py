"""Random stand-ins for rounding errors, to learn how far they can move a reference's result."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import Any, cast

import numpy as np

from ...spec.formats import Array, as_array

# The roundings that one element may suffer in a short formula, library functions included.
ROUNDINGS = 8
# A relative change so small that a smooth function does not notice it, and large enough for float64 to hold.
HAIR = 2.0**-42
_STOCK = 2**17

_EXACT = {
    *("absolute", "fabs", "negative", "positive", "sign", "copysign", "conjugate", "heaviside"),
    *("maximum", "minimum", "fmax", "fmin", "clip", "floor", "ceil", "rint", "trunc", "floor_divide"),
}
# Correctly rounded, so exact whenever the true result fits the format.
_EXACT_IF_IT_FITS = {"add", "subtract", "multiply", "divide", "square", "sqrt", "reciprocal", "matmul", "remainder"}
_EXACT_IF_IT_FITS |= {"fmod", "ldexp", "exp2", "log2", "power"}


class _LazyGenerator:
    """Most terms draw nothing, and seeding a generator costs more than they do."""

    def __init__(self, seed: list[int]) -> None:
        self._seed = seed

    @cached_property
    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)


def stream(seed: int, name: str) -> np.random.Generator:
    """Random numbers for one purpose, so that adding or changing a term leaves the others' draws as they were."""
    return cast(np.random.Generator, _LazyGenerator([seed, zlib.crc32(name.encode())]))


def title(term: Callable[..., object]) -> str:
    """What a report calls an error term."""
    return term.__name__.replace("_", " ")


def by_value(values: Array, key: int) -> Array:
    """Noise of magnitude 1/2 to 3/2 and either sign that is the same for equal values, so that ties survive it."""
    bits = as_array(values + 0.0).astype(np.float64, copy=False).reshape(-1).view(np.uint64) ^ np.uint64(key)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(multiplier)
    uniform = bits.view(np.int64) * 2.0**-63
    return as_array(uniform + np.copysign(0.5, uniform)).reshape(values.shape)


def independent(shape: tuple[int, ...], rng: np.random.Generator, xp: Any = np) -> Array:
    """Noise of magnitude 1/2 to 3/2 and either sign, so that no element is left almost unmoved."""
    if xp is not np:  # A hash of the positions needs no cuRAND.
        return by_value(xp.arange(math.prod(shape), dtype=np.float64), new_key(rng)).reshape(shape)
    if (size := math.prod(shape)) > _STOCK // 2:
        return _drawn(shape, rng)
    start = int(rng.random() * (_STOCK - size))
    return _stock()[start : start + size].reshape(shape).copy()


def _drawn(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    uniform = rng.uniform(-1, 1, shape)
    return np.asarray(uniform + np.copysign(0.5, uniform))


@cache
def _stock() -> Array:
    """Copying a random stretch of this takes a fraction of the time that new numbers would."""
    return _drawn((_STOCK,), np.random.default_rng(0))


def patterns(
    arrays: Mapping[str, Array], rng: np.random.Generator, *, keep_ties: bool = False, xp: Any = np
) -> dict[str, Array]:
    """Noise for each array. With `keep_ties`, equal values get equal noise, in whichever array they are."""
    key = new_key(rng)
    return {name: by_value(x, key) if keep_ties else independent(x.shape, rng, xp) for name, x in arrays.items()}


def new_key(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def nearby_singles(arrays: Mapping[str, Array], size: float, rng: np.random.Generator) -> dict[str, Array]:
    """Float32 arrays within about `size` of `arrays`, relatively, with the same ties."""
    key = new_key(rng)
    return {name: as_array(x * (1 + size * by_value(x, key))).astype(np.float32) for name, x in arrays.items()}


def sum_growth(summands: float, most_equal: float = math.inf) -> float:
    """The roundings' worth of error in a sum. Random errors grow as a square root; those of equal summands add up."""
    return ROUNDINGS * math.sqrt(summands) + min(summands, most_equal) / 2


def with_rounding_errors(arrays: Mapping[str, Array], size: Callable[[float], float], key: int) -> dict[str, Array]:
    """Views of `arrays` on which an inexact NumPy operation of n terms errs by about `size(n)`, relatively.

    This shows what a formula loses to cancellation, even if it computes in float64 whatever it is given.
    Code that converts its input to a plain array escapes it, and then it shows nothing.
    """

    def jitter(values: Array, terms: float, *, always: bool | Array) -> Array:
        inexact = always | (values.astype(np.float32) != values)
        return np.asarray(values * (1 + size(terms) * by_value(values, key) * inexact))

    def operand(values: Array) -> Array:
        return jitter(np.asarray(values), 1, always=False) if values.dtype == np.float64 else np.asarray(values)

    def constant(value: Any) -> Any:
        # A kernel's 1 - beta inherits the absolute error of its float32 beta. Python has already subtracted, but we
        # can recognise a constant such as 1 - 0.999 by its low bits, which are zero.
        is_complement = (
            type(value) is float and 0 < value < 0.25 and 1 - (1 - value) == value != float(np.float32(value))
        )
        return value + size(1) / ROUNDINGS if is_complement else value

    class Rounding(np.ndarray[Any, Any]):
        def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
            name, targets = ufunc.__name__, options.get("out")
            # The operands of a subtraction may come from code that escaped us, so they get a rounding error too.
            cancels = name in ("add", "subtract") and method == "__call__"
            inputs = _map_arrays(operand if cancels else np.asarray, tuple(map(constant, inputs)))
            result = getattr(ufunc, method)(*inputs, **{k: _map_arrays(np.asarray, v) for k, v in options.items()})
            if name not in _EXACT and getattr(result, "dtype", None) == np.float64 and result.size:
                result = np.asarray(result)
                terms = _terms(name, method, np.shape(inputs[0]), result.size)
                # A sum or product along an axis of two is one operation, as in a box's `sides.prod(axis=1)`.
                always = method not in ("__call__", "reduce") or terms > 2 or name not in _EXACT_IF_IT_FITS
                # Multiplying by a rounded reciprocal is a fair way to divide.
                by_reciprocal = name == "divide" and method == "__call__" and np.abs(np.frexp(inputs[1])[0]) != 0.5
                jittered = jitter(result, terms, always=always | by_reciprocal)
                np.copyto(
                    result, jittered, where=np.asarray(options.get("where", True)) if method == "__call__" else True
                )
            return targets[0] if targets and len(targets) == 1 else _map_arrays(wrap, result)

        def __array_function__(
            self, function: Callable[..., Any], types: Iterable[type], args: Iterable[Any], kwargs: Mapping[str, Any]
        ) -> Any:
            return _map_arrays(wrap, super().__array_function__(function, types, args, kwargs))

    def wrap(array: Array) -> Array:
        return np.asarray(array).view(Rounding)

    return {name: wrap(array) for name, array in arrays.items()}


def _terms(ufunc: str, method: str, first_shape: tuple[int, ...], result_size: int) -> float:
    if method == "reduce":
        return math.prod(first_shape) / result_size
    return first_shape[-1] if ufunc == "matmul" else 1


def _map_arrays(function: Callable[[Any], Array], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_map_arrays(function, item) for item in value)
    return function(value) if isinstance(value, np.ndarray | np.float64) else value
