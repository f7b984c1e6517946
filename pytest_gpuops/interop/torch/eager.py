"""Runs a stage straight on the memory of PyTorch tensors. This is the hot path, so it does little else."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ...op.definition import Definition, Shortcut, Stage
from ...op.plan import CALLS_KEPT, Job, Plan
from ...op.runners import HOST, runner_at
from ...op.schema import DType, Spec, Static
from .internals import current_stream_getter, is_zero_tensor, quick_empty

Tensor = Any

_pointer = torch.Tensor.data_ptr
_current_stream = current_stream_getter()


@cache
def numpy_dtype(dtype: Any) -> Any:
    """A dtype that NumPy lacks stays as it is, for the schema to refuse by name."""
    try:
        return np.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        return dtype


@cache
def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


class Call(NamedTuple):
    """What a stage must know of its op's arguments. A backward stage may not get the inputs themselves."""

    shapes: Sequence[Sequence[Any]]
    dtypes: Sequence[Any]
    static: tuple[Static, ...]

    @classmethod
    def of(cls, inputs: Sequence[Tensor], static: Sequence[Static]) -> "Call":
        return cls([tensor.shape for tensor in inputs], [tensor.dtype for tensor in inputs], tuple(static))

    def plan(self, definition: Definition) -> Plan:
        specs = [Spec(tuple(shape), numpy_dtype(dtype)) for shape, dtype in zip(self.shapes, self.dtypes, strict=True)]
        return Plan(definition, specs, self.static)


class Eager:
    """An op at fixed shapes, dtypes and static values, on one device."""

    def __init__(self, definition: Definition, call: Call, device: Any) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"{definition.name} runs on the CPU and on NVIDIA GPUs, not on {device}.")
        self.definition = definition
        self.call = call
        self._plan = call.plan(definition)
        self._device = device
        self._gpu = device.index if device.type == "cuda" else HOST
        self.shortcuts: dict[bool, Shortcut | None] = {}
        """By whether an input requires its gradient."""
        self._prepared: dict[Stage, Callable[[Sequence[Tensor]], list[Tensor]]] = {}

    def run(self, stage: Stage, reads: Sequence[Tensor]) -> list[Tensor]:
        __tracebackhide__ = True
        # The list keeps copies alive until the launch. After it, PyTorch's allocator reuses them in stream order.
        return (self._prepared.get(stage) or self.on_dense(stage))([x if is_dense(x) else _dense(x) for x in reads])

    def on_dense(self, stage: Stage) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        """`run` for one stage, and for tensors that pass `is_dense`."""
        if stage not in self._prepared:
            job, gpu = Job(self._plan, stage, runner_at(self.definition, self._gpu)), self._gpu
            allocators, count = [self.allocator(spec) for spec in job.made], len(stage.writes)

            def run(reads: Sequence[Tensor]) -> list[Tensor]:
                __tracebackhide__ = True
                made = [*map(operator.call, allocators)]
                job.run_at(map(_pointer, (*reads, *made)), None if gpu == HOST else _current_stream(gpu))
                return made[:count]

            self._prepared[stage] = run
        return self._prepared[stage]

    def allocator(self, spec: Spec) -> Callable[[], Tensor]:
        dtype, device = torch_dtype(spec.dtype), self._device
        # Inductor's way takes a third of the time, but knows only the current GPU.
        quick = quick_empty(device.type)
        if quick is None or (device.type == "cuda" and torch.cuda.device_count() > 1):
            return partial(torch.empty, spec.shape, dtype=dtype, device=device)
        return partial(quick, spec.shape, contiguous_strides(spec.shape), dtype)


def contiguous_strides(shape: Sequence[int], innermost: int = 1) -> tuple[int, ...]:
    strides = [innermost]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * max(size, 1))
    return tuple(strides[: len(shape)])


def is_dense(tensor: Tensor) -> bool:
    """Does its memory hold its values, in row-major order?"""
    return bool(tensor.is_contiguous()) and not (tensor.is_neg() or is_zero_tensor(tensor))


def _dense(tensor: Tensor) -> Tensor:
    if is_zero_tensor(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.detach().to_dense().resolve_neg().contiguous()


def eager_for(definition: Definition, static: tuple[Static, ...], *inputs: tuple[Any, Any, Any]) -> Eager:
    """Each of `inputs` is a shape, a dtype and a device."""
    return _eager_for(definition, inputs, static, repr(static))


@lru_cache(CALLS_KEPT)
def _eager_for(definition: Definition, inputs: Sequence[Any], static: tuple[Static, ...], spelling: str) -> Eager:
    """`spelling` keeps -0.0 apart from 0.0, which equals it."""
    shapes, dtypes, devices = zip(*inputs, strict=True)
    definition.schema.require_one_place(devices)
    return Eager(definition, Call(shapes, dtypes, static), devices[0])


describe = operator.attrgetter("shape", "dtype", "device")
"""Makes one of the `inputs` of `eager_for`."""
