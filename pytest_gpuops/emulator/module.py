"""A PTX module: its kernels and its variables."""

import threading
from collections.abc import Sequence
from functools import cached_property

from ..locks import Rank, fork_safe
from ..ptx.stored import parse_or_load
from ..ptx.syntax import Unit, Variable
from ..spec.launch import LaunchConfig
from .allocation import Allocation, space
from .kernel import Argument, LoadedKernel
from .launch import run
from .translation.linkage import Linkage
from .validity import refusing_what_is_valid
from .variables import allocate_variables

_loading = fork_safe(threading.RLock(), Rank.LOADING_MODULE)
fork_safe(space.lock, Rank.LAUNCH)


class Module:
    """Each kernel is translated at its first launch, so an unsupported one does not block the others."""

    def __init__(self, ptx: str) -> None:
        self._ptx = ptx
        with refusing_what_is_valid(ptx):
            self._unit = parse_or_load(ptx)
        self._kernels: dict[str, LoadedKernel] = {}

    @property
    def unit(self) -> Unit:
        return self._unit

    def translate(self, symbol: str) -> None:
        """Raise `Unsupported`, with the instruction and its line, if the kernel cannot be emulated."""
        self._kernel(symbol)

    def static_shared(self, symbol: str) -> int:
        return self._linkage(symbol).static_shared

    def variable(self, symbol: str) -> Allocation:
        with _loading:
            return {variable.name: allocation for variable, allocation in self._variables.items()}[symbol]

    def launch(self, symbol: str, config: LaunchConfig, arguments: Sequence[Argument], rehearsal: bool = False) -> None:
        """Run a kernel to its end, or raise `CheckFailure` at its first fault.

        A rehearsal prints nothing, and raises `Unsupported` after about a second.
        """
        __tracebackhide__ = True
        run(self._kernel(symbol), config, arguments, rehearsal=rehearsal)

    @cached_property
    def _variables(self) -> dict[Variable, Allocation]:
        return allocate_variables(self._unit)

    def _linkage(self, symbol: str) -> Linkage:
        kernels = {name: function for name, function in self._unit.functions.items() if function.is_kernel}
        if symbol not in kernels or not kernels[symbol].defined:
            raise KeyError(f"The PTX has no kernel {symbol!r}. It has: {', '.join(kernels) or 'none'}.")
        return Linkage(self._unit, kernels[symbol])

    def _kernel(self, symbol: str) -> LoadedKernel:
        if symbol not in self._kernels:
            with _loading, refusing_what_is_valid(self._ptx):
                self._kernels[symbol] = LoadedKernel(self._linkage(symbol), self._ptx, self._variables)
        return self._kernels[symbol]
