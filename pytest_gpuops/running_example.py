"""Lets the code under a check talk to the example that is running, without importing the checks.

An autotuner asks which of its configurations to use, the emulator asks for the seed of its thread order and reports
how many instructions it ran. Outside a check every function here does nothing, or returns None.

The state is a module global, not a context variable, because frameworks run an op's callbacks on threads of their own.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Variable(NamedTuple):
    """Memory that outlives a call of the op, such as a `__device__` counter."""

    read: Callable[[], Any]
    write: Callable[[Any], None]
    initial: Any


@dataclass
class Record:
    """What one example was told to do, and what happened while it ran."""

    seed: int = 0
    # The option to take for each label. The choices that the op asks for are added.
    choices: dict[str, str] = field(default_factory=dict)
    # How often the check has taken each (label, option) so far.
    taken: Mapping[tuple[str, str], int] = field(default_factory=Counter)
    # The options of each choice that the op asked for.
    offered: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Shared by all the examples of a check.
    variables: dict[Hashable, Variable] = field(default_factory=dict)
    instructions: int = 0
    output_elements: int = 0
    seeds_given: int = 0


_current: Record | None = None


@contextmanager
def recording(record: Record) -> Iterator[Record]:
    global _current
    outer, _current = _current, record
    try:
        yield record
    finally:
        _current = outer


def choose(label: str, options: Sequence[str]) -> int | None:
    """The index of the option that this example takes, as in `choose("config of matmul", ["BLOCK=64", "BLOCK=128"])`.

    The choice is part of the example: a check covers every option, and a failure prints, saves and replays it. One
    label gets one answer for the whole example. Labels and options must read the same in every process.
    """
    record = _current
    if record is None or not options:
        return None
    record.offered[label] = tuple(options)
    if record.choices.get(label) not in options:
        record.choices[label] = min(options, key=lambda option: record.taken.get((label, option), 0))
    return options.index(record.choices[label])


def choices_made() -> dict[str, str]:
    """The option that each call of `choose` has taken so far in this example."""
    return {label: _current.choices[label] for label in _current.offered} if _current else {}


def next_seed() -> int | None:
    """A new 32-bit seed on each call. An example gets the same sequence whenever it runs."""
    if _current is None:
        return None
    _current.seeds_given += 1
    mixed = _current.seed + _current.seeds_given * 0x9E3779B97F4A7C15  # As SplitMix64 does.
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> 30) * multiplier % 2**64
    return mixed >> 32


def will_use_variable(key: Hashable, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
    """Let the check put the variable back as it first found it, to see whether a failure needs an earlier call."""
    if _current is not None and key not in _current.variables:
        _current.variables[key] = Variable(read, write, read())


def count_instructions(count: int) -> None:
    """Charge executed instructions, summed over threads, to the check's budget of work."""
    if _current is not None:
        _current.instructions += count


def count_outputs(elements: int) -> None:
    """Say how many elements the example's outputs have in all."""
    if _current is not None:
        _current.output_elements = elements
