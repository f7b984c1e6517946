"""Shows writes that an op may not make: outside an array, or to an input.

A guard band is a run of known words on either side of an array. A write past the end changes them.
"""

import ctypes
import mmap
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import CheckFailure
from ..host_bytes import ALIGNMENT, Bytes, address_of, aligned_bytes
from ..spec.formats import Array, differing_bits, same_bits
from . import poison

_VARIANTS = 31
_HOST_BAND_BYTES = 2**14
_FENCE_BYTES = 2**24
_LARGEST_SPARE, _SPARE_SIZES = 2**18, 32
_spare_pages: dict[int, list[Bytes]] = {}
_libc = ctypes.CDLL(None)

Word = np.unsignedinteger[Any]


@lru_cache(maxsize=1024)
def guard_word(dtype: np.dtype[Any], number: int) -> Word:
    """A NaN, so that a read past the end spoils the result.

    It differs from the poison and from the words of neighbouring numbers, or an overrun could copy one onto its equal.
    """
    word = poison.pattern(dtype)
    # A GPU fills memory with at most four bytes at a time, so both halves of a longer word are alike.
    variant = (1 + number % _VARIANTS) * (0x1_0000_0001 if word.itemsize == 8 else 1)
    return word.dtype.type(int(word) ^ variant)


@lru_cache(maxsize=256)
def _band(word: int, word_bytes: int, nbytes: int) -> bytes:
    return word.to_bytes(word_bytes, "little") * (nbytes // word_bytes)


def overrun(read: Callable[[int, int], Bytes], nbytes: int, band_bytes: int, word: Word, name: str) -> str | None:
    """Say where the bands have changed, if they have. `read` takes a range of bytes, counted from the array's start."""
    intact = _band(int(word), word.itemsize, band_bytes)
    for start, side in ((nbytes, "past the end"), (-band_bytes, "before the start")):
        if not intact.startswith((band := read(start, start + band_bytes)).data):  # Unlike ==, it needs no copy.
            damaged = start + word.itemsize * np.flatnonzero(band.view(word.dtype) != word)
            last = damaged[-1] + word.itemsize - 1
            return f"wrote {side} of {name}, which has {nbytes} bytes: bytes {damaged[0]} to {last} changed"
    return None


def require_unchanged(culprit: str, name: str, before: Array, after: Array, advice: str) -> None:
    """Compare the bits, so that a NaN equals itself and -0.0 differs from 0.0."""
    __tracebackhide__ = True
    if not same_bits(before, after) and (changed := differing_bits(before, after)).any():
        first, last = (tuple(place.tolist()) for place in np.argwhere(changed)[[0, -1]])
        share = "its one element" if changed.size == 1 else f"{changed.sum():,} of {changed.size:,} elements"
        raise CheckFailure(
            "input-modified",
            f"{culprit} changed {name} in {share}. {advice}\n"
            f"first: {list(first)} went from {before[first]} to {after[first]}"
            + (f"; last: {list(last)}" if last != first else ""),
        )


def _fenced_pages(nbytes: int) -> Bytes:
    """Between closed pages, so that a loop which runs off the end segfaults before it overwrites Python's heap."""
    inside = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        return _spare_pages[inside].pop()
    except (KeyError, IndexError):
        pass
    whole = np.frombuffer(mmap.mmap(-1, inside + 2 * _FENCE_BYTES, flags=mmap.MAP_PRIVATE), np.uint8)
    for start in (0, _FENCE_BYTES + inside):
        _libc.mprotect(ctypes.c_void_p(address_of(whole) + start), ctypes.c_size_t(_FENCE_BYTES), 0)
    return whole[_FENCE_BYTES:][:inside]


class GuardedCopy:
    """A copy of a host array between two bands, aligned as `address` is. Unless `filled`, it holds poison.

    `number` tells the arrays of one call apart, and `band_dtype` is the type that reads of the bands will have.
    `fenced` is for code whose segfaults are caught.
    """

    def __init__(
        self,
        original: Array,
        address: int,
        number: int,
        *,
        filled: bool = True,
        band_dtype: np.dtype[Any] | None = None,
        fenced: bool = False,
    ) -> None:
        self._word = guard_word(original.dtype if band_dtype is None else band_dtype, number)
        nbytes, skew = original.nbytes + 2 * _HOST_BAND_BYTES, address % ALIGNMENT
        self._pages = _fenced_pages(skew + nbytes) if fenced else None
        self._padded = aligned_bytes(nbytes, skew) if self._pages is None else self._pages[skew : skew + nbytes]
        self._bytes = self._padded[_HOST_BAND_BYTES:-_HOST_BAND_BYTES]
        self.array = np.ndarray(original.shape, original.dtype, self._padded, _HOST_BAND_BYTES)
        padded = self._padded.data
        padded[:_HOST_BAND_BYTES] = padded[-_HOST_BAND_BYTES:] = _band(
            int(self._word), self._word.itemsize, _HOST_BAND_BYTES
        )
        if filled:
            self.array[...] = original
        else:
            word = poison.pattern(original.dtype)
            self._bytes.view(word.dtype).fill(word)

    def require_intact_bands(self, culprit: str, name: str) -> None:
        __tracebackhide__ = True
        if damage := overrun(self._read, self._bytes.size, _HOST_BAND_BYTES, self._word, name):
            raise CheckFailure("out-of-bounds", f"{culprit} {damage}.")

    def unwritten(self) -> Array | None:
        """The elements that still hold poison, if any do and no true result could look like it."""
        if not poison.is_unmistakable(self.array.dtype):
            return None
        mask = poison.intact(self._bytes, self.array.dtype)
        return mask.reshape(self.array.shape) if np.count_nonzero(mask) else None

    def release(self) -> None:
        """Let a later copy have the pages, since mapping new ones costs more than most kernels do."""
        if self._pages is not None and self._pages.size <= _LARGEST_SPARE:
            if self._pages.size not in _spare_pages and len(_spare_pages) >= _SPARE_SIZES:
                _spare_pages.clear()
            _spare_pages.setdefault(self._pages.size, []).append(self._pages)
        self._pages = None

    def _read(self, start: int, stop: int) -> Bytes:
        return self._padded[_HOST_BAND_BYTES + start : _HOST_BAND_BYTES + stop]
