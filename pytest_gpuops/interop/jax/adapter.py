"""Checks functions of JAX arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...errors import Unsupported
from ...spec.formats import Array, is_float
from ..adapter import Adapter, Function, Pullback, Tensor, no_gpu_message, telling_no_gradient
from .operations import changing_each_result

_NO_GRADIENT = (
    *("do not support JVP", "cannot be differentiated", "Differentiation rule for", "Linearization failed"),
    *("can't apply forward-mode autodiff", "Reverse-mode differentiation does not work", "Transpose rule (for"),
)


@cache
def _quick_compilation() -> dict[str, Any]:
    """Options with which XLA compiles for the CPU four times faster. Any of them may vanish in a later version."""
    options = {}
    for name, value in (("xla_cpu_use_fusion_emitters", False), ("xla_backend_optimization_level", 0)):
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda x: x, compiler_options={name: value}).lower(0).compile()
            options[name] = value
    return options


def _batched(function: Function) -> Function:
    def middle_of_three(*tensors: Tensor) -> list[Tensor]:
        others = [jax.lax.stop_gradient(jnp.flip(x)) if is_float(x.dtype) else x for x in tensors]
        batches = [jnp.stack([other, x, other]) for x, other in zip(tensors, others, strict=True)]
        return [output[1] for output in jax.vmap(function)(*batches)]

    return middle_of_three


class FrameworkAdapter(Adapter):
    compiles_each_shape = True

    def __init__(self, gpu: int | None) -> None:
        self.transforms = {"jit": jax.jit, "vmap": _batched}
        try:
            self._device = jax.devices("cpu")[0] if gpu is None else jax.devices("gpu")[gpu]
        except (RuntimeError, IndexError) as error:
            if gpu is None:
                raise
            raise Unsupported(no_gpu_message("JAX", gpu)) from error
        # Each new shape is compiled anew, which is several times quicker for the CPU.
        self._reference_device = self._device
        with suppress(RuntimeError):
            self._reference_device = jax.devices("cpu")[0]

    @contextmanager
    def testing(self, arrays: Sequence[Array], seed: int) -> Iterator[None]:
        has_x64 = jax.config.jax_enable_x64 or any(array.real.itemsize == 8 for array in arrays)
        with jax.default_device(self._device), jax.enable_x64(has_x64):
            try:
                yield
            except jax.errors.JaxRuntimeError:
                # JAX keeps the outcome of the last callback, and would print a failed one again at exit.
                jax.jit(lambda: jax.debug.callback(lambda: None))()
                raise

    @contextmanager
    def exactly(self) -> Iterator[None]:
        with jax.default_device(self._reference_device), jax.enable_x64(True), jax.default_matmul_precision("highest"):
            yield

    def upload(self, array: Array, *, offset: int = 0, strides: np.random.Generator | None = None) -> Tensor:
        return jax.device_put(array.copy(), jax.config.jax_default_device)

    def download(self, tensor: Tensor) -> Array | None:
        return np.array(tensor) if isinstance(tensor, jax.Array) and not tensor.is_deleted() else None

    def differentiate(self, function: Function, tensors: Sequence[Tensor]) -> tuple[list[Tensor], Pullback]:
        def of_floats(floats: dict[int, Tensor]) -> tuple[dict[int, Tensor], list[Tensor]]:
            outputs = function(*(floats.get(place, x) for place, x in enumerate(tensors)))
            return _floats(outputs), outputs

        with telling_no_gradient(_NO_GRADIENT):
            floats, transpose, outputs = jax.vjp(of_floats, _floats(tensors), has_aux=True)

        def pullback(cotangents: Sequence[Any]) -> list[Tensor | None]:
            # JAX's complex gradients and cotangents are the conjugates of the other frameworks'.
            given = {place: jnp.zeros_like(y) if (c := cotangents[place]) is None else c for place, y in floats.items()}
            with telling_no_gradient(_NO_GRADIENT):
                (found,) = transpose({place: given[place].astype(y.dtype).conj() for place, y in floats.items()})
            return [found[place].conj() if place in found else None for place in range(len(tensors))]

        return outputs, pullback

    def push_forward(
        self, function: Function, tensors: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        def of_moving(moving: dict[int, Tensor]) -> list[Tensor]:
            return function(*(moving.get(place, x) for place, x in enumerate(tensors)))

        given = {place: tangent for place, tangent in enumerate(tangents) if tangent is not None}
        with telling_no_gradient(_NO_GRADIENT):
            outputs, found = jax.jvp(of_moving, ({place: tensors[place] for place in given},), (given,))
        return outputs, [tangent if is_float(y.dtype) else None for y, tangent in zip(outputs, found, strict=True)]

    def constant(self, tensor: Tensor) -> Tensor:
        return jax.lax.stop_gradient(tensor)

    changing_each_result = staticmethod(changing_each_result)

    def accelerated(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """One compilation for each shape, not one for each of its operations."""
        on_cpu = jax.config.jax_default_device.platform == "cpu"
        whole = jax.jit(function, compiler_options=_quick_compilation() if on_cpu else None)

        def call(*arguments: Any) -> Any:
            try:
                traced = whole.trace(*arguments)
            except Exception:  # It may look at its values. If it is broken, it will say so again.
                traced = None
            if traced is None:
                return function(*arguments)
            with telling_no_gradient(_NO_GRADIENT):  # A missing tangent shows only as the trace is compiled.
                return whole(*arguments)

        return call


def _floats(tensors: Sequence[Tensor]) -> dict[int, Tensor]:
    return {place: x for place, x in enumerate(tensors) if jnp.issubdtype(x.dtype, jnp.inexact)}
