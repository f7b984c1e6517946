"""Checks functions of JAX arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import Unsupported
from .formats import Array, is_float
from .framework_adapter import Function, NoGradient, Pullback, Tensor, no_gpu_message, says_no_gradient

_NO_GRADIENT = ("do not support JVP", "cannot be differentiated", "Differentiation rule for")


def _batched(function: Function) -> Function:
    def middle_of_three(*tensors: Tensor) -> list[Tensor]:
        others = [jax.lax.stop_gradient(jnp.flip(x)) if is_float(x.dtype) else x for x in tensors]
        batches = [jnp.stack([other, x, other]) for x, other in zip(tensors, others, strict=True)]
        return [output[1] for output in jax.vmap(function)(*batches)]

    return middle_of_three


class Adapter:
    has_strides = False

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
        has_x64 = jax.config.jax_enable_x64 or any(array.itemsize == 8 for array in arrays)
        with jax.default_device(self._device), jax.enable_x64(has_x64):
            yield

    @contextmanager
    def exactly(self) -> Iterator[None]:
        with jax.default_device(self._reference_device), jax.enable_x64(True), jax.default_matmul_precision("highest"):
            yield

    def upload(self, array: Array, *, offset: int = 0, strides: np.random.Generator | None = None) -> Tensor:
        return jax.device_put(array.copy(), jax.config.jax_default_device)

    def download(self, tensor: Tensor) -> Array | None:
        return np.array(tensor) if isinstance(tensor, jax.Array) and not tensor.is_deleted() else None

    def surroundings_intact(self, tensor: Tensor) -> bool:
        return True

    def differentiate(self, function: Function, tensors: Sequence[Tensor]) -> tuple[list[Tensor], Pullback]:
        def of_floats(floats: dict[int, Tensor]) -> tuple[dict[int, Tensor], list[Tensor]]:
            outputs = function(*(floats.get(place, x) for place, x in enumerate(tensors)))
            return _floats(outputs), outputs

        try:
            _, transpose, outputs = jax.vjp(of_floats, _floats(tensors), has_aux=True)
        except (ValueError, NotImplementedError) as error:
            if says_no_gradient(error, _NO_GRADIENT):
                raise NoGradient from error
            raise

        def pullback(cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
            (gradients,) = transpose(_floats(cotangents))
            return [gradients.get(place) for place in range(len(tensors))]

        return outputs, pullback

    def accelerated(self, function: Function) -> Function:
        """One compilation for each shape, not one for each of its operations."""
        whole = jax.jit(function)

        def call(*tensors: Tensor) -> list[Tensor]:
            try:
                return whole(*tensors)  # type: ignore[no-any-return]
            except (TypeError, IndexError):  # It looks at its values, so it cannot be traced.
                return function(*tensors)

        return call


def _floats(tensors: Sequence[Tensor]) -> dict[int, Tensor]:
    return {place: x for place, x in enumerate(tensors) if x is not None and is_float(x.dtype)}
