"""Checks functions of PyTorch tensors."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ...devices import get_device, poison
from ...errors import Unsupported
from ...host_bytes import array_at
from ...spec.formats import Array, DType, is_complex, is_float
from .. import cuda_emulation
from ..adapter import (
    Adapter,
    Disconnected,
    Function,
    Garbage,
    NoGradient,
    Pullback,
    Tensor,
    no_gpu_message,
    telling_no_gradient,
)
from ..triton.checking import TritonInCheck
from . import internals
from .eager import contiguous_strides, numpy_dtype, torch_dtype
from .operations import changing_each_result

_NOT_IN_NUMPY = set(map(np.dtype, ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")))
_NO_GRADIENT = (
    *("no autograd formula was registered", "You must implement either the backward or vjp", "derivative for "),
    *("You must implement the jvp function", "Trying to use forward AD with", "trying to differentiate twice"),
    *('_backward" not implemented for', '_backward_cpu" not implemented for', "does not support double backward"),
)
# As `nll_loss` says of its weight, in the forward pass.
_REFUSES_TO_RECORD = ("is not differentiable with respect to argument",)


def _compiled(function: Function) -> Function:
    internals.forget_compilations(function)  # This code comes back with every example.
    # Inductor would add a minute, and calls a custom kernel no differently.
    return torch.compile(function, fullgraph=True, backend="aot_eager")  # type: ignore[no-any-return]


def _batched(function: Function) -> Function:
    def middle_of_three(*tensors: Tensor) -> list[Tensor]:
        others = [x.detach().flip(list(range(x.ndim))) if _is_inexact(x) else x for x in tensors]
        batches = [torch.stack([other, x, other]) for x, other in zip(tensors, others, strict=True)]
        return [output[1] for output in torch.vmap(function)(*batches)]

    return middle_of_three


def _functional(function: Function) -> Function:
    """Take the values and the gradients from `torch.func.vjp`, on which `torch.func.grad` is built."""

    class ThroughFunc(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
            def of_floats(floats: dict[int, Tensor]) -> tuple[dict[int, Tensor], list[Tensor]]:
                outputs = function(*(floats.get(place, x) for place, x in enumerate(tensors)))
                return _floats(outputs), outputs

            _, ctx.pullback, outputs = torch.func.vjp(of_floats, _floats(tensors), has_aux=True)
            return tuple(outputs)

        @staticmethod
        def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
            (gradients,) = ctx.pullback(_floats(cotangents))
            return tuple(gradients.get(place) for place in range(len(ctx.needs_input_grad)))

    return lambda *tensors: list(ThroughFunc.apply(*tensors))


def _floats(tensors: Sequence[Tensor]) -> dict[int, Tensor]:
    return {place: x for place, x in enumerate(tensors) if x is not None and _is_inexact(x)}


def _is_inexact(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _is_once_differentiable(targets: Sequence[Tensor]) -> bool:
    """Do these come from a backward pass that is marked so? `torch.autograd.grad` would drop its term in silence."""
    waiting = [y.grad_fn for y in targets if y.grad_fn is not None]
    seen = set(waiting)
    while waiting:
        if (node := waiting.pop()).name() == internals.ERROR_NODE:
            return True
        following = {each for each, _ in node.next_functions if each is not None} - seen
        seen |= following
        waiting += following
    return False


class FrameworkAdapter(Adapter):
    has_strides = True
    margin_bytes = 1024

    def __init__(self, gpu: int | None) -> None:
        if gpu is not None and gpu >= torch.cuda.device_count():
            raise Unsupported(no_gpu_message("PyTorch", gpu))
        self.transforms = {"compile": _compiled, "vmap": _batched, "grad": _functional}
        self._gpu = gpu
        self._device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
        self._is_reference = False
        # On the CPU, NumPy fills a small tensor in a fraction of the time that PyTorch's copy takes.
        self._quick_empty = internals.quick_empty("cpu") if gpu is None else None
        is_emulated = gpu is None or cuda_emulation.is_on()
        self._triton = TritonInCheck(get_device("emulator" if is_emulated else f"gpu:{gpu}"))

    @contextmanager
    def testing(self, arrays: Sequence[Array], seed: int) -> Iterator[None]:
        # In this mode `torch.empty` gives NaNs, not an earlier run's right answer. An op may take
        # another path in it, though, so some examples run without.
        before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
        with self._on_device(), warnings.catch_warnings(), self._triton.calling():
            warnings.filterwarnings("ignore", message="(?s).*deterministic")
            if seed % 4 and not before[0]:
                internals.set_deterministic(True, warn_only=True)
            try:
                yield
            finally:
                internals.set_deterministic(before[0], warn_only=before[1])

    @contextmanager
    def exactly(self) -> Iterator[None]:
        switches = () if self._gpu is None else (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
        before = [switch.fp32_precision for switch in switches]
        threads = torch.get_num_threads()
        self._is_reference = True
        try:
            torch.set_num_threads(1)  # On a busy machine, threads make thousands of small calls four times slower.
            for switch in switches:
                switch.fp32_precision = "ieee"
            with self._on_device():
                yield
        finally:
            self._is_reference = False
            torch.set_num_threads(threads)
            for switch, precision in zip(switches, before, strict=True):
                switch.fp32_precision = precision

    def _on_device(self) -> Any:
        return nullcontext() if self._gpu is None else torch.cuda.device(self._gpu)

    def upload(self, array: Array, *, offset: int = 0, strides: np.random.Generator | None = None) -> Tensor:
        if self._is_reference and self._gpu is None and array.dtype not in _NOT_IN_NUMPY:
            return torch.from_numpy(np.array(array, order="C"))
        if self._is_reference:
            return self._flat_copy(array).reshape(array.shape)
        if strides is not None and self._triton.wants_far_rows(array.shape, strides):
            spread = self._triton.with_far_rows(self._flat_copy(array).reshape(array.shape))
            if spread is not None:
                spread.gpuops_layout = None
                return spread
        steps = contiguous_strides(array.shape) if strides is None else _strided(array.shape, strides)
        extent = sum((size - 1) * step for size, step in zip(array.shape, steps, strict=True)) + 1 if array.size else 0
        margin = self.margin_bytes // array.itemsize
        start = margin + offset
        # NaNs lie around and between the elements, so that a stray read spoils the result. Stray indices stay harmless.
        filler = (
            poison.pattern(array.dtype).view(array.dtype)
            if is_float(array.dtype)
            else np.nan
            if is_complex(array.dtype)
            else 0
        )
        buffer = np.full(start + extent + margin, filler, array.dtype)
        _view(buffer, array.shape, steps, start)[...] = array
        flat, layout = self._flat_copy(buffer), (array.shape, steps, start)
        tensor = flat.as_strided_(*layout) if self._quick_empty else flat.as_strided(*layout).detach()
        tensor.gpuops_layout = (buffer, *layout)
        return tensor

    def _flat_copy(self, array: Array) -> Tensor:
        if self._quick_empty:
            tensor = self._quick_empty((array.size,), (1,), torch_dtype(array.dtype))
            array_at(tensor.data_ptr(), array.shape, numpy_dtype(tensor.dtype))[...] = array
            return tensor
        flat = (array if array.flags.c_contiguous and array.flags.writeable else array.copy()).reshape(-1)
        if flat.dtype not in _NOT_IN_NUMPY:
            return torch.from_numpy(flat).to(self._device, copy=True)
        return (
            torch.from_numpy(flat.view(f"i{flat.itemsize}")).to(self._device, copy=True).view(torch_dtype(flat.dtype))
        )

    def download(self, tensor: Tensor) -> Array | None:
        if not isinstance(tensor, torch.Tensor):
            return None
        dense = tensor if tensor.layout == torch.strided else tensor.detach().to_dense()
        dtype: DType = numpy_dtype(dense.dtype)
        if dtype not in _NOT_IN_NUMPY:
            return np.array(dense.numpy(force=True), order="C")
        raw = dense.detach().view(torch_dtype(np.dtype(f"i{dtype.itemsize}")))
        return np.array(raw.numpy(force=True), order="C").view(dtype)

    def garbage_in(self, tensor: Tensor) -> Garbage | None:
        return self._triton.garbage_in(tensor)

    def surroundings_intact(self, tensor: Tensor) -> bool:
        if tensor.gpuops_layout is None:
            return True
        before, *layout = tensor.gpuops_layout
        is_readable = tensor.is_cpu and (storage := tensor.untyped_storage()).nbytes() == before.nbytes
        if is_readable and array_at(storage.data_ptr(), before.nbytes).tobytes() == before.tobytes():
            return True  # Nothing has changed at all, which is the usual case and quick to see.
        after = self.download(tensor.detach().as_strided(before.shape, (1,), 0))
        assert after is not None
        _view(after, *layout)[...] = _view(before, *layout)
        return bool(after.tobytes() == before.tobytes())

    def differentiate(self, function: Function, tensors: Sequence[Tensor]) -> tuple[list[Tensor], Pullback]:
        is_nested = any(x.requires_grad for x in tensors)
        leaves = [x if x.requires_grad else x.detach().requires_grad_(_is_inexact(x)) for x in tensors]
        with torch.enable_grad(), telling_no_gradient(_REFUSES_TO_RECORD):
            outputs = function(*leaves)

        def pullback(cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
            pairs = [(y, c) for y, c in zip(outputs, cotangents, strict=True) if c is not None and y.requires_grad]
            if not pairs:
                raise Disconnected
            targets, seeds = zip(*pairs, strict=True)
            if _is_once_differentiable(targets):
                raise NoGradient
            floats = _floats(leaves)
            with telling_no_gradient(_NO_GRADIENT):
                found = torch.autograd.grad(
                    targets, list(floats.values()), seeds, allow_unused=True, create_graph=is_nested
                )
            gradients = dict(zip(floats, found, strict=True))
            return [gradients.get(place) for place in range(len(leaves))]

        return outputs, pullback

    def push_forward(
        self, function: Function, tensors: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        with forward_ad.dual_level(), telling_no_gradient(_NO_GRADIENT), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*torch.jit.script")  # PyTorch's own use of it.
            duals = [x if t is None else forward_ad.make_dual(x, t) for x, t in zip(tensors, tangents, strict=True)]
            pairs = [forward_ad.unpack_dual(y) for y in function(*duals)]
        return [pair.primal for pair in pairs], [pair.tangent for pair in pairs]

    def constant(self, tensor: Tensor) -> Tensor:
        return tensor.detach()

    changing_each_result = staticmethod(changing_each_result)


def _view(buffer: Array, shape: Sequence[int], steps: Sequence[int], start: int) -> Array:
    return np.ndarray(shape, buffer.dtype, buffer, start * buffer.itemsize, [step * buffer.itemsize for step in steps])


def _strided(shape: Sequence[int], rng: np.random.Generator) -> tuple[int, ...]:
    """Transposed, every other element, or with padded rows: each fools another kind of kernel."""
    layout = rng.integers(3) if len(shape) > 1 else 0
    if layout == 0:
        return contiguous_strides(shape, innermost=2)
    if layout == 1:
        return contiguous_strides(shape[::-1])[::-1]
    return contiguous_strides([*shape[:-1], shape[-1] + 16])
