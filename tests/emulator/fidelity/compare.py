"""What it means for the emulator's results to agree with a GPU's."""

import numpy as np

from .form import type_of
from .operands import FORMATS


def canonical(form, results):
    """Arithmetic on doubles passes on the bits of one of its NaN operands, and the assembler chooses which."""
    if "f64" not in (*form.results, *form.operands) or form.text.startswith(("mov", "sel", "slct", "copysign")):
        return results
    results = results.copy()
    for column, kind in zip(results.T, form.results, strict=True):
        if kind in FORMATS:
            column[np.isnan(_numbers(column, kind))] = 2 ** type_of(kind).bits - 1
    return results


def _numbers(bits, kind):
    """Decode bit patterns, with a column for each half of a packed type."""
    name = kind.removesuffix("x2")
    if name != kind:
        bits = np.concatenate([bits & np.uint64(0xFFFF), bits >> np.uint64(16)], axis=1)
    if name == "bf16":
        bits, name = bits << np.uint64(16), "f32"
    size = type_of(name).size
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{size}").view(f"f{size}").astype(np.float64)


def _beyond_error(form, got, expected, operands):
    (kind,) = form.results
    layout = FORMATS[kind.removesuffix("x2")]
    got, expected = _numbers(got, kind), _numbers(expected, kind)
    first = np.abs(_numbers(operands[:, :1], kind))
    with np.errstate(invalid="ignore", over="ignore"):
        _, exponent = np.frexp(np.maximum(np.minimum(np.abs(got), np.abs(expected)), 2.0 ** (1 - layout.bias)))
        error, ulp = form.error, np.ldexp(1.0, exponent - 1 - layout.fraction_bits)
        from_truth = np.maximum(error.relative * np.abs(got), error.absolute)
        for magnitude, bound in error.beyond:
            from_truth[first > magnitude] = bound
        # The emulator gives the truth rounded, so it is itself half an ulp away.
        allowed = np.maximum(error.ulps * ulp, from_truth + ulp / 2)
        close = (got == expected) | (np.isfinite(got) & (np.abs(got - expected) <= allowed))
    unspecified = np.isfinite(first) & np.isinf(from_truth) & np.isfinite(got)
    return ~(close | unspecified | (np.isnan(got) & np.isnan(expected)))


def mismatches(form, got, expected, operands):
    """For each case, whether the results differ by more than the form allows."""
    if form.error is None:
        return (canonical(form, got) != canonical(form, expected)).any(axis=1)
    return _beyond_error(form, got, expected, operands).any(axis=1)
