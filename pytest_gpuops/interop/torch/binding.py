"""Ops on PyTorch tensors: ties the stages to autograd, and chooses between running them and recording them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from ...op.definition import Definition, Shortcut, Stage
from ...op.plan import CALLS_KEPT
from ...op.schema import Spec, Static
from .eager import Call, Eager, Tensor, describe, eager_for, is_dense, torch_dtype
from .internals import (
    any_requires_grad,
    dispatch_modes,
    has_storage,
    in_forward_mode,
    is_exporting,
    is_jit_tracing,
    is_transformed,
    likeness_test,
)
from .operators import operator_for

KIND = "a PyTorch tensor"

_ORDINARY_TYPES = (torch.Tensor, torch.nn.Parameter)
_SHORTCUTS_KEPT = 6


def call(definition: Definition, arrays: tuple[Any, ...], static: tuple[Static, ...]) -> Sequence[Any]:
    __tracebackhide__ = True
    needs_gradient = any_requires_grad(*arrays) and torch.is_grad_enabled()
    if _can_run_directly(arrays):
        eager = eager_for(definition, static, *map(describe, arrays))
        if static is definition.defaults:
            _offer_shortcut(eager, arrays)
        if not needs_gradient:
            return eager.run(definition.inference, arrays)
        results = _apply_eagerly(_eager_node(eager), *arrays)
    elif is_jit_tracing():
        result = public_operator(definition)(*arrays, *static)
        results = result if isinstance(result, tuple) else (result,)
    else:
        _refuse_sparse(definition, arrays)
        # Under a transform, requires_grad does not tell whether a gradient will be taken.
        saves = not definition.recomputes_in_batches if is_transformed() else needs_gradient
        node = _Node(definition.training if saves else definition.inference, Call.of(arrays, static))
        results = _RecordedOp.apply(node, *arrays)
    return results[: len(definition.schema.outputs)]  # type: ignore[no-any-return]


def _offer_shortcut(eager: Eager, tensors: Sequence[Tensor]) -> None:
    """Let later calls on tensors just like these skip the questions of `call`, which take longer than a launch."""
    definition, requires_grad = eager.definition, any_requires_grad(*tensors)
    if requires_grad not in eager.shortcuts and all(map(is_dense, tensors)):
        eager.shortcuts[requires_grad] = _shortcut(eager, tensors, requires_grad)
    if (shortcut := eager.shortcuts.get(requires_grad)) and shortcut not in definition.shortcuts:
        definition.shortcuts = (shortcut, *definition.shortcuts[: _SHORTCUTS_KEPT - 1])


def _shortcut(eager: Eager, tensors: Sequence[Tensor], requires_grad: bool) -> Shortcut | None:
    infer, count = eager.on_dense(eager.definition.inference), len(eager.definition.schema.outputs)
    node = _eager_node(eager) if requires_grad else None

    def run(arrays: tuple[Tensor, ...]) -> Sequence[Tensor] | None:
        __tracebackhide__ = True
        if _is_watched():
            return None
        return _apply_eagerly(node, *arrays)[:count] if node and torch.is_grad_enabled() else infer(arrays)

    applies = likeness_test(tensors)
    return (applies, run) if applies else None


def _is_watched() -> bool:
    """Must a transform, a dispatch mode or a forward-mode derivative see the op?"""
    return bool(is_transformed() or dispatch_modes() or in_forward_mode())


def _can_run_directly(tensors: Sequence[Tensor]) -> bool:
    """Do the tensors hold plain data, with no tracer or the like that must see the op?"""
    if is_exporting() or is_jit_tracing():
        return False
    for tensor in tensors:
        if type(tensor) not in _ORDINARY_TYPES or tensor.is_meta or not has_storage(tensor):
            return False
    return not _is_watched()


def _refuse_sparse(definition: Definition, inputs: Sequence[Tensor]) -> None:
    for name, tensor in zip(definition.schema.inputs, inputs, strict=True):
        if tensor.layout != torch.strided:
            raise TypeError(f"{definition.name}: {name} has the layout {tensor.layout}. Pass {name}.to_dense().")


class _Node:
    """A call of an op, in autograd's graph."""

    def __init__(self, stage: Stage, call: Call, eager: Eager | None = None) -> None:
        self.stage = stage
        self.call = call
        self.eager = eager
        self.definition = definition = stage.definition
        self._recompute = stage is not definition.training
        # Saved integers have no place in autograd's graph, so an empty float ties the gradient to the inputs.
        self._is_anchored = definition.saves_integers and not self._recompute
        places = {name: place for place, name in enumerate(stage.reads + stage.writes)}
        self._kept = definition.kept(places, self._recompute) if definition.has_backward else []
        self._new_anchor = eager and eager.allocator(Spec((0,), np.dtype(np.float32)))
        self._cotangent_places = list(map(definition.schema.outputs.index, definition.schema.cotangents.values()))
        # By the inputs that need a gradient: as a `Shortcut`, but for the tensors that the backward stage reads.
        self._shortcuts: dict[Sequence[bool], Shortcut] = {}

    def anchored(self, results: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if not self._is_anchored:
            return tuple(results)
        return *results, self._new_anchor() if self._new_anchor else results[0].new_empty(0, dtype=torch.float32)

    def run_eagerly(self, ctx: Any, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        __tracebackhide__ = True
        assert self.eager is not None
        results = self.anchored(self.eager.run(self.stage, inputs))
        self.remember(ctx, inputs, results)
        # Each result costs autograd time. Where there is an anchor, the saved arrays need not be among them.
        return (*results[: len(self.definition.schema.outputs)], results[-1]) if self._is_anchored else results

    def remember(self, ctx: Any, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        arrays = (*inputs, *results)
        ctx.node = self
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*map(arrays.__getitem__, self._kept), *results[len(self.stage.writes) :])

    def gradients(self, ctx: Any, needed: Sequence[bool], incoming: Sequence[Any]) -> Sequence[Tensor | None]:
        __tracebackhide__ = True
        saved, count = ctx.saved_tensors, len(self._kept)
        if shortcut := self._shortcuts.get(needed):
            given = (*saved[:count], *map(incoming.__getitem__, self._cotangent_places))
            if shortcut[0](*given) and (gradients := shortcut[1](given)):
                return gradients
        definition = self.definition
        if not definition.has_backward:
            raise definition.refusal("First-order")
        stage = definition.backward(definition.skippable(needed), self._recompute)
        cotangents = self._cotangents(incoming)
        if not cotangents or not stage.writes:
            return [None] * len(needed)
        reads, anchors = [*saved[:count], *cotangents], saved[count:]
        if self.eager is not None and not torch.is_grad_enabled() and _can_run_directly(reads):
            if not shortcut and all(map(is_dense, reads)) and (applies := likeness_test(reads)):
                self._shortcuts[needed] = applies, _quick_backward(self.eager, stage)
            written = self.eager.run(stage, reads)
        else:
            written = _RecordedGradient.apply(_GradientNode(stage, self.call), *reads, *anchors)
        return definition.schema.by_input(stage.writes, written)

    def _cotangents(self, incoming: Sequence[Tensor | None]) -> list[Tensor]:
        """One for each float output, with zeros for those that were not used. Nothing if none was."""
        given = [incoming[place] for place in self._cotangent_places]
        used = [x for x in given if x is not None]
        if len(used) in (0, len(given)):
            return used
        specs = self.call.plan(self.definition).specs(list(self.definition.schema.cotangents.values()))
        return [
            torch.zeros(spec.shape, dtype=torch_dtype(spec.dtype), device=used[0].device) if x is None else x
            for x, spec in zip(given, specs, strict=True)
        ]


def _quick_backward(eager: Eager, stage: Stage) -> Callable[[Sequence[Tensor]], list[Tensor | None] | None]:
    on_dense = eager.on_dense(stage)
    places = eager.definition.schema.by_input(stage.writes, range(len(stage.writes)))

    def run(reads: Sequence[Tensor]) -> list[Tensor | None] | None:
        __tracebackhide__ = True
        if torch.is_grad_enabled() or _is_watched():
            return None
        written = on_dense(reads)
        return [None if place is None else written[place] for place in places]

    return run


@lru_cache(CALLS_KEPT)
def _eager_node(eager: Eager) -> _Node:
    return _Node(eager.definition.training, eager.call, eager)


class _EagerOp(torch.autograd.Function):  # type: ignore[misc]
    """Has no `setup_context`, which would make each call several times slower."""

    @staticmethod
    def forward(ctx: Any, node: _Node, *inputs: Tensor) -> tuple[Tensor, ...]:
        return node.run_eagerly(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.node.gradients(ctx, ctx.needs_input_grad[1:], incoming)


# Past the Python wrapper of `apply`, which is there only for transforms.
_apply_eagerly = super(torch.autograd.Function, _EagerOp).apply


class _RecordedOp(_EagerOp):
    """A bare operator would give silently wrong zeros in forward mode, and would fail under `torch.func.grad`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(node: _Node, *inputs: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return node.anchored(operator_for(node.stage)(inputs, node.call))

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        arguments[0].remember(ctx, arguments[1:], results)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> None:
        raise ctx.node.definition.refusal("Forward-mode")


@dataclass
class _GradientNode:
    stage: Stage
    call: Call


class _RecordedGradient(torch.autograd.Function):  # type: ignore[misc]
    """Without it, a second derivative would silently lack this op's term."""

    generate_vmap_rule = True

    @staticmethod
    def forward(node: _GradientNode, *operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(operator_for(node.stage)(operands[: len(node.stage.reads)], node.call))

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        ctx.definition = arguments[0].stage.definition

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> None:
        raise ctx.definition.refusal("Second-order")

    jvp = backward


@cache
def public_operator(definition: Definition) -> Any:
    """The operator that has the op's own signature. It saves nothing extra, so its gradient recomputes."""
    operator, count = operator_for(definition.inference), len(definition.schema.inputs)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        node = _Node(definition.inference, Call.of(inputs[:count], inputs[count:]))
        node.remember(ctx, inputs[:count], output if isinstance(output, tuple) else (output,))

    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        return *ctx.node.gradients(ctx, ctx.needs_input_grad[:count], incoming), *(None for _ in definition.defaults)

    operator.custom.register_autograd(backward, setup_context=setup_context)
    return operator.overload


def specialised(value: Any) -> Any:
    """Fix a static argument that torch.compile has made symbolic."""
    kind = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}.get(type(value))
    return value if kind is None else kind(value)
