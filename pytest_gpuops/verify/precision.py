"""Tells an inaccurate op from a wrong one, by finding the `precision=` under which its check would pass.

Fitting the failing example is not enough, since many real faults are small on their smallest example. The rest of the
check must pass too. And rounding errors are erratic: one that follows a formula is a fault, however small it is.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from .. import run_notes
from ..errors import CheckFailure
from ..spec.formats import Array, norm
from .error_model.tolerance import Evidence
from .generate.examples import Domain, Example, Recipe
from .generate.shrink import Finding
from .generate.styles import ORDINARY
from .judge import Judge
from .report import Mismatch

Run = Callable[[Judge, Recipe | Example], CheckFailure | None]

_CAUSES = {
    "float32": "float32 intermediates",
    "tf32": "TF32 on tensor cores",
    "fast-math": "fast math",
    "float16": "intermediates rounded to float16",
    "bfloat16": "intermediates rounded to bfloat16",
}
# Of processor time, for each precision. The examples that fit in it are tried, the smallest first.
_SECONDS = 15.0
# Errors are compared on this many examples, each also with its inputs nudged by up to this share.
_PAIRS, _NUDGE = 4, 2.0**-6
# An error is smooth if the nudge changes it by less than this share.
_SMOOTH = 0.2
# It is a constant factor if most ratios differ from that by less than this share of its distance from 1.
_FACTOR_SPREAD, _MOST = 0.3, 0.75
_FEWEST_SAMPLES = 4
# In elements. Judging a larger failure again for each precision would hold its report up for minutes.
_LARGEST_EXAMPLE = 2**21
# TF32 seldom leaves a typical element with a larger relative error than this.
_PAST_TF32 = 2.0**-10


def advice(judge: Judge, domain: Domain, run: Run, finding: Finding, waiting: Iterable[Recipe]) -> list[str]:
    """Lines for the report of a failure. `waiting` has the check's examples that have not passed yet."""
    example = finding.example
    if not isinstance(finding.failure, Mismatch) or judge.tolerance.is_fixed or judge.subject.lost:
        return []
    if sum(array.size for array in example.arrays.values()) > _LARGEST_EXAMPLE:
        return []
    # Another problem must not hide the fault in hand.
    with suppress(Exception), run_notes.collect():
        groups = _candidates(judge, example)
        fits = cache(lambda name: run(_with_precision(judge, name), example.recipe or example) is None)
        if not any(fits(name) for group in reversed(groups) for name in group):  # The loosest is quickest to fit.
            return []
        strict, rest = partial(run, replace(judge, evidence=Evidence())), list(waiting)
        if strict(example.recipe or example) is None:
            return []  # It fails only now and then, or only after other calls.
        samples = _samples(strict, _relatives(domain, example, rest, ordinary=True))
        # A declared precision would excuse `>=` for `>`, which shows in that nudged inputs pass. Unfused half-precision
        # arithmetic may pass on those too, as its errors are barely outside the bound.
        is_half = any(x.itemsize < 4 for x in example.floats.values()) and finding.failure.samples
        nudged = map(_nudged, _relatives(domain, example, rest, ordinary=False))
        if samples is None and example.recipe and not is_half and not any(map(strict, nudged)):
            return []
        if samples is not None and _follows_a_formula(*samples):
            return []
        # TF32's bound has room for one rounding to bfloat16, but that is then not the cause.
        if samples is not None and ["bfloat16"] in groups and np.median(abs(samples[0] / samples[1] - 1)) > _PAST_TF32:
            groups = [["bfloat16"]]
        for group in groups:
            if lines := [
                line for name in filter(fits, group) for line in _try(_with_precision(judge, name), run, rest)
            ]:
                return ["The op may be inaccurate rather than wrong. If that is intended, declare it:", *lines]
    return []


def _candidates(judge: Judge, example: Example) -> list[Sequence[str]]:
    """Groups of about equal accuracy, the most accurate first. Those that would change nothing are left out."""
    dtypes = {array.dtype.name for array in example.arrays.values()}
    groups: list[Sequence[str]] = [("float32",), ("tf32", "fast-math", "float16"), ("bfloat16",)]
    if "bfloat16" in dtypes:
        groups = [("bfloat16",)]
    elif "float16" in dtypes:
        groups = [("float16",), ("tf32", "fast-math")]
    elif dtypes & {"float64", "complex128"} and not dtypes & {"float32", "complex64"}:
        groups = groups[:1]
    else:
        groups = groups[1:]
    return [[name for name in group if name != judge.tolerance.precision] for group in groups]


def _with_precision(judge: Judge, name: str) -> Judge:
    return replace(judge, tolerance=replace(judge.tolerance, precision=name), evidence=Evidence())


def _try(judge: Judge, run: Run, rest: Sequence[Recipe]) -> Iterator[str]:
    deadline, extent = time.process_time() + _SECONDS, "every example passes"
    for done, recipe in enumerate(rest):
        if time.process_time() > deadline:
            extent = f"this example passes, and so do the {done:,} others that there was time for"
            break
        if run(judge, recipe) is not None:
            return
    name = str(judge.tolerance.precision)
    yield f'  precision="{name}" allows for {_CAUSES[name]}; with it, {extent}'


def _relatives(domain: Domain, example: Example, rest: Sequence[Recipe], *, ordinary: bool) -> Iterator[Example]:
    """A few examples like the failing one, which has been shrunk to too few elements to show a pattern."""
    if model := example.recipe:
        larger = (x for x in rest if x.dtype_index == model.dtype_index and min(x.counts.values(), default=4) > 3)
        styles = dict.fromkeys(model.styles, ORDINARY) if ordinary else model.styles
        recipe = replace(next(larger, model), styles=styles, twins=False)
        yield from (domain.build(replace(recipe, seed=seed)) for seed in range(_PAIRS))


def _samples(strict: Callable[[Example], CheckFailure | None], examples: Iterable[Example]) -> Array | None:
    """Four rows: wrong results, their expected values, and the same two on nudged inputs."""
    pairs = []
    for plain in examples:
        failures = [strict(plain), strict(_nudged(plain))]
        samples = [each.samples for each in failures if isinstance(each, Mismatch)]
        if len(samples) == 2 and len(samples[0]) == len(samples[1]):
            pairs += [(*first, *second) for first, second in zip(*samples, strict=True)]
    rows = [row for row in pairs if np.isfinite(row).all() and row[1]]
    return np.transpose(rows) if len(rows) >= _FEWEST_SAMPLES else None


def _follows_a_formula(got: Array, expected: Array, nudged_got: Array, nudged_expected: Array) -> bool:
    """Is the error a constant factor, or a smooth function of the inputs, as that of GELU's tanh approximation is?"""
    factor = np.median(got / expected)
    is_factor = np.quantile(abs(got / expected - factor), _MOST) < _FACTOR_SPREAD * abs(factor - 1)
    return bool(is_factor or norm(got - expected - (nudged_got - nudged_expected)) < _SMOOTH * norm(got - expected))


def _nudged(example: Example) -> Example:
    rng, arguments = np.random.default_rng(example.seed), dict(example.arguments)
    for name, values in example.floats.items():
        if name in example.spans and name not in {*example.remakes, *example.poisoned}:
            moved = values.astype(np.float64) * (1 + _NUDGE * rng.uniform(-1, 1, values.shape))
            arguments[name] = np.array(np.clip(moved, example.spans[name].low, example.spans[name].high), values.dtype)
    return replace(example, arguments=arguments)
