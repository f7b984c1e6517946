"""An implementation, loaded where it runs. Knows how to show raw memory to the user's functions."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ..devices import Device, DeviceArray, dlpack, get_device
from ..devices.array import BorrowedArray
from ..devices.registry import open_devices
from ..errors import CompilerMissing
from ..host_bytes import array_at
from ..locks import Rank, fork_safe
from .definition import Definition
from .implementation import Implementation
from .schema import Spec

Wrapper = Callable[[Iterable[int]], list[Any]]

HOST = -1
"""Stands for host memory where a GPU's index is expected."""

_RUNNERS_KEPT = 256
# Frameworks run independent ops on several threads, and the emulator runs one launch at a time.
_emulator_lock = fork_safe(threading.RLock(), Rank.OP)


class Runner(ABC):
    def __init__(self, implementation: Implementation, device: Device) -> None:
        self.implementation = implementation
        self.device = device
        source = implementation.source
        self.kernels: Any = None if source is None else device.load_kernels(source, **implementation.options)

    @abstractmethod
    def wrapper(self, specs: Sequence[Spec]) -> Wrapper:
        """Return a function that makes arrays of pointers. The caller keeps the memory alive."""

    @abstractmethod
    def clear(self, array: Any) -> None: ...

    @abstractmethod
    def enter(self, stream: int | None) -> int | None:
        """Send this thread's work to `stream`. Return what `leave` needs. A context manager would be too slow."""

    @abstractmethod
    def leave(self, outer: int | None) -> None: ...


class _OnDevice(Runner):
    def clear(self, array: DeviceArray) -> None:
        array.memory.clear()


class EmulatorRunner(_OnDevice):
    def wrapper(self, specs: Sequence[Spec]) -> Wrapper:
        borrow = self.device.borrow
        return lambda pointers: [borrow(pointer, *spec, None) for pointer, spec in zip(pointers, specs, strict=True)]

    def enter(self, stream: int | None) -> None:
        _emulator_lock.acquire()

    def leave(self, outer: int | None) -> None:
        _emulator_lock.release()


class GpuRunner(_OnDevice):
    def __init__(self, implementation: Implementation, device: Device) -> None:
        super().__init__(implementation, device)
        self._thread = device.backend.context.thread  # type: ignore[attr-defined]

    def wrapper(self, specs: Sequence[Spec]) -> Wrapper:
        return BorrowedArray.maker(self.device, specs)

    def enter(self, stream: int | None) -> int | None:
        outer: int | None = self._thread.stream
        self._thread.stream = stream
        return outer

    def leave(self, outer: int | None) -> None:
        self._thread.stream = outer


class CpuRunner(Runner):
    def wrapper(self, specs: Sequence[Spec]) -> Wrapper:
        return lambda pointers: [array_at(pointer, *spec) for pointer, spec in zip(pointers, specs, strict=True)]

    def clear(self, array: np.ndarray[Any, Any]) -> None:
        array.fill(0)

    def enter(self, stream: int | None) -> None:
        """CPU kernels are synchronous, and may run side by side."""

    def leave(self, outer: int | None) -> None:
        """See `enter`."""


@lru_cache(_RUNNERS_KEPT)
def device_runner(definition: Definition, device: Device) -> Runner:
    return (EmulatorRunner if device.info.emulated else GpuRunner)(definition.cuda, device)


@lru_cache(_RUNNERS_KEPT)
def runner_at(definition: Definition, gpu: int) -> Runner:
    """The runner for a framework's arrays on that GPU, or on the `HOST`."""
    if gpu != HOST:
        stand_in = next((device for device in open_devices() if device.stands_in_for_gpu), None)
        return device_runner(definition, stand_in or get_device(f"gpu:{gpu}"))
    emulator = get_device("emulator")
    if definition.cpu is not None:
        with suppress(CompilerMissing):
            return CpuRunner(definition.cpu, emulator)
    return device_runner(definition, emulator)


def gpu_of(dlpack_device: tuple[int, int]) -> int:
    kind, index = map(int, dlpack_device)
    if kind not in (dlpack.CPU, dlpack.CUDA):
        raise ValueError(f"Ops run on the CPU and on NVIDIA GPUs, not on a device of DLPack type {kind}.")
    return index if kind == dlpack.CUDA else HOST
