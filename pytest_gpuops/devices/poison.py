"""The bit patterns that fill fresh memory, so that an element which nothing wrote stands out."""

from functools import cache
from typing import Any

import numpy as np

# NaNs, so that they spread to whatever is computed from them, with payloads that no arithmetic produces.
from ..host_bytes import Bytes

_FLOAT_PATTERNS = {"float16": 0xFEA5, "bfloat16": 0xFFE5, "float32": 0xFFE5A5A5, "float64": 0xFFFDA5A5FFFDA5A5}


@cache
def is_unmistakable(dtype: np.dtype[Any]) -> bool:
    """Any pattern is also an ordinary integer, which a correct kernel may write."""
    return dtype.name in _FLOAT_PATTERNS


@cache
def pattern(dtype: np.dtype[Any]) -> np.unsignedinteger[Any]:
    """The word that is repeated over an array of `dtype`: one for each element, or one for each byte."""
    if is_unmistakable(dtype):
        word: np.unsignedinteger[Any] = np.dtype(f"u{dtype.itemsize}").type(_FLOAT_PATTERNS[dtype.name])
        return word
    return np.uint8(0xA5)


def intact(data: Bytes, dtype: np.dtype[Any]) -> np.ndarray[Any, np.dtype[np.bool_]]:
    """For each element in `data`: does it still hold the pattern?"""
    word = pattern(dtype)
    same = np.asarray(data.view(word.dtype) == word)
    return same if word.itemsize == dtype.itemsize else np.asarray(same.reshape(-1, dtype.itemsize).all(axis=1))
