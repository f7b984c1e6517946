"""The kernels of one source on one device, and their launches."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import running_example
from ..compiler import Binary, CompiledKernel, Parameter, Prebuilt, Program
from ..compiler.resources import registers_and_local_bytes
from ..errors import CheckFailure, CompileError, LaunchFailure, UnknownName, Unsupported
from ..spec.launch import Dim3, LaunchConfig
from .arguments import Signature, make_converter, require_name
from .array import BaseDevice
from .backend import Memory, Module
from .launch_attributes import ClusterDemands, check_cluster, check_cooperative
from .structs import has_named_fields

if TYPE_CHECKING:
    from .host_launchers import Launchers

Extent = SupportsIndex | tuple[SupportsIndex, ...]
_CONFIGS_KEPT = 1024


@dataclass(frozen=True)
class Resources:
    registers: int
    local_bytes: int
    """For each thread: spilled registers, and arrays that could not be kept in registers."""
    occupancy: float


class Kernels:
    """Maps a kernel's name, such as "relu" or "relu<float, 4>", to its `Kernel`."""

    def __init__(self, device: BaseDevice, program: Program | Prebuilt, load: Callable[[Binary], Module]) -> None:
        self._device = device
        self._program = program
        self._load = load
        self._kernels: dict[str, Kernel] = {}
        self._modules: dict[Binary, Module] = {}
        self._latest: dict[str, tuple[object, Memory]] = {}
        self._pointed_to: dict[str, list[Memory]] = {}

    def __getitem__(self, name: str) -> "Kernel":
        kernel = self._kernels.get(name)
        if kernel is None:
            compiled = self._program.kernel(require_name(name))
            before_launch = self._carry_variables_to if compiled.binary.used_variables else None
            kernel = self._kernels[name] = Kernel(self._device, compiled, self._module(compiled.binary), before_launch)
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self._program.kernel_names())

    def __repr__(self) -> str:
        return f"<kernels of {self._program.source.name} on {self._device.info.name}>"

    def compile(self, names: Iterable[str]) -> None:
        """Build these instances of templates in one go, so that looking them up afterwards compiles nothing."""
        self._program.compile([names] if isinstance(names, str) else list(map(require_name, names)))

    @cached_property
    def host(self) -> "Launchers":
        """The source's C++ host functions, as in `kernels.host["ops::relu"](x, y, n, None)`. They need nvcc."""
        from .host_launchers import Launchers  # A GPU needs the emulator only for these, and for checks.

        if not isinstance(self._program, Program):
            raise Unsupported(f"{self._program.source.name} is compiled, and has no host code. Load its source.")
        return Launchers(self._device, self._program, self._carry_variables)

    def write_variable(self, name: str, value: ArrayLike | Mapping[str, Any]) -> None:
        """Fill a `__constant__` or `__device__` variable, or its start, with the bytes of a NumPy value.

        A struct also takes a dict of its fields.
        """
        if has_named_fields(value) and isinstance(self._program, Program):
            size, memories = self._variable(name).nbytes, list[Memory]()
            layout = partial(self._program.variable_layout, name, size)
            convert = make_converter(Parameter(name, False, None, size, 1, layout=layout), self._device)
            value = np.frombuffer(convert(value, memories), np.uint8)
            self._pointed_to[name] = memories
            for memory in memories if not self._device.info.emulated else ():
                memory.export()  # Any kernel may now write to it, as after `array.address`.
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(
                f"The value for {name!r} has no dtype. Pass a NumPy array or scalar of the variable's type."
            )
        variable = self._variable(name)
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        if data.size > variable.nbytes:
            raise ValueError(f"The variable {name!r} holds {variable.nbytes} bytes, and the value has {data.size}.")
        content = np.concatenate([data, variable.read(data.size, variable.nbytes)])
        self._latest[name] = None, self._device.array(content).memory

    def read_variable(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """Copy a `__constant__` or `__device__` variable to a flat array on the host."""
        variable = self._variable(name)
        return variable.read(0, variable.nbytes).view(dtype)

    def _variable(self, name: str) -> Memory:
        if name in self._latest:
            return self._latest[name][1]
        if not self._program.base.ptx:
            raise Unsupported(f"The variables of a cubin, such as {name!r}, cannot be reached. Load its source or PTX.")
        binaries = [self._program.base, *self._modules]
        for binary in binaries:
            if name in binary.variables:
                return self._module(binary).variable(binary.variables[name])
        known = ", ".join(sorted({name for binary in binaries for name in binary.variables})) or "none"
        raise UnknownName(
            f"{self._program.source.name} has no __device__ or __constant__ variable {name!r}. "
            f"Its variables are: {known}."
        )

    def _module(self, binary: Binary) -> Module:
        if binary not in self._modules:
            try:
                self._modules[binary] = self._load(binary)
            except CompileError as error:
                raise CompileError(f"{self._program.source.name}: {error}") from None
        return self._modules[binary]

    def _carry_variables_to(self, binary: Binary) -> None:
        self._carry_variables(binary, binary.used_variables, self._module(binary).variable)

    def _carry_variables(self, user: object, symbols: Mapping[str, str], locate: Callable[[str], Memory]) -> None:
        """Host code and each template instance are modules of their own, but they share the source's variables."""
        for name, symbol in symbols.items():
            holder, latest = self._latest.get(name, (None, None))
            if holder is not user:
                own = locate(symbol)
                if latest is not None:
                    own.write(latest.read(0, latest.nbytes))
                self._latest[name] = user, own
            read, write = partial(self.read_variable, name, np.uint8), partial(self.write_variable, name)
            running_example.will_use_variable((self, name), read, write)


class Kernel:
    """One compiled kernel, which knows its parameters' types."""

    def __init__(
        self,
        device: BaseDevice,
        compiled: CompiledKernel,
        module: Module,
        before_launch: Callable[[Binary], None] | None,
    ) -> None:
        self.name = compiled.name
        self._device = device
        self._compiled = compiled
        self._before_launch = before_launch
        self._function = module.function(compiled)
        converter = partial(make_converter, device=device, for_kernel=True)
        self._signature = Signature(self.name, compiled.parameters, converter, " after grid and block")
        self._max_threads = min(device.info.max_threads_per_block, self._function.max_threads)
        entry = compiled.binary.entries.get(compiled.symbol) if compiled.binary.ptx else None
        self._cluster_demands = ClusterDemands.from_directives(entry.attributes if entry else {})
        self._plain_configs: dict[tuple[object, ...], LaunchConfig] = {}

    def __repr__(self) -> str:
        return f"<kernel {self._signature}>"

    def __call__(self, *args: object, **keywords: object) -> NoReturn:
        """For those used to CuPy's `kernel(grid, block, args)` or Numba's `kernel[grid, block](*args)`."""
        raise TypeError(f"Start {self.name} with .launch(grid, block, *args).")

    __getitem__ = __call__

    def launch(
        self,
        grid: Extent,
        block: Extent,
        *args: Any,
        shared: SupportsIndex = 0,
        cluster: Extent | None = None,
        cooperative: bool = False,
    ) -> None:
        """Check the arguments against the kernel's parameters, and run it. An empty grid does nothing.

        `cluster` groups the blocks into clusters of that size. `cooperative` allows `grid.sync()`.
        """
        __tracebackhide__ = True
        # Checking takes longer than the rest, and most launches are like an earlier one.
        is_plain = type(grid) is type(block) is type(shared) is int and cluster is None and cooperative is False
        if not is_plain or (config := self._plain_configs.get((grid, block, shared))) is None:
            config = self._checked_config(grid, block, shared, cluster, cooperative)
            if is_plain and len(self._plain_configs) < _CONFIGS_KEPT:
                self._plain_configs[grid, block, shared] = config
        memories: list[Memory] = []
        values = self._signature.convert(args, memories)
        if 0 in config.grid:
            return
        if self._before_launch:
            self._before_launch(self._compiled.binary)
        self._device.launches += 1
        try:
            self._function.launch(config, values, memories)
        except (CheckFailure, Unsupported) as fault:
            self._device.record_fault(fault)
            raise

    def resources(self, block: Extent, *, shared: SupportsIndex = 0) -> Resources:
        """What a thread uses, and how full such blocks keep a multiprocessor."""
        threads = math.prod(self._checked_extents(1, block)[1])
        registers, local_bytes = registers_and_local_bytes(self._compiled.binary.cubin, self._compiled.symbol)
        return Resources(registers, local_bytes, self._function.occupancy(threads, self._checked_shared(shared)))

    def _checked_extents(self, grid: Extent, block: Extent) -> tuple[Dim3, Dim3]:
        info = self._device.info
        blocks = self._dim3("grid", grid, info.max_grid)
        threads = self._dim3("block", block, info.max_block)
        count = threads[0] * threads[1] * threads[2]
        # A block sized from an empty array is harmless, since its grid is empty too.
        if count == 0 and 0 not in blocks:
            raise LaunchFailure(
                "launch", f"The block {block!r} of {self.name} has no threads. Each of its sizes must be at least 1."
            )
        if count > self._max_threads:
            by_kernel = self._max_threads < info.max_threads_per_block
            cause = "this kernel's registers or __launch_bounds__" if by_kernel else info.name
            raise LaunchFailure(
                "launch",
                f"The block {block!r} of {self.name} has {count} threads, past the limit of {self._max_threads} "
                f"set by {cause}. Use a smaller block.",
            )
        return blocks, threads

    def _checked_config(
        self, grid: Extent, block: Extent, shared: SupportsIndex, cluster: Extent | None, cooperative: bool
    ) -> LaunchConfig:
        __tracebackhide__ = True
        info, sizes = self._device.info, (*self._checked_extents(grid, block), self._checked_shared(shared))
        if not isinstance(cooperative, bool | np.bool_):
            raise TypeError(f"cooperative={cooperative!r} for {self.name} is neither True nor False.")
        extents = None if cluster is None else self._dim3("cluster", cluster, info.max_grid)
        config = LaunchConfig(*sizes, extents, bool(cooperative))
        try:
            check_cluster(self.name, config, self._cluster_demands, info)
            if cooperative and 0 not in config.grid:
                check_cooperative(self.name, config, self._function, info)
        except (CheckFailure, Unsupported) as fault:
            self._device.record_fault(fault)
            raise
        return config

    def _dim3(self, role: str, extent: Extent, limits: Dim3) -> Dim3:
        try:
            given = [operator.index(size) for size in (extent if isinstance(extent, tuple | list) else (extent,))]
        except TypeError:
            given = []
        if not 1 <= len(given) <= 3:
            raise TypeError(f"The {role} {extent!r} of {self.name} is not an integer or a tuple of 1 to 3 integers.")
        x, y, z = (*given, 1, 1)[:3]
        for axis, size, limit in zip("xyz", (x, y, z), limits, strict=True):
            if size < 0:
                raise LaunchFailure("launch", f"The {role} {extent!r} of {self.name} has a negative size.")
            if size > limit:
                raise LaunchFailure(
                    "launch",
                    f"The {role} {extent!r} of {self.name} is past the limit of {limit} along {axis} on "
                    f"{self._device.info.name}. Use a smaller {role}, and loop in the kernel.",
                )
        return x, y, z

    def _checked_shared(self, shared: SupportsIndex) -> int:
        if not isinstance(shared, SupportsIndex):
            raise TypeError(f"shared={shared!r} for {self.name} is not an integer number of bytes.")
        size = operator.index(shared)
        limit, static = self._device.info.max_shared_per_block, self._function.static_shared
        if not 0 <= size <= limit - static:
            raise LaunchFailure(
                "launch",
                f"shared={size} for {self.name} is outside 0 to {limit - static} bytes: the limit on "
                f"{self._device.info.name} is {limit} a block, and the kernel's static arrays take {static}.",
            )
        return size
