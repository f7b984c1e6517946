"""One launch of a compiled Triton kernel: on the emulator, or there first and then on a GPU."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from ... import emulator, run_notes
from ...devices.rehearsing import rehearsing
from ...emulator.programs import NotFollowed, ProgramFailure, Schedule, scheduled
from ...errors import Abandoned, CheckFailure, LaunchFailure, Unsupported
from ...host_bytes import aligned_bytes
from ...spec.launch import LaunchConfig
from . import compiling, far_rows
from .arguments import Parameter, parameters
from .marking import marked_ptx
from .memory import Memory
from .state import DEFAULT_CAPABILITY, Replaced, Session

_MAX_REHEARSED_BYTES = 32 * 2**20
_MAX_REHEARSED_THREADS = 2**21
_OPTIONS = ("num_warps", "num_stages", "enable_fp_fusion", "debug", "sanitize_overflow")

_loaded = lru_cache(maxsize=256)(emulator.Module)


def _new_scratch(nbytes: int) -> emulator.Allocation:
    return emulator.Allocation(aligned_bytes(nbytes, zeroed=True), initialised=True)


_NO_SCRATCH = _new_scratch(0)


def _module(kernel: Any) -> emulator.Module:
    """Raises `NotFollowed` if the emulator cannot run the kernel."""
    if not hasattr(kernel, "gpuops_ptx"):
        if "ptx" not in kernel.asm:
            raise Unsupported("Triton kept no PTX; unset TRITON_STORE_BINARY_ONLY")
        kernel.gpuops_ptx = marked_ptx(kernel.asm)
    if getattr(kernel.metadata, "num_ctas", 1) > 1:
        raise NotFollowed(f"The emulator does not support num_ctas > 1, so {kernel.name} was not checked. Use --gpu.")
    if ".loc" not in kernel.gpuops_ptx:
        run_notes.note(f"{kernel.name} has no line information, so its masked loads were taken to give zeros")
    try:
        module = _loaded(kernel.gpuops_ptx)
        module.translate(kernel.name)
    except Unsupported as refusal:
        raise NotFollowed(*refusal.args) from None
    return module


class Launch:
    def __init__(self, session: Session, kernel: Any, grid: Sequence[Any], arguments: Sequence[Any]) -> None:
        self._session = session
        self._device = session.device
        self._kernel = kernel
        x, y, z = map(operator.index, grid)
        self._grid = x, y, z
        self._arguments = arguments

    def emulate(self) -> None:
        __tracebackhide__ = True
        with self._device.faults.recording():
            if self._begin():
                for copy in self._run(self._kernel, rehearsal=False).copies:
                    copy.finish(ran_on_gpu=False)

    def rehearse_and_run(self, run_on_gpu: Callable[[], None]) -> None:
        __tracebackhide__ = True
        with self._device.faults.recording():
            memory = self._rehearse() if self._begin() else None
        run_on_gpu()
        if memory is not None:
            for copy in memory.copies:
                copy.finish(ran_on_gpu=True)
        elif not torch.cuda.is_current_stream_capturing():
            self._device.synchronize()  # This wait has a time limit, and that of the next rehearsal has none.

    def _begin(self) -> bool:
        """Returns whether there is any program to run."""
        limits = self._device.info.max_grid
        if not all(0 <= extent <= limit for extent, limit in zip(self._grid, limits, strict=True)):
            raise LaunchFailure(
                "launch",
                f"{self._kernel.name} is launched with a grid of {self._grid}, and CUDA allows {limits} at most. "
                "Put the largest extent first.",
            )
        self._session.launches += 1
        self._device.launches += 1
        return 0 not in self._grid

    def _rehearse(self) -> Memory | None:
        __tracebackhide__ = True
        # With far rows, an overflow on the GPU would end the process's use of it.
        with rehearsing(self._kernel.name, abandons=bool(self._session.far_rows)):
            if math.prod(self._grid) * 32 * self._kernel.metadata.num_warps > _MAX_REHEARSED_THREADS:
                raise Unsupported(f"it has over {_MAX_REHEARSED_THREADS:,} threads")
            if torch.cuda.is_current_stream_capturing():
                raise Unsupported("a CUDA graph was being captured")
            return self._rehearse_some_build()
        return None

    def _rehearse_some_build(self) -> Memory:
        """The GPU's own code if the emulator can follow it, or else the same kernel compiled for an older GPU."""
        __tracebackhide__ = True
        kernel = self._kernel
        if not hasattr(kernel, "gpuops_older"):
            try:
                return self._run(kernel, rehearsal=True)
            except NotFollowed as refusal:
                options = {name: value for name, value in kernel.metadata._asdict().items() if name in _OPTIONS}
                try:
                    with Replaced(compiling.for_the_emulator()):
                        older = triton.compile(kernel.src, GPUTarget("cuda", DEFAULT_CAPABILITY, 32), options)
                except Exception:
                    raise refusal from None
                kernel.gpuops_older = older
        memory = self._run(kernel.gpuops_older, rehearsal=True)
        run_notes.note(f"{kernel.name} was rehearsed as Triton compiles it for sm_{DEFAULT_CAPABILITY}")
        return memory

    def _run(self, kernel: Any, *, rehearsal: bool) -> Memory:
        __tracebackhide__ = True
        module = _module(kernel)
        given = parameters(kernel, self._arguments)
        tensors = [parameter.value for parameter in given if not isinstance(parameter.value, bytes)]
        self._require_reachable(given)
        if rehearsal and sum(tensor.numel() * tensor.element_size() for tensor in tensors) > _MAX_REHEARSED_BYTES:
            raise Unsupported(f"it has over {_MAX_REHEARSED_BYTES // 2**20} MB of arguments")
        memory = Memory(tensors, self._session)
        pointers = iter(memory.pointers)
        arguments = [
            emulator.Argument(name, value, 0)
            if isinstance(value, bytes)
            else emulator.Argument(name, encode(next(pointers)), value.element_size())
            for name, value, encode in given
        ]
        # Triton adds two pointers: to scratch memory of its own, and to a profiler's.
        scratch_bytes = getattr(kernel.metadata, "global_scratch_size", 0) * math.prod(self._grid)
        scratch = _new_scratch(scratch_bytes) if scratch_bytes else _NO_SCRATCH
        arguments += [emulator.Argument("Triton's scratch memory", scratch.address.to_bytes(8, "little"), 1)] * 2
        config = LaunchConfig(self._grid, (32 * kernel.metadata.num_warps, 1, 1), kernel.metadata.shared)

        def launch(schedule: Schedule) -> ProgramFailure | None:
            __tracebackhide__ = True
            try:
                with scheduled(schedule):
                    module.launch(kernel.name, config, arguments, rehearsal)
            except ProgramFailure as failure:
                return failure
            return None

        failure = launch(Schedule(blocks_in_order=bool(self._session.far_rows)))
        if failure is not None and failure.unsettled and memory.can_reset:
            failure = _settled(failure, launch, memory)
        if failure is not None:
            raise self._verdict(failure, given)
        return memory

    def _verdict(self, failure: ProgramFailure, given: Sequence[Parameter]) -> Exception:
        name = self._kernel.name
        if failure.kind == "out-of-bounds" and _is_stored_pointer(failure.address, given):
            return Unsupported(
                f"{name} follows a pointer that it was given as an integer, such as a data_ptr(). The emulator "
                "knows no bounds for that, so the launch was not checked. Run it with --gpu."
            )
        rows = self._session.far_rows
        if rows and failure.has_wrapped and not far_rows.overflow_counts(rows, self._grid, failure.program):
            run_notes.note(
                f"{failure.detail.partition(': in ')[0]}: {name} computes offsets within a tile in 32 bits, so it "
                "was not checked on tensors that span 2**31 elements"
            )
            return Abandoned(failure.detail)
        return CheckFailure(failure.kind, failure.detail)

    def _require_reachable(self, given: Sequence[Parameter]) -> None:
        """CPU tensors stand in for a GPU's only within a check on the emulator."""
        allows_cpu = self._session.in_check and self._device.info.emulated
        for name, value, _ in given:
            if not isinstance(value, bytes) and not (value.is_cuda or (allows_cpu and value.is_cpu)) and value.numel():
                if not self._device.info.emulated:
                    raise Unsupported(f"{name} is not on the GPU")  # Triton will say whether that is allowed.
                if value.device.type != "cpu" or not value.is_pinned():
                    raise ValueError(f"Pointer argument {name} cannot be accessed from Triton ({value.device} tensor?)")


def _settled(
    race: ProgramFailure, launch: Callable[[Schedule], ProgramFailure | None], memory: Memory
) -> ProgramFailure | None:
    """Run the launch with its threads in both orders. A race within a program is harmless if the results agree."""
    __tracebackhide__ = True
    results, failures = [], []
    for threads_reversed in (True, False):
        memory.reset()
        failures.append(launch(Schedule(threads_reversed, blocks_in_order=True, ignores_racy_reads=True)))
        results.append(memory.contents())
    first, second = failures
    if first is not None and second is not None and first.kind == second.kind:
        return second  # A fault of another kind, which does not depend on the order.
    return race if first or second or results[0] != results[1] else None


def _is_stored_pointer(address: int, given: Sequence[Parameter]) -> bool:
    """Is the address just after one that a 64-bit integer among the arguments holds?"""
    for _, value, _ in given:
        if isinstance(value, bytes):
            words = np.frombuffer(value, np.int64) if len(value) == 8 else np.zeros(0, np.int64)
        elif value.dtype in (torch.int64, torch.uint64):
            words = np.array(value.tolist(), np.uint64 if value.dtype == torch.uint64 else np.int64).view(np.int64)
        else:
            continue
        if address < 2**62 and ((words >= 2**32) & (words <= address) & (address - words < 2**32)).any():
            return True
    return False
