"""Stands in for every launch of one call of an op at a huge size."""

import ctypes
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import CheckFailure, Unsupported
from ...host_bytes import Bytes
from .. import launch_hooks
from ..allocation import HOST_SLOTS, Allocation, space
from ..kernel import Argument, LoadedKernel
from ..launch import execute
from ..observing import comparisons_of
from ..runtime.layout import layout
from ..runtime.loader import runtime
from ..translation.linkage import Linkage
from ..untouched import memory_limit, no_memory_limit
from .hollow import HollowArray
from .reports import IndexReporter

_MAX_LAUNCHES = 64
_HOST_BYTES = 2**30
# In instructions, summed over threads. The last block has the largest indices, so it gets the most. It gets more still
# while one of its threads loops alone, since that thread will go through the whole array.
_FOR_A_BLOCK, _FOR_THE_LAST_BLOCK, _FOR_A_LONE_THREAD = 2**22, 2**26, 2**29
# Where no index can wrap, a probe looks only for overruns and launch limits, which show early.
_FOR_A_MODEST_PROBE = 2**23
_LONG_LOOP_TURNS = 2**17
# Any other fault may come from the blocks that did not run.
_REAL_FAULTS = (layout.OUT_OF_BOUNDS, layout.MISALIGNED, layout.TRAP, layout.FAILED_ASSERT)

_with_twins: WeakKeyDictionary[LoadedKernel, LoadedKernel] = WeakKeyDictionary()


class ProbeStopped(Unsupported):
    """The op needs something that a probe does not have, such as the values of a hollow array."""


class _Ending(Enum):
    FINISHED = auto()
    LOOP_DONE = auto()  # One thread has been all through a long loop. The others would do much the same.
    OUT_OF_BUDGET = auto()
    NO_VERDICT = auto()


class Probe:
    """Use it as `with probe.running():`. Memory that was there before is as it was afterwards."""

    def __init__(self, instructions: int) -> None:
        self.instructions_left = instructions
        self.launches = 0
        # The kernels whose last block could not be followed to its end: for lack of time, and for lack of data.
        self.cut_short: list[str] = []
        self.undecided: list[str] = []
        # About how many instructions the whole launches would take. Infinite if no block shows it.
        self.whole_instructions = 0.0
        self._hollows: list[HollowArray] = []
        self._made_hollow: list[Allocation] = []
        self._saved: dict[tuple[int, int], tuple[Allocation, bytes, bytes, int]] = {}
        self._spoiled: list[range] = []
        self.largest_bytes = self.largest_elements = 0
        # What a block that ran was found to do wrong.
        self.failure: CheckFailure | None = None

    def hollow_array(self, nbytes: int, itemsize: int, bands: Bytes | None) -> HollowArray:
        self._hollows.append(HollowArray(nbytes, bands))
        self.largest_bytes = max(self.largest_bytes, nbytes)
        self.largest_elements = max(self.largest_elements, nbytes // itemsize)
        return self._hollows[-1]

    def hollow_at(self, pointer: int) -> HollowArray | None:
        return next((hollow for hollow in self._hollows if hollow.holds(pointer)), None)

    def adopt(self, allocation: Allocation) -> None:
        """Make an allocation hollow if its memory is."""
        if not allocation.region.hollow and (hollow := self.hollow_at(allocation.region.data or 0)):
            hollow.stand_behind(allocation)
            self._made_hollow.append(allocation)

    def make_real(self, allocation: Allocation) -> None:
        """The host is about to fill the whole allocation."""
        pointer = allocation.region.data
        allocation.region.hollow = None
        self._hollows = [hollow for hollow in self._hollows if not hollow.holds(pointer or 0)]
        self._spoiled = [span for span in self._spoiled if span.start != pointer]

    @property
    def is_running(self) -> bool:
        return launch_hooks.probe == self._launch

    def has_values(self, pointer: int, nbytes: int) -> bool:
        """Does this host memory hold what it would if the launches had run in full?"""
        is_spoiled = any(span.start < pointer + nbytes and pointer < span.stop for span in self._spoiled)
        return not is_spoiled and self.hollow_at(pointer) is None

    @contextmanager
    def running(self) -> Iterator[None]:
        outer, launch_hooks.probe = launch_hooks.probe, self._launch
        try:
            with memory_limit(_HOST_BYTES):
                yield
        finally:
            launch_hooks.probe = outer
            self._hollows, self._spoiled = [], []
            # An op may keep a workspace that it made meanwhile. That becomes ordinary memory.
            for allocation in self._made_hollow:
                allocation.region.hollow = None
            for allocation, data, shadow, has_undefined in reversed(self._saved.values()):
                if space.owner(allocation.address) is not allocation:
                    continue  # Host code has freed it.
                ctypes.memmove(allocation.region.data, data, len(data))
                ctypes.memmove(allocation.region.shadow, shadow, len(shadow))
                allocation.region.has_undefined = has_undefined
            self._made_hollow, self._saved = [], {}

    def _launch(self, kernel: LoadedKernel, launch: Any, packed: Any, arguments: Sequence[Argument]) -> None:
        __tracebackhide__ = True
        self.launches += 1
        if self.launches > _MAX_LAUNCHES:
            raise ProbeStopped(f"the op makes more than {_MAX_LAUNCHES} launches")
        with no_memory_limit():
            written = self._prepare_memory(kernel, packed.raw)
            kernel = self._version_to_run(kernel)
            try:
                with kernel.counts.left_out():
                    is_whole = self._run_telling_blocks(kernel, launch, packed, arguments)
            except CheckFailure as failure:
                self.failure = self.failure or failure
                raise
            for allocation in () if is_whole else written:
                self._spoil(allocation)

    def _version_to_run(self, kernel: LoadedKernel) -> LoadedKernel:
        """Twins cost a second translation, so they are added only where an index can come to harm."""
        may_round = self.largest_elements > 2**24 and comparisons_of(kernel).rounds_a_position
        if self.largest_bytes < 2**31 and not may_round:
            self.instructions_left = min(self.instructions_left, _FOR_A_MODEST_PROBE)
            return kernel
        if kernel not in _with_twins:
            _with_twins[kernel] = LoadedKernel(kernel.linkage, kernel.ptx, kernel.variables, with_exact_twins)
        return _with_twins[kernel]

    def _prepare_memory(self, kernel: LoadedKernel, packed: bytes) -> list[Allocation]:
        """Return the allocations that the kernel may write."""
        words = {at: int.from_bytes(packed[at : at + 8], "little") for at in range(0, len(packed) - 7, 8)}
        given = {at: allocation for at, word in words.items() if (allocation := space.owner(word))}
        for allocation in given.values():
            self.adopt(allocation)
            # Another library's array gets a new allocation, and so a clean shadow, for each launch.
            if _key(allocation) in self._saved and self._saved[_key(allocation)][0] is allocation:
                continue
            if not allocation.region.hollow and not self.has_values(*_key(allocation)):
                self._save(allocation)
                self._spoil(allocation)
        if kernel.facts.stores_anywhere:
            written = [*given.values(), *kernel.variables.values(), *self._made_hollow]
        else:
            written = [*(given[at] for at in kernel.facts.stored_parameters if at in given), *kernel.stored_variables]
        written = [allocation for allocation in written if allocation.region.writable and allocation.region.size]
        for allocation in written:
            self._save(allocation)
        return written

    def _save(self, allocation: Allocation) -> None:
        region = allocation.region
        if not region.hollow and _key(allocation) not in self._saved:
            if region.size > _HOST_BYTES // 8:
                raise ProbeStopped(f"a kernel writes to {region.size:,} bytes that the op did not get from the device")
            contents = ctypes.string_at(region.data, region.size), ctypes.string_at(region.shadow, region.size)
            self._saved[_key(allocation)] = (allocation, *contents, region.has_undefined)

    def _spoil(self, allocation: Allocation) -> None:
        region = allocation.region
        if region.hollow:
            layout.Hollow.from_address(region.hollow).is_known = False
        elif region.size:
            ctypes.memset(region.shadow, layout.INHERITED, region.size)
            region.has_undefined = True
            self._spoiled.append(range(region.data, region.data + region.size))

    def _run_telling_blocks(self, kernel: LoadedKernel, whole: Any, packed: Any, arguments: Sequence[Argument]) -> bool:
        """Return whether that was the whole launch."""
        __tracebackhide__ = True
        if whole.is_cooperative:  # Its blocks wait for each other.
            self.undecided.append(kernel.name)
            self.whole_instructions = math.inf
            return False
        # The blocks of a cluster run together, and count as one here.
        cluster = [max(extent, 1) for extent in whole.cluster]
        grid, size = list(map(operator.floordiv, whole.nctaid, cluster)), math.prod(cluster)
        blocks = math.prod(grid)
        wrong_values = []
        endings, most_instructions, got_garbage = [], 0, False
        for index in telling_blocks(grid, size * whole.threads_per_block):
            launch = layout.Launch.from_buffer_copy(whole)
            launch.kernel, launch.block_window, launch.is_strict = ctypes.addressof(kernel.record), 0, False
            launch.largest_index = 2 * max(self.largest_bytes, 2**32)
            launch.blocks_started = launch.blocks_finished = size * index
            launch.blocks = size * (index + 1)
            run = _BlockRun(kernel, launch, arguments, self.instructions_left, is_last=index + 1 == blocks)
            again = layout.Launch.from_buffer_copy(launch)
            execute(kernel, launch, packed, arguments, run.drive)
            if run.wrong_value:
                # The same index often gives a wrong address too, which says more. So look for addresses alone.
                again.largest_index = 0
                rerun = _BlockRun(kernel, again, arguments, 0, is_last=False)
                execute(kernel, again, packed, arguments, rerun.drive)
                wrong_values.append(run.wrong_value)
            self.instructions_left -= run.instructions
            most_instructions = max(most_instructions, run.instructions)
            endings.append(run.ending)
            got_garbage |= bool(launch.got_garbage)
            if len(endings) > 1 and (run.instructions > _FOR_A_BLOCK or self.instructions_left < 0):
                break
        if wrong_values:
            raise wrong_values[0]
        if endings[0] in (_Ending.OUT_OF_BUDGET, _Ending.NO_VERDICT):
            (self.cut_short if endings[0] == _Ending.OUT_OF_BUDGET else self.undecided).append(kernel.name)
        is_unknown = endings[0] in (_Ending.OUT_OF_BUDGET, _Ending.LOOP_DONE)
        self.whole_instructions += math.inf if is_unknown else most_instructions * blocks
        return endings.count(_Ending.FINISHED) == blocks and not got_garbage


def with_exact_twins(linkage: Linkage) -> Linkage:
    from . import twins  # A warm cache need not import the translator.

    return twins.with_exact_twins(linkage)


def _is_real(fault: Any) -> bool:
    """A pointer to no array may be a GPU's, or the null that host code gets when it allocates a huge array itself."""
    if fault.kind == layout.OUT_OF_BOUNDS and fault.address >> layout.SLOT_SHIFT < HOST_SLOTS:
        return bool(fault.address >> layout.SLOT_SHIFT == layout.SHARED_SLOT)
    return fault.kind in _REAL_FAULTS


def _key(allocation: Allocation) -> tuple[int, int]:
    return allocation.region.data or 0, allocation.region.size


def telling_blocks(grid: Sequence[int], threads: int) -> list[int]:
    """The last block, then the first, the other corners of the grid, and those where a thread's number gains a bit."""
    x, y, z = grid
    count = x * y * z
    corners = [(k * y + j) * x + i for i, j, k in itertools.product((0, x - 1), (0, y - 1), (0, z - 1))]
    # The last block along each axis may be almost empty.
    full = (max(z - 2, 0) * y + max(y - 2, 0)) * x + max(x - 2, 0)
    wraps = [2**bits // threads for bits in (31, 32)]
    return [index for index in dict.fromkeys([count - 1, 0, full, *corners, *wraps, count // 2]) if 0 <= index < count]


class _BlockRun:
    def __init__(
        self, kernel: LoadedKernel, launch: Any, arguments: Sequence[Argument], budget: int, *, is_last: bool
    ) -> None:
        self._kernel = kernel
        self._launch = launch
        self._arguments = arguments
        self._budget = budget
        self._is_last = is_last
        self._looping: Any = None
        self.instructions = 0
        self.ending = _Ending.FINISHED
        self.wrong_value: CheckFailure | None = None

    def drive(self) -> int:
        __tracebackhide__ = True
        launch = self._launch
        while True:
            status = int(runtime().run(ctypes.addressof(launch)))
            self.instructions += self._kernel.counts.new_instructions()
            if status == layout.FINISHED or (status == layout.FAULTED and _is_real(launch.fault)):
                return status
            if status == layout.FAULTED:
                failure = IndexReporter(self._kernel, launch, self._arguments).index_failure()
                if failure and launch.fault.kind == layout.WRAPPED_ADDRESS:
                    raise failure
                self.ending, self.wrong_value = _Ending.NO_VERDICT, failure
            elif ending := self._reason_to_stop():
                self.ending = ending
            else:
                continue
            return int(layout.RUNNING)

    def _reason_to_stop(self) -> _Ending | None:
        if not self._launch.running:
            return None
        if self._looping is None and (address := layout.Block.from_address(self._launch.running).looping):
            self._looping = layout.Thread.from_address(address)
        allowed = _FOR_THE_LAST_BLOCK
        if (thread := self._looping) and thread.turns > _LONG_LOOP_TURNS:
            if not layout.Warp.from_address(thread.warp).live >> thread.index % 32 & 1:
                return _Ending.LOOP_DONE
            if thread.turns > self._launch.work // 16:
                allowed = _FOR_A_LONE_THREAD
        allowed = max(min(allowed, self._budget), _FOR_A_BLOCK) if self._is_last else _FOR_A_BLOCK
        return _Ending.OUT_OF_BUDGET if self.instructions > allowed else None
