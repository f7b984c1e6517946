"""What the checks need to know about number formats."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeGuard

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

# Below this many elements, copying an array costs less than NumPy's overhead for a few calls.
_SHORT = 2**13


@dataclass(frozen=True)
class FloatFormat:
    roundoff: float
    largest: float
    smallest_normal: float
    smallest: float

    @property
    def negligible(self) -> float:
        """The error that underflow may cause. GPUs may flush denormals, but not those of the narrow formats."""
        return self.smallest if self.smallest > 2.0**-100 else self.smallest_normal

    @property
    def huge(self) -> float:
        """The magnitude above which a product of three values overflows."""
        return float(self.largest ** (1 / 3))


@cache
def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.name.startswith(("bfloat", "float"))


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_float8(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize == 1


def is_integer(dtype: DType) -> bool:
    """Booleans count as integers: both are compared exactly, and neither has a gradient."""
    return dtype.kind in "iub"


def is_float_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and is_float(value.dtype)


@cache
def float_format(dtype: DType) -> FloatFormat:
    info: Any = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return FloatFormat(
        float(info.eps) / 2, float(info.max), float(info.smallest_normal), float(info.smallest_subnormal)
    )


SINGLE = float_format(np.dtype(np.float32))
DOUBLE = float_format(np.dtype(np.float64))


def as_array(values: Any) -> Array:
    """Arithmetic on NumPy arrays of rank 0 gives scalars. This undoes that, and leaves CuPy's arrays on the GPU."""
    array: Array = np.asarray(values) if isinstance(values, np.generic | float) else values
    return array


def finite_magnitudes(values: Array) -> Array:
    """Absolute values, with zero in place of NaN and the infinities."""
    magnitudes = np.abs(values)
    if values.ndim and values.dtype == np.float64 and is_all_finite(magnitudes):
        return magnitudes
    return np.where(np.isfinite(values), magnitudes, 0.0)


def is_all_finite(values: Array) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def total(values: Array) -> float:
    return float(values.item() if values.size == 1 else values.sum())


def median(values: Array) -> float:
    """Of one or more finite floats. `np.median` takes several times as long."""
    low, high = (values.size - 1) // 2, values.size // 2
    ordered = np.sort(values, axis=None)
    return float(ordered[low] / 2 + ordered[high] / 2)


def peak(values: Array) -> float:
    """The largest finite magnitude, or zero."""
    if values.size < _SHORT and values.dtype.kind == "f":
        largest = float(np.abs(values).max()) if values.size else 0.0
    else:
        largest = max(float(values.max()), -float(values.min())) if values.size else 0.0
    return largest if math.isfinite(largest) else float(finite_magnitudes(values).max())


def norm(values: Array) -> float:
    # For a long array BLAS would start threads, which cost more than they save here.
    flat = values.reshape(-1)
    return math.sqrt(flat.dot(flat) if flat.size < _SHORT else np.einsum("i,i", flat, flat))


def distance(first: Array, second: Array) -> Array:
    """How far apart the elements are: zero for equal infinities or two NaNs, infinite for any other such pair."""
    if is_integer(first.dtype) or is_integer(second.dtype):
        return np.where(first == second, 0.0, np.inf)
    gap = as_array(np.abs(first - second))
    if np.count_nonzero(undefined := np.isnan(gap)):
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        return np.where(undefined, np.where(same, 0.0, np.inf), gap)
    return gap


def differing_bits(first: Array, second: Array) -> Array:
    if is_complex(first.dtype):
        return as_array(differing_bits(first.real, second.real) | differing_bits(first.imag, second.imag))
    words = np.dtype(f"u{first.dtype.itemsize}")
    return as_array(first.view(words) != second.view(words))


def same_bits(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return first.tobytes() == second.tobytes() if first.size < _SHORT else not differing_bits(first, second).any()
