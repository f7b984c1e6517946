"""Checks functions of TensorFlow tensors."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import tensorflow as tf

from ...errors import Unsupported
from ...spec.formats import Array
from ..adapter import Adapter, Disconnected, Function, Pullback, Tensor, no_gpu_message, telling_no_gradient
from .devices import cuda_ordinals
from .operations import changing_each_result

_NO_GRADIENT = ("No gradient defined", "gradient registry has no entry")


def _in_graph(function: Function) -> Function:
    return tf.function(function, autograph=False)  # type: ignore[no-any-return]


class FrameworkAdapter(Adapter):
    def __init__(self, gpu: int | None) -> None:
        if gpu is not None and gpu not in cuda_ordinals():
            raise Unsupported(no_gpu_message("TensorFlow", gpu))
        self.transforms = {"function": _in_graph}
        self._device = "CPU:0" if gpu is None else f"GPU:{cuda_ordinals().index(gpu)}"

    def testing(self, arrays: Sequence[Array], seed: int) -> AbstractContextManager[None]:
        return tf.device(self._device)  # type: ignore[no-any-return]

    @contextmanager
    def exactly(self) -> Iterator[None]:
        with tf.device("CPU:0"):  # Which has every op in float64, and no TF32.
            yield

    def upload(self, array: Array, *, offset: int = 0, strides: np.random.Generator | None = None) -> Tensor:
        return tf.identity(tf.constant(array.copy()))

    def download(self, tensor: Tensor) -> Array | None:
        return np.array(tf.convert_to_tensor(tensor)) if tf.is_tensor(tensor) else None

    def differentiate(self, function: Function, tensors: Sequence[Tensor]) -> tuple[list[Tensor], Pullback]:
        floats = {place: x for place, x in enumerate(tensors) if x.dtype.is_floating or x.dtype.is_complex}
        with telling_no_gradient(_NO_GRADIENT), tf.GradientTape() as tape:
            tape.watch(floats)
            outputs = function(*tensors)

        def pullback(cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
            pairs = [(y, c) for y, c in zip(outputs, cotangents, strict=True) if c is not None]
            with telling_no_gradient(_NO_GRADIENT):
                gradients = tape.gradient([y for y, _ in pairs], floats, [tf.cast(c, y.dtype) for y, c in pairs])
            if all(gradient is None for gradient in gradients.values()):
                raise Disconnected
            return [gradients.get(place) for place in range(len(tensors))]

        return outputs, pullback

    def push_forward(
        self, function: Function, tensors: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        moving = [(x, tangent) for x, tangent in zip(tensors, tangents, strict=True) if tangent is not None]
        accumulator = tf.autodiff.ForwardAccumulator([x for x, _ in moving], [tangent for _, tangent in moving])
        with telling_no_gradient(_NO_GRADIENT), accumulator:
            outputs = function(*tensors)
        return outputs, [accumulator.jvp(y) if y.dtype.is_floating else None for y in outputs]

    def constant(self, tensor: Tensor) -> Tensor:
        return tf.stop_gradient(tensor)

    changing_each_result = staticmethod(changing_each_result)
