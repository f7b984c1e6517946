"""Copies of a stage's arrays for a check. A framework's memory has no poison and no guard bands, and ours has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..devices import DeviceArray
from ..devices.guards import GuardedCopy, require_unchanged
from ..errors import CheckFailure
from ..host_bytes import address_of
from .definition import Stage


@contextmanager
def copies(stage: Stage, names: Sequence[str], arrays: Sequence[Any]) -> Iterator[list[Any]]:
    """Give a copy of each array to run on. Afterwards, inspect the copies and hand the results back."""
    __tracebackhide__ = True
    schema = stage.definition.schema
    made = [
        _DeviceCopy(array, filled=name in stage.reads)
        if isinstance(array, DeviceArray)
        else GuardedCopy(array, address_of(array), number, filled=name in stage.reads)
        for number, (name, array) in enumerate(zip(names, arrays, strict=True))
    ]
    yield [copy.array for copy in made]
    for name, original, copy in zip(names, arrays, made, strict=True):
        culprit = f"The {'CPU ' if isinstance(copy, GuardedCopy) else ''}{stage.directions[-1]} of {schema.name}"
        if isinstance(copy, GuardedCopy):
            copy.require_intact_bands(culprit, name)
        if name in stage.reads:
            require_unchanged(culprit, name, np.asarray(original), np.asarray(copy.array), "It may only read it.")
        if name not in stage.writes:
            continue
        if name not in schema.saved and (unwritten := copy.unwritten()) is not None:
            first = tuple(map(int, np.argwhere(unwritten)[0]))
            raise CheckFailure(
                "uninitialised",
                f"{culprit} left {unwritten.sum()} of the {unwritten.size} elements of {name} unwritten, "
                f"or computed them from uninitialised memory. The first is at {first}.",
            )
        if isinstance(copy, GuardedCopy):
            original[...] = copy.array
        else:
            original.memory.write(copy.array.memory.read(0, original.nbytes))


class _DeviceCopy:
    """The device poisons and guards its own arrays."""

    def __init__(self, original: DeviceArray, *, filled: bool) -> None:
        device = original.device
        self.array = device.array(original.numpy()) if filled else device.empty(original.shape, original.dtype)

    def unwritten(self) -> NDArray[np.bool_] | None:
        return self.array.unwritten() if self.array.unwritten_is_certain else None
