"""What surrounds every emulated launch, whoever makes it: a test, a C++ launcher, Triton or a rehearsal."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from .. import running_example
from ..settings import settings
from ..suppressions import Suppression
from . import footprints
from .kernel import Argument, LoadedKernel
from .suppressed import SuppressedSites

_THREAD_ORDERS = 1024
_BLOCK_WINDOWS = (1, 1, 2, 3, 5, 8, 16, 32)

# These are module globals, since frameworks launch an op's kernels from threads of their own.
observers: list[Callable[[LoadedKernel, bytes], None]] = []
# While huge sizes are probed, this runs in place of each launch. It gets the `Launch` record and the packed arguments.
probe: Callable[[LoadedKernel, Any, Any, Sequence[Argument]], None] | None = None


def before(kernel: LoadedKernel, launch: Any, parameters: bytes) -> None:
    launch.is_strict = settings.strict
    if settings.suppressions:
        launch.excuses = _suppressed_sites(kernel, tuple(settings.suppressions)).address
    if (seed := running_example.next_seed()) is not None:
        # runtime/order.h says what these mean.
        launch.thread_order = seed % _THREAD_ORDERS
        launch.block_window = _BLOCK_WINDOWS[seed // _THREAD_ORDERS % len(_BLOCK_WINDOWS)]
    footprints.prepare(launch)
    for observe in observers:
        observe(kernel, parameters)


def after(kernel: LoadedKernel) -> None:
    kernel.counts.note_launch()
    running_example.count_instructions(kernel.counts.new_instructions())
    if settings.suppressions:
        _suppressed_sites(kernel, tuple(settings.suppressions)).count_uses()


@lru_cache(maxsize=256)
def _suppressed_sites(kernel: LoadedKernel, rules: tuple[Suppression, ...]) -> SuppressedSites:
    return SuppressedSites(kernel.facts.site_lines, rules)
