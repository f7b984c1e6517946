"""Runs a stage straight on the memory of PyTorch tensors. This is the hot path, so it does little else."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from .definition import Definition, Stage
from .plan import CALLS_KEPT, Job, Plan
from .runners import HOST, runner_at
from .schema import DType, Spec, Static

Tensor = Any

# Inductor's own way, and 20 times faster than the public one. CPU builds lack it.
_current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
    lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)


def numpy_dtype(dtype: Any) -> Any:
    """A dtype that NumPy lacks stays as it is, for the schema to refuse by name."""
    try:
        return np.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        return dtype


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


class Eager:
    """An op at fixed shapes, dtypes and static values, on one device."""

    def __init__(self, plan: Plan, device: Any) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"{plan.definition.name} runs on the CPU and on NVIDIA GPUs, not on {device}.")
        self.plan = plan
        self.device = device
        self._gpu = device.index if device.type == "cuda" else HOST
        self._prepared: dict[Stage, tuple[Job, list[tuple[tuple[int, ...], Any] | None]]] = {}

    def run(self, stage: Stage, reads: Sequence[Tensor]) -> list[Tensor]:
        __tracebackhide__ = True
        job, allocations = self._prepared.get(stage) or self._prepare(stage)
        # The list keeps copies alive until the launch. After it, PyTorch's allocator reuses them in stream order.
        tensors = [tensor if tensor.is_contiguous() and not tensor.is_neg() else _dense(tensor) for tensor in reads]
        pointers = [tensor.data_ptr() for tensor in tensors]
        made = []
        for allocation in allocations:
            if allocation is None:
                pointers.append(0)
            else:
                made.append(torch.empty(allocation[0], dtype=allocation[1], device=self.device))
                pointers.append(made[-1].data_ptr())
        job.run_at(pointers, None if self._gpu == HOST else _current_stream(self._gpu))
        return made[: len(stage.writes)]

    def _prepare(self, stage: Stage) -> tuple[Job, list[tuple[tuple[int, ...], Any] | None]]:
        plan = self.plan
        made = [*plan.specs(stage.writes), *(spec if spec.size else None for spec in plan.specs(stage.scratch))]
        allocations = [None if spec is None else (spec.shape, torch_dtype(spec.dtype)) for spec in made]
        self._prepared[stage] = Job(plan, stage, runner_at(plan.definition, self._gpu)), allocations
        return self._prepared[stage]


def _dense(tensor: Tensor) -> Tensor:
    return tensor.detach().to_dense().resolve_neg().contiguous()


@lru_cache(CALLS_KEPT)
def eager_for(definition: Definition, static: tuple[Static, ...], *inputs: tuple[Any, Any, Any]) -> Eager:
    """Each of `inputs` is a shape, a dtype and a device."""
    definition.schema.require_one_place([device for _, _, device in inputs])
    specs = [Spec(tuple(shape), numpy_dtype(dtype)) for shape, dtype, _ in inputs]
    return Eager(Plan(definition, specs, static), inputs[0][2])
