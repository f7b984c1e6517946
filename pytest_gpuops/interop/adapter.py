"""What a check needs from PyTorch, JAX or TensorFlow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from ..devices import Device
from ..errors import NoDerivative
from ..op.dispatch import import_framework
from ..spec.formats import Array

Tensor = Any
Function = Callable[..., list[Tensor]]
"""Takes tensors only."""
Pullback = Callable[[Sequence[Tensor | None]], Sequence[Tensor | None]]
"""Takes a cotangent for each output, and gives a gradient for each input. Both are None for integers."""
Transform = Callable[[Function], Function]
Change = Callable[[Any, Tensor], Tensor]
"""Takes the framework's module of mathematical functions and a float64 tensor, and gives a tensor like it."""
Garbage = tuple[Array, str | None]
"""Which elements hold no value, and where the first one came from: None if it was never written."""

FRAMEWORKS = ("tensorflow", "torch", "jax")


class NoGradient(Exception):
    """The framework says that a derivative is not implemented."""


class Disconnected(NoGradient):
    """The framework says nothing, but its autodiff saw no path from the inputs to the outputs."""


class Adapter(Protocol):
    """Each framework's adapter derives from this. The methods that have a body are optional."""

    transforms: Mapping[str, Transform]
    has_strides: bool = False
    compiles_each_shape: bool = False

    def testing(self, arrays: Sequence[Array], seed: int) -> AbstractContextManager[None]:
        """The settings under which the op runs on these arrays, on the check's device."""

    def exactly(self) -> AbstractContextManager[None]:
        """The settings under which the reference runs: with float64, and with no reduced-precision products."""

    def upload(self, array: Array, *, offset: int = 0, strides: np.random.Generator | None = None) -> Tensor:
        """Make a tensor that shares no memory with `array`. `strides` chooses a layout that is not contiguous."""

    def download(self, tensor: Tensor) -> Array | None:
        """None if it is not one of this framework's tensors."""

    def surroundings_intact(self, tensor: Tensor) -> bool:
        """Is the memory around an uploaded tensor as it was, as far as can be told?"""
        return True

    def garbage_in(self, tensor: Tensor) -> Garbage | None:
        """The uninitialised elements of a result, as far as can be told."""
        return None

    def differentiate(self, function: Function, tensors: Sequence[Tensor]) -> tuple[list[Tensor], Pullback]:
        """Either this or the pullback raises `NoGradient` if there is none. `function` may differentiate too."""

    def push_forward(
        self, function: Function, tensors: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        """The outputs and their tangents, by forward-mode autodiff. None stands for zeros. May raise `NoGradient`."""

    def constant(self, tensor: Tensor) -> Tensor:
        """The same values, through which no derivative passes."""

    def changing_each_result(self, function: Callable[..., Any], change: Change) -> Callable[..., Any]:
        """The same function, with `change` applied to the result of each of its operations."""

    def accelerated(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The same function, in whatever form is quickest on many different shapes."""
        return function


def open_adapter(framework: object, device: Device) -> Adapter:
    if framework not in FRAMEWORKS:
        raise ValueError(f"framework={framework!r} is unknown. Use one of {list(FRAMEWORKS)}.")
    import_framework(str(framework))
    if framework == "torch" and device.info.emulated and device.stands_in_for_gpu:
        emulated: Adapter = import_module(".torch.emulated_cuda.adapter", __package__).EmulatedCudaAdapter()
        return emulated
    gpu = None if device.info.emulated else device.backend.dlpack_device[1]
    adapter: Adapter = import_module(f".{framework}.adapter", __package__).FrameworkAdapter(gpu)
    return adapter


def no_gpu_message(framework: str, gpu: int) -> str:
    return f"This build of {framework} cannot use GPU {gpu}. Install its CUDA build, or run without --gpu."


@contextmanager
def telling_no_gradient(phrases: Sequence[str]) -> Iterator[None]:
    """Frameworks have no exception for a missing derivative, and any other error must not be hidden."""
    __tracebackhide__ = True
    try:
        yield
    except (RuntimeError, ValueError, TypeError, LookupError) as error:
        if isinstance(error, NoDerivative) or any(phrase in str(error) for phrase in phrases):
            raise NoGradient from error
        raise
