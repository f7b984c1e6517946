"""Shows arrays to a CPU kernel: where they lie, or as copies between guard bands, which a check needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiler import Parameter
from ..host_bytes import Bytes, address_of, array_at
from .array import DeviceArray
from .backend import Memory
from .guards import GuardedCopy, require_unchanged


class Argument(NamedTuple):
    place: int
    parameter: Parameter
    array: NDArray[Any] | DeviceArray

    @property
    def label(self) -> str:
        number = f"argument {self.place + 1}"
        return f"`{self.parameter.name}` ({number})" if self.parameter.name else number


@dataclass
class _Region:
    """A device's allocation, or the span of host memory that some overlapping NumPy arrays cover."""

    address: int
    nbytes: int
    memory: Memory | None
    starts: list[tuple[Argument, int]] = field(default_factory=list)

    def read(self) -> Bytes:
        """Host memory is not copied, since nothing changes it until `write`."""
        return self.memory.read(0, self.nbytes) if self.memory else self._in_place()

    def write(self, data: Bytes) -> None:
        if self.memory:
            self.memory.export()  # We cannot tell which bytes were written, so from here on the poison must.
            self.memory.write(data)
        else:
            self._in_place()[:] = data

    def _in_place(self) -> Any:
        return array_at(self.address, self.nbytes)


class _Copy:
    def __init__(self, region: _Region, number: int) -> None:
        self.region = region
        self._before = region.read()
        self._dtype = region.starts[0][0].array.dtype
        self._copy = GuardedCopy(self._before, region.address, number, band_dtype=self._dtype, fenced=True)
        self.address = address_of(self._copy.array)

    def finish(self, culprit: str) -> None:
        __tracebackhide__ = True
        arguments = [argument for argument, _ in self.region.starts]
        self._copy.require_intact_bands(culprit, arguments[0].label)
        if all(argument.parameter.is_read_only for argument in arguments):
            dtype = np.dtype(np.uint8) if self.region.nbytes % self._dtype.itemsize else self._dtype
            before, after = self._before.view(dtype), self._copy.array.view(dtype)
            require_unchanged(culprit, arguments[0].label, before, after, "It is const.")
        else:
            self.region.write(self._copy.array)
        self._copy.release()


def address_in_place(array: NDArray[Any] | DeviceArray) -> int:
    if isinstance(array, DeviceArray):
        return array.memory.export() + array.start
    return address_of(array)


@contextmanager
def guarded_copies(culprit: str, arguments: Sequence[Argument]) -> Iterator[dict[int, int]]:
    """Give the address of each argument's copy, by its place. Afterwards, inspect the guards and copy back."""
    __tracebackhide__ = True
    copies = [_Copy(region, number) for number, region in enumerate(_regions(arguments))]
    yield {argument.place: copy.address + start for copy in copies for argument, start in copy.region.starts}
    for copy in copies:
        copy.finish(culprit)


def _regions(arguments: Sequence[Argument]) -> list[_Region]:
    """Arguments that share memory must go on sharing it."""
    on_devices: dict[Memory, _Region] = {}
    in_numpy = []
    for argument in arguments:
        if isinstance(array := argument.array, DeviceArray):
            memory = array.memory
            region = on_devices.setdefault(memory, _Region(memory.address, memory.nbytes, memory))
            region.starts.append((argument, array.start))
        else:
            in_numpy.append((address_of(array), argument))
    on_host: list[_Region] = []
    for address, argument in sorted(in_numpy):
        if not on_host or address >= on_host[-1].address + on_host[-1].nbytes:
            on_host.append(_Region(address, 0, None))
        region = on_host[-1]
        region.nbytes = max(region.nbytes, address - region.address + argument.array.nbytes)
        region.starts.append((argument, address - region.address))
    return [*on_devices.values(), *on_host]
