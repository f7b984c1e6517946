"""What the GPU and the emulator each implement. Everything else in this package is common to both."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..compiler import Binary, CompiledKernel
from ..host_bytes import Bytes
from ..spec.launch import Dim3, LaunchConfig


@dataclass(frozen=True)
class DeviceInfo:
    """What a device is, and the limits of a launch on it."""

    name: str
    emulated: bool
    compute_capability: tuple[int, int]
    memory: int
    """In bytes, as is `max_shared_per_block`."""
    multiprocessors: int
    max_threads_per_block: int
    max_block: Dim3
    max_grid: Dim3
    max_shared_per_block: int


class Shadow(Protocol):
    """The emulator's record of which bytes of an allocation hold a value."""

    def uninitialised(self) -> NDArray[np.bool_] | None: ...

    def origin(self, byte: int) -> str | None: ...


class Memory(Protocol):
    """A run of bytes on a device, freed with its last reference."""

    @property
    def address(self) -> int:
        """The pointer that kernels get."""

    @property
    def nbytes(self) -> int: ...

    @property
    def shadow(self) -> Shadow | None:
        """None where some write may have gone unseen."""

    def read(self, start: int, stop: int) -> Bytes:
        """Wait for the device, and return a copy."""

    def write(self, data: Bytes) -> None: ...

    def clear(self) -> None:
        """Fill with zeros, in order on this thread's stream, without waiting."""

    def export(self) -> int:
        """Return the pointer for other libraries, which may then write without our knowing."""


class Function(Protocol):
    @property
    def max_threads(self) -> int: ...

    @property
    def static_shared(self) -> int: ...

    def occupancy(self, threads: int, shared: int) -> float:
        """The share of a multiprocessor's threads that blocks of this size can keep resident."""

    def launch(self, config: LaunchConfig, values: Sequence[Any], memories: Sequence[Memory]) -> None:
        """Run with `values`, which fit the kernel's `Layout`. `memories` are those that they point into."""


class Module(Protocol):
    def function(self, kernel: CompiledKernel) -> Function: ...

    def variable(self, symbol: str) -> Memory: ...


class Backend(Protocol):
    @property
    def info(self) -> DeviceInfo: ...

    @property
    def dlpack_device(self) -> tuple[int, int]: ...

    @property
    def stream(self) -> int | None:
        """The handle of the CUDA stream that this thread's work goes to; None if launches are synchronous."""

    @property
    def lost(self) -> bool:
        """Has a kernel left the device unusable for the rest of this process?"""

    @property
    def hung(self) -> bool:
        """Is a kernel running that only the end of this process will stop?"""

    def allocate(self, nbytes: int, dtype: np.dtype[Any], *, skew: int, zeroed: bool) -> Memory:
        """Return memory that starts `skew` bytes past a multiple of `ALIGNMENT`."""

    def release(self) -> None:
        """If the device is lost, stop holding it, so that another process can open it."""

    def borrow(self, pointer: int, nbytes: int, owner: object) -> Memory:
        """Wrap memory that `owner` keeps alive."""

    def borrow_native(self, array: Any) -> Memory | None:
        """Wrap another library's array, if that can be done with none of DLPack's cost."""

    def load(self, binary: Binary) -> Module: ...

    def synchronize(self) -> None: ...

    def checking(self) -> AbstractContextManager[None]:
        """Look for faults with every means that the device has, whatever they cost."""

    def order_before(self, stream: int) -> None:
        """Make later work on a foreign stream wait for our work so far."""
