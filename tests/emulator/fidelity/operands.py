"""The operands of every case, as bit patterns. They come from a hash, so no library's version can change them."""

import hashlib
from functools import cache
from typing import NamedTuple

import numpy as np

from .form import type_of

WORD = np.uint64


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int

    @property
    def bias(self):
        return 2 ** (self.exponent_bits - 1) - 1

    def pack(self, sign, exponent, fraction):
        biased = np.clip(exponent + self.bias, 0, 2 * self.bias + 1).astype(WORD)
        return ((sign << WORD(self.exponent_bits) | biased) << WORD(self.fraction_bits)) | fraction


FORMATS = {
    "f64": Format(11, 52),
    "f32": Format(8, 23),
    "tf32": Format(8, 23),
    "f16": Format(5, 10),
    "bf16": Format(8, 7),
    "e4m3": Format(4, 3),
    "e5m2": Format(5, 2),
}


class Noise:
    def __init__(self, seed, count):
        self.count = count
        self._seed = seed
        self._draws = 0

    def bits(self, width):
        self._draws += 1
        digest = hashlib.shake_128(f"{self._seed} {self._draws}".encode()).digest(8 * self.count)
        return np.frombuffer(digest, "<u8") >> WORD(64 - width)

    def between(self, low, high):
        return low + self.bits(31).astype(np.int64) % (np.asarray(high) - low + 1)

    def choose(self, *options):
        return np.choose(self.between(0, len(options) - 1), options)

    def ragged_bits(self, width):
        """Runs of zeros or ones at the low end make ties, exact results and long carries."""
        bits, low = self.bits(width), (WORD(1) << self.between(0, width - 1).astype(WORD)) - WORD(1)
        return self.choose(bits, bits, bits & ~low, bits | low, bits & ~low | WORD(1))


def _float_edges(layout):
    unit = 1 << layout.fraction_bits
    one, infinity = layout.bias * unit, (2 * layout.bias + 1) * unit
    positive = [0, 1, unit - 1, unit, unit + 1, one - unit, one - 1, one, one + 1, one + unit // 2, one + unit]
    positive += [one + unit + unit // 4, infinity - 1, infinity, infinity + 1, infinity + unit // 2 + 1]
    return [*positive, *(edge + infinity + unit for edge in positive)]


def _edges(kind):
    bits = type_of(kind).bits
    if kind in FORMATS:
        return _float_edges(FORMATS[kind])
    if kind.startswith("count"):
        return [0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 2**31, 2**32 - 1]
    positive = [0, 1, 2, 3, 127, 128, 255, 256, 2**15, 2**16 - 1, 2**23, 2**24 + 1, 2**31, 2 ** (bits - 1) - 1]
    edges = [2 ** (bits - 1), *positive, *(-edge for edge in positive)] if bits > 1 else [0, 1]
    return list(dict.fromkeys(edge % 2**bits for edge in edges))


def _random(kind, noise):
    if kind.startswith("count"):
        return noise.choose(noise.between(0, 31), noise.between(0, 70)).astype(WORD)
    if layout := FORMATS.get(kind):
        lowest, highest = -layout.bias, layout.bias
        ranges = [(-2, 2), (-2, 2), (-26, 17), (-2, 65), (lowest, highest), (lowest, lowest + 3), (-152, -120)]
        exponent = noise.choose(*(noise.between(*limits) for limits in ranges))
        return layout.pack(noise.bits(1), np.minimum(exponent, highest), noise.ragged_bits(layout.fraction_bits))
    bits = type_of(kind).bits
    small = noise.ragged_bits(bits) >> noise.between(0, bits - 1).astype(WORD)
    return noise.choose(noise.ragged_bits(bits), small, ~small) & WORD(2**bits - 1)


def _matrix_elements(role, kind, noise):
    """One NaN spoils a whole row, so the elements of a warp are alike, and special values are rare."""
    layout = FORMATS.get(kind)
    if layout is None:
        return _random(kind, noise)
    bias = layout.bias
    centres = np.array([0, 0, 0, 1, -bias // 2 - 3, bias // 2 - 1, 1 - bias, 0])
    spreads = np.array([0, 1, 6, 12, 3, 2, 3, 2])
    warp = np.arange(noise.count) // 32
    style = warp // 8 % 8 if role == "sum" else warp % 8
    if role == "right":
        style = np.where((style == 6) & (warp // 8 % 2 == 0), 2, style)
    exponent = centres[style] + noise.between(-spreads[style], spreads[style])
    values = layout.pack(noise.bits(1), exponent, noise.ragged_bits(layout.fraction_bits))
    edges = np.array(_float_edges(layout), WORD)[noise.between(0, 31)]
    values = np.where((style == 7) & (noise.bits(5) == 0), edges, values)
    is_zero = (noise.bits(3) == 0) | ((role == "sum") & (style == 4))
    return np.where(is_zero, noise.bits(1) << WORD(sum(layout)), values)


def _column(kind, place, stride, seed, cases):
    """The first half of the cases runs through the edges, changing every `stride` cases. Returns their count too."""
    role, _, name = kind.rpartition(":")
    noise = Noise(f"{seed} {kind} {place}", cases)
    if role in ("left", "right", "sum"):
        bits = type_of(kind).bits
        parts = [_matrix_elements(role, name, noise) << WORD(start) for start in range(0, max(bits, 32), bits)]
        return np.bitwise_or.reduce(parts), 1
    if role == "few":
        return noise.bits(2) << WORD(type_of(kind).bits - 2) | noise.bits(1) * (np.arange(cases) // 32 % 2 == 0), 1
    if role == "uniform":
        return np.repeat(_random(name, noise)[::32], 32), 1
    if name.endswith("x2"):
        low, count = _column(name[:-2], place, stride, seed, cases)
        high, _ = _column(name[:-2], place, stride, f"{seed} high", cases)
        return low | high[::-1] << WORD(type_of(kind).bits // 2), count
    edges = np.array(_edges(kind), WORD)
    case = np.arange(cases)
    any_edge = edges[noise.between(0, len(edges) - 1)]
    mixed = np.where(noise.bits(3) == 0, any_edge, _random(kind, noise))
    in_order = edges[case // stride % len(edges)] if stride * len(edges) <= cases // 2 else any_edge
    return np.where(case < (cases // 2 if seed else len(edges)), in_order, mixed), len(edges)


@cache
def operands(kinds, cases):
    """An array with a row for each case. Every pair of edges of the first two operands is there, if it has room."""
    columns, stride = [], 1
    for place, kind in enumerate(kinds):
        column, edge_count = _column(kind, place, stride, len(kinds) - 1, cases)
        columns.append(column)
        stride *= edge_count
    return np.array(columns, WORD).reshape(len(kinds), cases).T
