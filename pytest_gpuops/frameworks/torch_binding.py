"""Ops on PyTorch tensors: ties the stages to autograd, and chooses between running them and recording them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.autograd import forward_ad

from .definition import Definition, Stage
from .schema import Static
from .torch_eager import Eager, Tensor, eager_for
from .torch_operators import Call, operator_for

KIND = "a PyTorch tensor"

_ORDINARY_TYPES = (torch.Tensor, torch.nn.Parameter)
_is_transformed = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_included = torch._C._dispatch_tls_is_dispatch_key_included
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_jit_trace = torch._C._get_tracing_state


def call(definition: Definition, arrays: tuple[Any, ...], static: tuple[Static, ...]) -> Sequence[Any]:
    __tracebackhide__ = True
    needs_gradient = torch.is_grad_enabled() and torch._C._any_requires_grad(*arrays)
    if _can_run_directly(arrays):
        eager = eager_for(definition, static, *[(tensor.shape, tensor.dtype, tensor.device) for tensor in arrays])
        if not needs_gradient:
            return eager.run(definition.inference, arrays)
        results = _EagerOp.apply(_Node(definition, definition.training, static, eager), *arrays)
    elif _jit_trace():
        result = public_operator(definition)(*arrays, *static)
        results = result if isinstance(result, tuple) else (result,)
    else:
        _refuse_sparse(definition, arrays)
        # Under a transform, requires_grad does not tell whether a gradient will be taken.
        saves = not definition.recomputes_in_batches if _is_transformed() else needs_gradient
        node = _Node(definition, definition.training if saves else definition.inference, static)
        results = _RecordedOp.apply(node, *arrays)
    return results[: len(definition.schema.outputs)]  # type: ignore[no-any-return]


def _can_run_directly(tensors: Sequence[Tensor]) -> bool:
    """Do the tensors hold plain data, with no tracer, transform or forward-mode derivative that must see the op?"""
    if _is_transformed() or _dispatch_modes() or _is_included(_PRE_DISPATCH) or _jit_trace():
        return False
    for tensor in tensors:
        if type(tensor) not in _ORDINARY_TYPES or tensor.is_meta or not torch._C._has_storage(tensor):
            return False
    return bool(forward_ad._current_level < 0)


def _refuse_sparse(definition: Definition, inputs: Sequence[Tensor]) -> None:
    for name, tensor in zip(definition.schema.inputs, inputs, strict=True):
        if tensor.layout != torch.strided:
            raise TypeError(f"{definition.name}: {name} has the layout {tensor.layout}. Pass {name}.to_dense().")


@dataclass
class _Node:
    """One call of an op, in autograd's graph."""

    definition: Definition
    stage: Stage
    static: tuple[Static, ...]
    eager: Eager | None = None

    def anchored(self, results: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Saved integers have no place in autograd's graph, so an empty float ties the gradient to the inputs."""
        if self.stage is self.definition.training and self.definition.saves_integers:
            return *results, results[0].new_empty(0, dtype=torch.float32)
        return tuple(results)


def _remember(ctx: Any, node: _Node, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    definition, schema = node.definition, node.definition.schema
    ctx.node, ctx.call = node, Call.of(inputs, node.static)
    ctx.set_materialize_grads(False)
    if definition.has_backward:
        ctx.recompute = node.stage is not definition.training
        arrays = dict(zip(schema.inputs + node.stage.writes, (*inputs, *results), strict=False))
        ctx.save_for_backward(*definition.kept(arrays, ctx.recompute), *results[len(node.stage.writes) :])
        ctx.outputs = {name: (arrays[name].shape, arrays[name].dtype) for name in schema.cotangents.values()}


def _gradients(ctx: Any, needed: Sequence[bool], incoming: Sequence[Tensor | None]) -> list[Tensor | None]:
    __tracebackhide__ = True
    node: _Node = ctx.node
    definition, schema = node.definition, node.definition.schema
    if not definition.has_backward:
        raise definition.refusal("First-order")
    given = {name: tensor for name, tensor in zip(schema.outputs, incoming, strict=False) if tensor is not None}
    stage = definition.backward(definition.skippable(needed), ctx.recompute)
    if not given or not stage.writes:
        return [None] * len(needed)
    device = next(iter(given.values())).device
    cotangents = [
        given[name] if name in given else torch.zeros(shape, dtype=dtype, device=device)
        for name, (shape, dtype) in ctx.outputs.items()
    ]
    saved, kept = ctx.saved_tensors, len(stage.reads) - len(cotangents)
    reads, anchors = [*saved[:kept], *cotangents], saved[kept:]
    if node.eager is not None and not torch.is_grad_enabled() and _can_run_directly(reads):
        written = node.eager.run(stage, reads)
    else:
        written = _RecordedGradient.apply(_GradientNode(stage, ctx.call), *reads, *anchors)
    return schema.by_input(stage.writes, written)


class _EagerOp(torch.autograd.Function):  # type: ignore[misc]
    """Has no `setup_context`, which would make each call several times slower."""

    @staticmethod
    def forward(ctx: Any, node: _Node, *inputs: Tensor) -> tuple[Tensor, ...]:
        assert node.eager is not None
        results = node.anchored(node.eager.run(node.stage, inputs))
        _remember(ctx, node, inputs, results)
        return results

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(ctx, ctx.needs_input_grad[1:], incoming)


class _RecordedOp(_EagerOp):
    """A bare operator would give silently wrong zeros in forward mode, and would fail under `torch.func.grad`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(node: _Node, *inputs: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return node.anchored(operator_for(node.stage)(inputs, Call.of(inputs, node.static)))

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        _remember(ctx, arguments[0], arguments[1:], results)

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
        node = _Node(definition, definition.inference, tuple(inputs[count:]))
        _remember(ctx, node, inputs[:count], output if isinstance(output, tuple) else (output,))

    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, ctx.needs_input_grad[:count], incoming), *(None for _ in definition.defaults)

    operator.custom.register_autograd(backward, setup_context=setup_context)
    return operator.overload


def specialised(value: Any) -> Any:
    """Fix a static argument that torch.compile has made symbolic."""
    kind = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}.get(type(value))
    return value if kind is None else kind(value)
