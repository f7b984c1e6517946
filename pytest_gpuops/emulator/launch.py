"""Runs one launch. The runtime comes back every few milliseconds, so Ctrl-C and time limits work."""

import ctypes
import itertools
import math
import operator
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from .. import run_notes
from ..errors import LaunchFailure, Unsupported
from ..host_bytes import aligned_bytes
from ..spec.launch import Dim3, LaunchConfig
from . import footprints, launch_hooks
from .allocation import Allocation, space
from .hopper_reports import HopperReporter
from .kernel import Argument, LoadedKernel
from .printing import ThreadMemory, format_printf
from .programs import apply_rules, reporter_for
from .runtime.layout import layout
from .runtime.loader import runtime

REHEARSAL_SECONDS = 1.0
BLOCK_SECONDS = 20.0
_MAX_THREADS = 1024

_libc = ctypes.PyDLL(None)
_DEFAULT_FLOAT_ENVIRONMENT = ctypes.c_void_p(-1)
_FloatEnvironment = ctypes.c_char * 64
_numbers = itertools.count(1)


def run(kernel: LoadedKernel, config: LaunchConfig, arguments: Sequence[Argument], *, rehearsal: bool) -> None:
    __tracebackhide__ = True
    grid, block, shared, cluster, cooperative = config
    threads = math.prod(block)
    if min(block) < 1 or threads > _MAX_THREADS or min(grid) < 0 or not 0 <= shared < layout.WINDOW_MIDDLE // 2:
        raise ValueError(f"Cannot launch a grid of {grid} with blocks of {block} and {shared} bytes of shared memory.")
    required = kernel.linkage.kernel.attributes.get("reqntid")
    if required and block != (*required, 1, 1)[:3]:
        raise ValueError(f"{kernel.name} was compiled for blocks of {tuple(required)} only, not {block}.")
    packed = _pack(kernel, arguments)
    launch = layout.Launch(
        ctypes.addressof(space.machine), ctypes.addressof(kernel.record), next(_numbers), ctypes.addressof(packed)
    )
    launch.nctaid, launch.ntid, launch.dynamic_shared, launch.threads_per_block = grid, block, shared, threads
    launch.is_cooperative = cooperative
    if extents := cluster or kernel.linkage.kernel.attributes.get("reqnctapercluster"):
        launch.cluster = _whole_clusters(kernel, grid, extents)
    if kernel.facts.takes_parameter_address:
        addressable = _read_only_copy(packed[: kernel.linkage.parameter_bytes])
        launch.parameter_address = addressable.address
    launch_hooks.before(kernel, launch, packed[: kernel.linkage.parameter_bytes])
    apply_rules(kernel, launch)
    if launch_hooks.probe:
        launch_hooks.probe(kernel, launch, packed, arguments)
        return
    try:
        execute(kernel, launch, packed, arguments, lambda: _drive(kernel, launch, rehearsal=rehearsal))
    finally:
        launch_hooks.after(kernel)
    if launch.not_acquired.kind:
        run_notes.note(reporter_for(kernel, launch, arguments).not_acquired_note())
    if launch.hopper.forgiven_access:
        run_notes.note(HopperReporter(kernel, launch, arguments).forgiven_note())


def execute(
    kernel: LoadedKernel, launch: Any, packed: Any, arguments: Sequence[Argument], drive: Callable[[], int]
) -> None:
    """Call `drive`, which runs the launch and returns its last `Status`, and then raise its fault if it has one."""
    __tracebackhide__ = True
    # Frameworks set flush-to-zero in their threads.
    environment = _FloatEnvironment()
    _libc.fegetenv(environment)
    with space.lock:
        try:
            _libc.fesetenv(_DEFAULT_FLOAT_ENVIRONMENT)
            _mark_stored_regions(kernel, launch, packed)
            if drive() == layout.FAULTED:
                raise reporter_for(kernel, launch, arguments).failure()
            footprints.deliver(kernel, launch)
        finally:
            try:
                if launch.got_garbage:
                    reporter_for(kernel, launch, arguments).keep_origins()
            finally:
                runtime().end(ctypes.addressof(launch))
                _libc.fesetenv(environment)
    space.unmap_retired()


def _whole_clusters(kernel: LoadedKernel, grid: Dim3, extents: Sequence[int]) -> Dim3:
    """Only what the runtime relies on. CUDA's own limits are in devices/launch_attributes.py."""
    x, y, z = cluster = (*extents, 1, 1)[:3]
    if min(cluster) < 1 or x * y * z > layout.MAX_CLUSTER_BLOCKS or any(map(operator.mod, grid, cluster)):
        raise LaunchFailure("launch", f"The grid {grid} of {kernel.name} cannot be cut into clusters of {cluster}.")
    return x, y, z


def _pack(kernel: LoadedKernel, arguments: Sequence[Argument]) -> Any:
    linkage = kernel.linkage
    sizes, expected = [len(argument.data) for argument in arguments], kernel.parameter_sizes
    if sizes != expected:
        raise TypeError(f"{kernel.name} takes arguments of {expected} bytes, but got {sizes}.")
    packed = b""
    for offset, argument in zip(linkage.parameter_offsets.values(), arguments, strict=True):
        packed = packed.ljust(offset, b"\0") + argument.data
    return kernel.parameter_block.from_buffer_copy(packed.ljust(8 * linkage.parameter_words, b"\0"))


def _read_only_copy(content: bytes) -> Allocation:
    data = aligned_bytes(len(content))
    data[:] = memoryview(content)
    data.flags.writeable = False
    return Allocation(data, initialised=True)


def _mark_stored_regions(kernel: LoadedKernel, launch: Any, packed: Any) -> None:
    for offset in kernel.facts.stored_parameters:
        address = int.from_bytes(packed[offset : offset + 8], "little")
        if allocation := space.owner(address):
            allocation.region.written_in = launch.number
    for allocation in kernel.stored_variables:
        allocation.region.written_in = launch.number


def _drive(kernel: LoadedKernel, launch: Any, *, rehearsal: bool) -> int:
    """Return FINISHED or FAULTED. Limits are in CPU time, so a busy machine does not change a verdict."""
    step, address = runtime().run, ctypes.addressof(launch)
    name = kernel.name
    started = progressed = time.thread_time()
    finished = 0
    while (status := int(step(address))) not in (layout.FINISHED, layout.FAULTED):
        if status == layout.PRINTING:
            _print(launch.printing, silent=rehearsal)
        now = time.thread_time()
        if launch.blocks_finished != finished:
            finished, progressed = launch.blocks_finished, now
        if rehearsal and now - started > REHEARSAL_SECONDS:
            raise Unsupported(f"{name} takes over {REHEARSAL_SECONDS:g} s on the emulator, too long to rehearse.")
        if now - progressed > BLOCK_SECONDS:
            raise Unsupported(
                f"One block of {name} has run for {BLOCK_SECONDS:g} s on the emulator, which cannot tell whether it "
                "would end, so the launch was not checked. Look for an endless loop, use smaller sizes, "
                "or run it with --gpu."
            )
    return status


def _print(thread_address: int, *, silent: bool) -> None:
    memory = ThreadMemory(thread_address)
    text, memory.thread.result.value = format_printf(memory, *memory.arguments[:2])
    if not silent:
        sys.stdout.write(text)
