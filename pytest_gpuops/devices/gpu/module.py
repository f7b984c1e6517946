"""Code loaded on a GPU, and its launches."""

import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

from ...compiler import Binary, CompiledKernel
from ...spec.launch import LaunchConfig
from ..arguments import Layout
from ..backend import DeviceInfo
from .checks import Checks
from .context import Context
from .launcher import Launcher
from .memory import GpuMemory

if TYPE_CHECKING:
    from .rehearsal import Rehearsal

_Attribute = driver.CUfunction_attribute


class GpuModule:
    def __init__(self, context: Context, checks: Checks, info: DeviceInfo, binary: Binary) -> None:
        self.context = context
        self.checks = checks
        self.info = info
        self.binary = binary
        # A cubin, since a driver older than the compiler rejects its PTX.
        self.handle = context.call(driver.cuModuleLoadData, binary.cubin)
        weakref.finalize(self, _unload, context, self.handle).atexit = False

    def function(self, kernel: CompiledKernel) -> "GpuFunction":
        return GpuFunction(self, kernel)

    def variable(self, symbol: str) -> GpuMemory:
        context = self.context
        address, nbytes = context.call(driver.cuModuleGetGlobal, self.handle, symbol.encode())
        return GpuMemory(context, int(address), nbytes, self)

    @cached_property
    def rehearsal(self) -> "Rehearsal":
        from .rehearsal import Rehearsal  # Outside checks, a GPU needs no LLVM.

        return Rehearsal(self.context, self.binary)


def _unload(context: Context, handle: Any) -> None:
    if not context.lost:
        with context.current():
            driver.cuModuleUnload(handle)


class GpuFunction:
    def __init__(self, module: GpuModule, kernel: CompiledKernel) -> None:
        self._module = module
        self._kernel = kernel
        self._checks = module.checks
        self._context = module.context
        self._handle = self._context.call(driver.cuModuleGetFunction, module.handle, kernel.symbol.encode())
        self._enqueue = Launcher(self._context, self._handle, Layout(kernel.parameters)).enqueue
        self.max_threads = self._attribute(_Attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        self.static_shared = self._attribute(_Attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        self._shared_allowed = self._attribute(_Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)

    def _attribute(self, attribute: Any) -> int:
        return int(self._context.call(driver.cuFuncGetAttribute, attribute, self._handle))

    def _allow_all_shared(self) -> None:
        """Past 48 KB a kernel has to ask. The limit only ever rises, since other handles share it."""
        self._shared_allowed = self._module.info.max_shared_per_block - self.static_shared
        attribute = _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._context.call(driver.cuFuncSetAttribute, self._handle, attribute, self._shared_allowed)

    def occupancy(self, threads: int, shared: int) -> float:
        if shared > self._shared_allowed:
            self._allow_all_shared()
        call = self._context.call
        blocks = call(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, self._handle, threads, shared)
        capacity = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR
        resident = call(driver.cuDeviceGetAttribute, capacity, call(driver.cuCtxGetDevice))
        return float(blocks * math.ceil(threads / 32) * 32 / resident)

    def launch(self, config: LaunchConfig, values: Sequence[Any], memories: Sequence[Any]) -> None:
        __tracebackhide__ = True
        if config.shared > self._shared_allowed:
            self._allow_all_shared()
        if self._checks.are_on:
            return self._launch_checked(config, values, memories)
        for memory in memories:
            memory.shadow = None
        self._context.last_kernel = self._kernel.name
        self._enqueue(config, values)

    def _launch_checked(self, config: LaunchConfig, values: Sequence[Any], memories: Sequence[GpuMemory]) -> None:
        __tracebackhide__ = True
        if self._module.rehearsal.is_probing:
            return self._module.rehearsal.probe(self._kernel, config, values, memories)
        variables = {symbol: self._module.variable(symbol) for symbol in self._module.binary.used_variables.values()}
        if not self._module.rehearsal.run(self._kernel, config, values, memories, variables):
            self._checks.forget_shadows()
        self._context.last_kernel = self._kernel.name
        self._enqueue(config, values)
        self._context.wait()
        for memory in memories:
            memory.check_guards(f"The kernel {self._kernel.name}", self._name_of(memory, values))

    def _name_of(self, memory: GpuMemory, values: Sequence[Any]) -> str:
        for place, (parameter, value) in enumerate(zip(self._kernel.parameters, values, strict=True), start=1):
            if parameter.is_pointer and 0 <= value - memory.address <= memory.nbytes:
                return f"`{parameter.name}` (argument {place})" if parameter.name else f"argument {place}"
        return "an array in a struct argument"
