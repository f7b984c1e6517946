"""Guard bands: known words on both sides of an array, which show a write outside it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import poison
from .backend import ALIGNMENT, Bytes, aligned_bytes

_VARIANTS = 31
_HOST_BAND_BYTES = 2**14

Word = np.unsignedinteger[Any]


def guard_word(dtype: np.dtype[Any], number: int) -> Word:
    """A NaN, so that a read past the end spoils the result.

    It differs from the poison and from the words of neighbouring numbers, or an overrun could copy one onto its equal.
    """
    word = poison.pattern(dtype)
    # A GPU fills memory with at most four bytes at a time, so both halves of a longer word are alike.
    variant = (1 + number % _VARIANTS) * (0x1_0000_0001 if word.itemsize == 8 else 1)
    return word.dtype.type(int(word) ^ variant)


def overrun(read: Callable[[int, int], Bytes], nbytes: int, band_bytes: int, word: Word, name: str) -> str | None:
    """Say where the bands have changed, if they have. `read` takes a range of bytes, counted from the array's start."""
    for start, side in ((nbytes, "past the end"), (-band_bytes, "before the start")):
        damaged = start + word.itemsize * np.flatnonzero(read(start, start + band_bytes).view(word.dtype) != word)
        if damaged.size:
            last = damaged[-1] + word.itemsize - 1
            return f"wrote {side} of {name}, which has {nbytes} bytes: bytes {damaged[0]} to {last} changed"
    return None


class GuardedBytes:
    """Uninitialised host memory between two bands, aligned as `address` is."""

    def __init__(self, nbytes: int, address: int, word: Word) -> None:
        self._word = word
        self._padded = aligned_bytes(nbytes + 2 * _HOST_BAND_BYTES, address % ALIGNMENT)
        self.data = self._padded[_HOST_BAND_BYTES:][:nbytes]
        for band in (self._padded[:_HOST_BAND_BYTES], self._padded[-_HOST_BAND_BYTES:]):
            band.view(word.dtype).fill(word)

    def overrun(self, name: str) -> str | None:
        return overrun(self._read, self.data.size, _HOST_BAND_BYTES, self._word, name)

    def _read(self, start: int, stop: int) -> Bytes:
        return self._padded[_HOST_BAND_BYTES + start : _HOST_BAND_BYTES + stop]
