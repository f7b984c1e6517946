"""The op under test, as the checks see it: NumPy arrays in, NumPy arrays out."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...devices import Device, DeviceArray, guards
from ...errors import CheckFailure
from ...interop.arrays import as_list
from ...interop.triton import launches_checked
from ...spec.formats import Array, is_complex, is_float, is_integer
from .. import report
from ..generate.examples import Example

# What goes wrong here is in the test's own functions, so pytest need not show these frames.
__tracebackhide__ = True

# What in_place= calls the backward pass's cotangents.
COTANGENTS = "cotangents"


@dataclass(frozen=True)
class Result:
    values: Array
    # Elements that still hold the poison pattern. For integers on a GPU that may be a true result.
    maybe_unwritten: Array | None = None
    # Only in an output that is declared to be partly undefined. For any other, the subject has raised already.
    is_certainly_unwritten: bool = False


class BackwardPass(NamedTuple):
    outputs: list[Result] | None
    """Those of the forward pass that prepared this one, if there was any."""
    gradients: list[Result | None]


class Passes(Protocol):
    """Both methods raise CheckFailure for whatever faults they see, such as a changed input or a race."""

    def run(self, example: Example) -> list[Result]:
        """Compute the outputs, leaving the example's arrays as they are."""

    def vjp(self, example: Example, cotangents: Sequence[Array]) -> BackwardPass:
        """Compute one gradient for each argument. There is a cotangent for each output: zeros for an integer one."""


class Subject(Passes, Protocol):
    @property
    def has_gradient(self) -> bool | None:
        """None until `vjp` has succeeded, if only a call can tell. Till then it may raise `NoGradient`."""

    @property
    def lost(self) -> bool:
        """Has a fault left the device unable to run anything more?"""


class KernelSubject:
    """Functions that take device arrays and launch kernels.

    A `backward` that runs the forward pass itself returns that pass's `recomputed` outputs before the gradients.
    """

    def __init__(
        self,
        device: Device,
        forward: Callable[..., Any],
        backward: Callable[..., Any] | None,
        in_place: Collection[str] = (),
        recomputed: int = 0,
        partly_defined: Collection[int] = (),
    ) -> None:
        self._partly_defined = partly_defined
        self._recomputed = recomputed
        self._device = device
        self._forward = forward
        self._backward = backward
        self._in_place = in_place
        self._backward_accepts = cache(partial(_accepts, backward))

    @property
    def device(self) -> Device:
        return self._device

    @property
    def has_gradient(self) -> bool:
        return self._backward is not None

    @property
    def lost(self) -> bool:
        return self._device.lost

    def run(self, example: Example) -> list[Result]:
        with self._device.checking(offset=example.offset):
            return self._fetch_outputs(self._call("forward", self._forward, example.arguments, example.shifted))

    def _fetch_outputs(self, outputs: Sequence[Any]) -> list[Result]:
        return [
            self._fetch(y, "forward", report.output_label(place, len(outputs)), place in self._partly_defined)
            for place, y in enumerate(outputs)
        ]

    def vjp(self, example: Example, cotangents: Sequence[Array]) -> BackwardPass:
        assert self._backward is not None
        named = {report.cotangent_label(place, len(cotangents)): value for place, value in enumerate(cotangents)}
        if not self._backward_accepts(len(example.arguments) + len(named)):
            named = {label: value for label, value in named.items() if not is_integer(value.dtype)}
        with self._device.checking(offset=example.offset):
            returned = self._call("backward", self._backward, {**example.arguments, **named}, example.shifted)
            outputs, gradients = self._fetch_outputs(returned[: self._recomputed]), returned[self._recomputed :]
            if len(gradients) != len(example.arguments):
                raise ValueError(
                    f"backward returned {len(gradients)} gradients for the {len(example.arguments)} inputs "
                    f"{list(example.arguments)}. This is a mistake in the test: return one for each input, "
                    "with None for integers and for arguments that are not arrays."
                )
            fetched = [
                None if gradient is None else self._fetch(gradient, "backward", report.gradient_label(name))
                for name, gradient in zip(example.arguments, gradients, strict=True)
            ]
            return BackwardPass(outputs or None, fetched)

    def call_unread(
        self, make_arguments: Callable[[], list[Any]], make_cotangent: Callable[[Any], Any]
    ) -> Iterator[tuple[str, Any]]:
        """Call both passes, and yield their results with labels. Nothing is copied back or judged."""
        outputs = as_list(self._forward(*make_arguments()))
        yield from ((report.output_label(place, len(outputs)), y) for place, y in enumerate(outputs))
        if self._backward is not None:
            arguments = make_arguments()
            if not self._backward_accepts(len(arguments) + len(outputs)):
                outputs = [output for output in outputs if is_float(output.dtype)]
            gradients = as_list(self._backward(*arguments, *map(make_cotangent, outputs)))
            yield from (("a gradient", gradient) for gradient in gradients[self._recomputed :])

    def _upload(self, value: Array, shift: int | None) -> DeviceArray:
        if not shift:
            return self._device.array(value)
        with self._device.checking(offset=shift):
            return self._device.array(value)

    def _call(
        self, role: str, function: Callable[..., Any], arguments: Mapping[str, Any], shifted: Mapping[str, int]
    ) -> Sequence[Any]:
        uploaded = {
            name: self._upload(value, shifted.get(name))
            for name, value in arguments.items()
            if isinstance(value, np.ndarray)
        }
        try:
            # It may wrap the arrays as PyTorch tensors, for a Triton kernel.
            with launches_checked(self._device) if "torch" in sys.modules else nullcontext():
                returned = function(*{**arguments, **uploaded}.values())
        except (TypeError, AttributeError) as error:
            if DeviceArray.__name__ in str(error):
                error.add_note(
                    'For a function of a framework\'s tensors, pass framework="torch", "jax" or "tensorflow".'
                )
            raise
        for name, array in uploaded.items():
            if _declared_name(name) not in self._in_place:
                require_unchanged(role, name, arguments[name], array.numpy())
        return as_list(returned)

    def _fetch(self, array: Any, role: str, label: str, partly_defined: bool = False) -> Result:
        if isinstance(array, np.ndarray | np.generic):
            return Result(_require_numbers(np.array(array, order="C"), label))
        if not isinstance(array, DeviceArray):
            if not hasattr(array, "__dlpack__"):
                raise TypeError(
                    f"{role} returned {array!r} as {label}. This is a mistake in the test: "
                    "return a device array, or a tuple of them."
                )
            array = self._device.adopt(array)
        values, unwritten = _require_numbers(array.numpy(), label), array.unwritten()
        if unwritten is not None and array.unwritten_is_certain and not partly_defined:
            origin = array.unwritten_origin(int(unwritten.argmax()))
            raise CheckFailure("uninitialised", report.unwritten(label, unwritten, origin))
        return Result(values, unwritten, unwritten is not None and array.unwritten_is_certain)


def require_unchanged(role: str, name: str, before: Array, after: Array) -> None:
    guards.require_unchanged(role, name, before, after, f"If that is meant, pass in_place=[{_declared_name(name)!r}].")


def _declared_name(name: str) -> str:
    return COTANGENTS if name.startswith(report.COTANGENT) else name


def _require_numbers(values: Array, label: str) -> Array:
    if not (is_float(values.dtype) or is_complex(values.dtype) or is_integer(values.dtype)):
        raise TypeError(f"Cannot compare {label}, whose dtype is {values.dtype}. Return numbers or booleans.")
    return values


def _accepts(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True
