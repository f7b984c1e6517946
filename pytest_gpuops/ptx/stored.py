"""Keeps parsed PTX on disk. With a warm cache, parsing would be most of a kernel's lookup."""

import io
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from ..cache import read, write
from .parser import parse
from .syntax import Function, Instruction, Unit

_loading = threading.Lock()


class _StoredFunction(Function):
    """A kernel whose machine code is cached too never needs its body, which is nearly all of the pickle."""

    load_bodies: Callable[[], dict[str, list[Instruction]]]

    @cached_property
    def body(self) -> list[Instruction]:  # type: ignore[override]
        with _loading:
            return self.load_bodies()[self.name]


def parse_or_load(text: str) -> Unit:
    """The cache holds machine code too, so a pickle needs no more trust than it already has."""
    key: list[str | bytes] = ["parsed PTX", sys.version, _parser_source(), text]
    if stored := read(key):
        return _unpickled(stored)
    unit = parse(text)
    with suppress(RecursionError):  # a very long chain of inlined calls
        write(key, _pickled(unit))
    return unit


def _pickled(unit: Unit) -> bytes:
    """The unit without its bodies, and then those. One pickler writes both, so they still share their variables."""
    heads = {}
    for name, function in unit.functions.items():
        heads[name] = head = object.__new__(_StoredFunction)
        vars(head).update(vars(function), calls=function.calls, symbols=function.symbols)
        del head.body
    pickler = pickle.Pickler(stream := io.BytesIO())
    parts = replace(unit, functions=dict(heads)), {function.name: function.body for function in unit.functions.values()}
    for part in parts:
        pickler.dump(part)
    return stream.getvalue()


def _unpickled(stored: bytes) -> Unit:
    load = pickle.Unpickler(io.BytesIO(stored)).load
    unit: Unit = load()
    load_bodies = cache(load)
    for function in unit.functions.values():
        vars(function)["load_bodies"] = load_bodies
    return unit


@cache
def _parser_source() -> bytes:
    names = "tokens", "syntax", "parser", "stored"
    return b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in names)
