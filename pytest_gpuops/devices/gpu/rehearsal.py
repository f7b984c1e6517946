"""Runs a launch on the emulator before the GPU, which shows the faults that a GPU hides or dies of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from cuda.bindings import driver

from ... import emulator
from ...compiler import Binary, CompiledKernel
from ...emulator import launch_hooks
from ...errors import CheckFailure, Unsupported
from ...host_bytes import ALIGNMENT, Bytes, aligned_bytes
from ...spec.launch import LaunchConfig
from ..emulated import EmulatorLayout
from ..probing import ProbeMemory
from ..rehearsing import rehearsing
from .context import Context
from .memory import GpuMemory

MAX_BYTES = 32 * 2**20
MAX_THREADS = 2**21
_POINTER_CANDIDATES = 256

Values = Sequence[Any]
Memories = Sequence[GpuMemory]
Variables = Mapping[str, GpuMemory]
StandIns = dict[range, emulator.Allocation]


def stand_in(memory: GpuMemory, *, initialised: bool) -> emulator.Allocation:
    return emulator.Allocation(aligned_bytes(memory.nbytes, memory.address % ALIGNMENT), initialised=initialised)


class Rehearsal:
    def __init__(self, context: Context, binary: Binary) -> None:
        self._context = context
        self._ptx = binary.ptx
        self._module: emulator.Module | None = None

    def run(
        self, kernel: CompiledKernel, config: LaunchConfig, values: Values, memories: Memories, variables: Variables
    ) -> bool:
        """Raise `CheckFailure` if the emulator finds a fault. Where it cannot tell, note why and return False."""
        __tracebackhide__ = True
        with rehearsing(kernel.name):
            if math.prod(config.grid + config.block) > MAX_THREADS or sum(m.nbytes for m in set(memories)) > MAX_BYTES:
                raise Unsupported(f"it has over {MAX_THREADS:,} threads or {MAX_BYTES // 2**20} MB of arguments")
            self._emulate(kernel, config, values, stand_ins_for(memories), variables)
            return True
        return False

    @property
    def is_probing(self) -> bool:
        return launch_hooks.probe is not None

    def probe(self, kernel: CompiledKernel, config: LaunchConfig, values: Values, memories: Memories) -> None:
        """A probe of huge sizes leaves the GPU alone. Arrays that are there already count as garbage."""
        __tracebackhide__ = True
        stand_ins = {
            range(memory.address, memory.address + memory.nbytes): (
                memory.allocation if isinstance(memory, ProbeMemory) else stand_in(memory, initialised=False)
            )
            for memory in memories
        }
        self._emulate(kernel, config, values, stand_ins, {})

    def _emulate(
        self, kernel: CompiledKernel, config: LaunchConfig, values: Values, stand_ins: StandIns, variables: Variables
    ) -> None:
        __tracebackhide__ = True
        if not self._ptx:
            raise Unsupported("a cubin has no PTX")
        self._module = self._module or emulator.Module(self._ptx)
        contents = [allocation.data for allocation in stand_ins.values()]
        for symbol, memory in variables.items():
            contents.append(memory.read(0, memory.nbytes))
            self._module.variable(symbol).data[:] = contents[-1]
        layout = EmulatorLayout(kernel.parameters)
        translated = [
            translate(value, stand_ins) if parameter.is_pointer or parameter.element is None else value
            for parameter, value in zip(kernel.parameters, values, strict=True)
        ]
        arguments = layout.arguments(layout.struct.pack(*translated))
        try:
            self._module.launch(kernel.symbol, config, arguments, rehearsal=True)
        except CheckFailure as failure:
            if self.is_probing:
                raise
            contents += [np.frombuffer(argument.data, np.uint8) for argument in arguments if not argument.itemsize]
            if failure.kind == "out-of-bounds" and hold_gpu_pointers(self._context, contents):
                raise Unsupported("it follows pointers that are stored in memory") from None
            raise


def hold_gpu_pointers(context: Context, contents: Iterable[Bytes]) -> bool:
    memory_type = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    with context.current():
        for data in contents:
            words = data[: data.size // 8 * 8].view(np.uint64)
            for word in np.unique(words[(words >= 2**32) & (words < 2**57)])[-_POINTER_CANDIDATES:]:
                if not int(driver.cuPointerGetAttribute(memory_type, int(word))[0]):
                    return True
    return False


def stand_ins_for(memories: Memories) -> StandIns:
    """Map each span of GPU addresses to emulator memory with the same content."""
    by_span = {range(memory.address, memory.address + memory.nbytes): memory for memory in memories if memory.nbytes}
    spans = sorted(by_span, key=lambda span: span.start)
    if any(first.stop > second.start for first, second in pairwise(spans)):
        raise Unsupported("its arguments overlap in part")
    stand_ins = {}
    for span, memory in by_span.items():
        stand_ins[span] = memory.shadow or stand_in(memory, initialised=True)
        stand_ins[span].data[:] = memory.read(0, memory.nbytes)
    return stand_ins


def translate(value: Any, stand_ins: StandIns) -> Any:
    """Replace GPU addresses with the emulator's, in a pointer or in the bytes of a struct."""
    if isinstance(value, bytes):
        words = np.frombuffer(value, np.uint64, len(value) // 8)
        translated = [_locate(int(word), stand_ins) or int(word) for word in words]
        return np.array(translated, np.uint64).tobytes() + value[words.nbytes :]
    # What lies in no span is an empty array, which a kernel may receive but not touch.
    return _locate(value, stand_ins) or (value and _EMPTY.address + value % ALIGNMENT)


def _locate(address: int, stand_ins: StandIns) -> int | None:
    inside = [span for span in stand_ins if address in span] or [span for span in stand_ins if address == span.stop]
    return stand_ins[inside[0]].address + address - inside[0].start if inside else None


_EMPTY = emulator.Allocation(aligned_bytes(0, 0), initialised=True)
