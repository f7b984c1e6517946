"""The back end that runs PTX on the CPU."""

import math
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np

from .. import emulator
from ..compiler import Binary, CompiledKernel, Parameter
from ..compiler.resources import registers_and_local_bytes
from ..errors import Unsupported
from ..host_bytes import aligned_bytes, array_at
from ..spec.launch import LaunchConfig
from . import dlpack, poison
from .aliases import merge_overlapping
from .arguments import Layout
from .backend import DeviceInfo, Memory
from .emulated_memory import EmulatedMemory, EmulatedPart

_MAX_THREADS = 1024


class EmulatorLayout(Layout):
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        super().__init__(parameters)
        self._parts = [
            (
                each.name or f"argument {place}",
                slice(offset, offset + each.size),
                each.is_pointer * (each.element.itemsize if each.element is not None else each.width or 1),
            )
            for place, (each, offset) in enumerate(zip(parameters, self.offsets, strict=True), start=1)
        ]

    def arguments(self, packed: bytes) -> list[emulator.Argument]:
        return [emulator.Argument(name, packed[part], itemsize) for name, part, itemsize in self._parts]


class EmulatedFunction:
    def __init__(self, module: emulator.Module, kernel: CompiledKernel) -> None:
        self._module = module
        self._kernel = kernel
        self._layout = EmulatorLayout(kernel.parameters)
        self.static_shared = module.static_shared(kernel.symbol)
        self.max_threads = math.prod(kernel.binary.entries[kernel.symbol].attributes.get("maxntid", [_MAX_THREADS]))
        with suppress(Unsupported):  # PTX alone does not show the registers.
            self.max_threads = min(self.max_threads, 32 * self._warps_by_registers())

    def _warps_by_registers(self) -> int:
        """As on compute capability 9.0, where each of four schedulers has 16,384 registers for its warps."""
        registers, _ = registers_and_local_bytes(self._kernel.binary.cubin, self._kernel.symbol)
        return 4 * (16384 // (256 * math.ceil(registers / 8)))

    def occupancy(self, threads: int, shared: int) -> float:
        warps = math.ceil(threads / 32)
        by_registers = self._warps_by_registers() // warps
        by_shared = 228 * 1024 // (128 * math.ceil((self.static_shared + shared + 1024) / 128))
        return min(32, 64 // warps, by_registers, by_shared) * warps / 64

    def launch(self, config: LaunchConfig, values: Sequence[Any], memories: Sequence[Memory]) -> None:
        __tracebackhide__ = True
        packed = self._layout.struct.pack(*values)
        # Only memory that another library can reach may be in two allocations at once.
        if len(foreign := [m.allocation for m in memories if type(m) is EmulatedMemory and m.shadow is None]) > 1:
            packed, _kept_alive = merge_overlapping(packed, foreign)
        self._module.launch(self._kernel.symbol, config, self._layout.arguments(packed))


class EmulatedModule:
    def __init__(self, binary: Binary) -> None:
        self._module = emulator.Module(binary.ptx)

    def function(self, kernel: CompiledKernel) -> EmulatedFunction:
        return EmulatedFunction(self._module, kernel)

    def variable(self, symbol: str) -> EmulatedMemory:
        return EmulatedMemory(self._module.variable(symbol), tracked=True)


class EmulatorBackend:
    dlpack_device = (dlpack.CPU, 0)
    stream = None
    lost = False
    hung = False

    def __init__(self) -> None:
        # The launch limits are those of compute capability 9.0, which the PTX is compiled for.
        self.info = DeviceInfo(
            name="the PTX emulator",
            emulated=True,
            compute_capability=(9, 0),
            memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
            multiprocessors=4,  # Few, so that kernels which size their grid by it loop even on small inputs.
            max_threads_per_block=_MAX_THREADS,
            max_block=(1024, 1024, 64),
            max_grid=(2**31 - 1, 65535, 65535),
            max_shared_per_block=227 * 1024,
        )

    def allocate(self, nbytes: int, dtype: np.dtype[Any], *, skew: int, zeroed: bool) -> EmulatedMemory:
        data = aligned_bytes(nbytes, skew, zeroed=zeroed)
        if not zeroed:
            word = poison.pattern(dtype)
            data.view(word.dtype).fill(word)
        return EmulatedMemory(emulator.Allocation(data, initialised=zeroed), tracked=True)

    def release(self) -> None:
        """Any number of processes can have an emulator."""

    def borrow(self, pointer: int, nbytes: int, owner: object) -> Memory:
        if part := EmulatedPart.at(pointer, nbytes, owner):
            return part
        data = array_at(pointer, nbytes, owner=owner)
        return EmulatedMemory(emulator.Allocation(data, initialised=True), tracked=False)

    def borrow_native(self, array: Any) -> None:
        """Next to an emulated launch, DLPack costs little."""

    def load(self, binary: Binary) -> EmulatedModule:
        return EmulatedModule(binary)

    def synchronize(self) -> None:
        """Launches are synchronous."""

    def order_before(self, stream: int) -> None:
        """Launches are synchronous."""

    def checking(self) -> AbstractContextManager[None]:
        return nullcontext()  # The emulator always checks.
