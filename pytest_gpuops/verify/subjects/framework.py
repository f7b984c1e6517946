"""A function of a framework's tensors, as the op under test or as the reference."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np

from ... import run_notes
from ...devices import Device
from ...errors import CheckFailure, Unsupported
from ...interop.adapter import Adapter, Disconnected, NoGradient, Tensor, Transform
from ...interop.arrays import as_list
from ...spec.formats import Array, is_float, is_integer
from .. import report
from ..generate.examples import Example
from ..reference import Rounding
from ..variants import Refused, Variant
from .forms import Form, Forms
from .subject import COTANGENTS, BackwardPass, Result, require_unchanged

_TRANSFORM_PERIOD, _EAGER_PERIOD = 23, 41
# How many sets of inputs to hold constant, in search of those that do have a derivative.
_SETS_TO_FREEZE = 16
# An op that has shown no gradient on so many examples may still have one for others. Only a share of them are asked.
_ATTEMPTS_IN_A_ROW, _ATTEMPT_PERIOD = 16, 4


@dataclass
class Knowledge:
    """What the variants of one subject learn together, and its reference with them."""

    differentiable: bool = False
    # How often a gradient has been asked for, until one is found.
    attempts: int = 0
    # The inputs whose derivative the framework says is not implemented, by their places among the arrays.
    frozen: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FrameworkSubject:
    device: Device
    adapter: Adapter
    forward: Callable[..., Any]
    backward: Callable[..., Any] | None = None
    in_place: Collection[str] = ()
    constants: Collection[str] = ()
    """Float inputs that are declared to have no gradient."""
    transform: Transform | None = None
    strided: Collection[str] = ()
    """Which of "inputs" and "cotangents" are not contiguous."""
    partly_defined: Collection[int] = ()
    """The outputs that may be left partly unwritten."""
    known: Knowledge = field(default_factory=Knowledge)

    @property
    def has_gradient(self) -> bool | None:
        return self.backward is not None or self.known.differentiable or None

    @property
    def lost(self) -> bool:
        return self.device.lost

    def variants(self, transforms: bool | Collection[str]) -> list[Variant]:
        known = self.adapter.transforms
        names = list(known) if transforms is True else transforms or []
        if isinstance(names, str) or not set(names) <= set(known):
            raise ValueError(f"transforms={transforms!r} must be True, or a list of names among {list(known)}.")
        variants = [Variant(f"Under {name}", replace(self, transform=known[name]), _TRANSFORM_PERIOD) for name in names]
        if self.adapter.compiles_each_shape:
            variants.append(Variant("Called eagerly", replace(self, transform=lambda plain: plain), _EAGER_PERIOD))
        if self.adapter.has_strides:
            variants.append(Variant("With strided inputs", replace(self, strided=["inputs"]), 3))
            strided = replace(self, strided=[COTANGENTS])
            variants.append(Variant("With strided cotangents", strided, 4, only_backward=self.backward is None))
        return variants

    def run(self, example: Example) -> list[Result]:
        __tracebackhide__ = True
        with self._testing(example, refusable="inputs" in self.strided):
            tensors, form = self._upload(example.arrays, example, "inputs"), self._form(example)
            results = self._fetch_outputs(form.run(Form.values, list(tensors.values())))
            self._require_unchanged("forward", tensors, example.arrays)
        return results

    def _fetch_outputs(self, outputs: Sequence[Tensor]) -> list[Result]:
        __tracebackhide__ = True
        return [
            self._fetch(y, report.output_label(place, len(outputs)), place in self.partly_defined)
            for place, y in enumerate(outputs)
        ]

    def vjp(self, example: Example, cotangents: Sequence[Array]) -> BackwardPass:
        __tracebackhide__ = True
        self.known.attempts += 1
        if not self.has_gradient and self.known.attempts > _ATTEMPTS_IN_A_ROW and example.seed % _ATTEMPT_PERIOD:
            raise NoGradient
        try:
            backward = self._vjp(example, cotangents)
        except Disconnected:
            if not self.known.differentiable:
                raise
            # It had a gradient on other inputs, so here the gradient is silently lost.
            return BackwardPass(None, self._results(example, {}))
        except NoGradient:
            if self.known.differentiable or not (some := self._vjp_of_some_inputs(example, cotangents)):
                raise
            backward = some
        self.known.differentiable = True
        return backward

    def _vjp_of_some_inputs(self, example: Example, cotangents: Sequence[Array]) -> BackwardPass | None:
        """`torch.igamma` has a derivative in its second input only. Find the fewest inputs to hold constant."""
        __tracebackhide__ = True
        floats = [(place, name) for place, (name, x) in enumerate(example.arrays.items()) if not is_integer(x.dtype)]
        choices = (dict(each) for count in range(1, len(floats)) for each in combinations(floats, count))
        for frozen in islice(choices, _SETS_TO_FREEZE):
            self.known.frozen = frozen
            with suppress(NoGradient):
                backward = self._vjp(example, cotangents)
                for name in frozen.values():
                    run_notes.note(f"{report.gradient_label(name)} is not implemented, so it was not checked")
                return backward
        self.known.frozen = {}
        return None

    @property
    def without_gradient(self) -> Collection[str]:
        return [*self.constants, *self.known.frozen.values()]

    def second_order(self, example: Example, cotangents: Sequence[Array], seeds: dict[str, Array]) -> BackwardPass:
        __tracebackhide__ = True
        labels = [report.cotangent_label(place, len(cotangents)) for place in range(len(cotangents))]
        given = {label: value for label, value in zip(labels, cotangents, strict=True) if is_float(value.dtype)}
        with self._testing(example, refusable=False):
            tensors, weights, moves = (self._upload(each, example, "inputs") for each in (example.arrays, given, seeds))
            arguments = list(tensors.values()), list(map(weights.get, labels)), list(map(moves.get, tensors))
            recorded, found = self._form(example).run(Form.second_order, *arguments)
            outputs = self._fetch_outputs(recorded[: len(cotangents)])
            results = self._results(example, dict(zip(tensors, found, strict=False)))
            results += map(self._derivative, found[len(tensors) :], cotangents, labels)
            results += [self._fetch(each, "a gradient") for each in recorded[len(cotangents) :]]
            self._require_unchanged("the second backward pass", tensors, example.arrays)
        return BackwardPass(outputs, results)

    def tangents(self, example: Example, seeds: dict[str, Array]) -> BackwardPass:
        __tracebackhide__ = True
        with self._testing(example, refusable=False):
            tensors, moves = (self._upload(each, example, "inputs") for each in (example.arrays, seeds))
            arguments = list(tensors.values()), list(map(moves.get, tensors))
            recorded, found = self._form(example).run(Form.tangents, *arguments)
            outputs = self._fetch_outputs(recorded)
            results = [self._derivative(t, y.values, "a tangent") for t, y in zip(found, outputs, strict=True)]
            self._require_unchanged("forward mode", tensors, example.arrays)
        return BackwardPass(outputs, results)

    def _derivative(self, tensor: Tensor | None, like: Array, label: str) -> Result | None:
        """One that autodiff does not give is zero, since that is what training would see."""
        __tracebackhide__ = True
        if is_integer(like.dtype):
            return None
        return Result(np.zeros_like(like)) if tensor is None else self._fetch(tensor, label)

    def _vjp(self, example: Example, cotangents: Sequence[Array]) -> BackwardPass:
        __tracebackhide__ = True
        labels = [report.cotangent_label(place, len(cotangents)) for place in range(len(cotangents))]
        given = {label: value for label, value in zip(labels, cotangents, strict=True) if not is_integer(value.dtype)}
        with self._testing(example, refusable=bool(self.strided)):
            tensors, seeds = self._upload(example.arrays, example, "inputs"), self._upload(given, example, COTANGENTS)
            outputs = None
            if self.backward is None:
                form = self._form(example)
                recorded, found = form.run(
                    Form.gradients, list(tensors.values()), [seeds.get(label) for label in labels]
                )
                outputs = self._fetch_outputs(recorded)
                gradients = dict(zip(tensors, found, strict=True))
            else:
                returned = as_list(self.backward(*{**example.arguments, **tensors, **seeds}.values()))
                if len(returned) != len(example.arguments):
                    raise ValueError(f"backward returned {len(returned)} gradients for {list(example.arguments)}.")
                gradients = dict(zip(example.arguments, returned, strict=True))
            results = self._results(example, gradients)
            self._require_unchanged("backward", tensors, example.arrays)
            if COTANGENTS not in self.in_place:
                self._require_unchanged("backward", seeds, given)
            return BackwardPass(outputs, results)

    def _results(self, example: Example, gradients: Mapping[str, Tensor | None]) -> list[Result | None]:
        results: dict[str, Result | None] = dict.fromkeys(example.arguments)
        for name, value in example.arrays.items():
            if name not in self.without_gradient and (self.backward is None or gradients.get(name) is not None):
                results[name] = self._derivative(gradients.get(name), value, report.gradient_label(name))
        return list(results.values())

    @cached_property
    def _forms(self) -> Forms:
        return Forms(self.adapter, self.forward, self.transform)

    def _form(self, example: Example) -> Form:
        overwritten = [place for place, name in enumerate(example.arrays) if name in self.in_place]
        return self._forms.of(list(example.arguments.values()), overwritten, self.known.frozen)

    def _upload(self, arrays: Mapping[str, Array], example: Example, group: str) -> dict[str, Tensor]:
        strides = np.random.default_rng([example.seed, 404]) if group in self.strided else None
        return {
            name: self.adapter.upload(x, offset=example.shifted.get(name, example.offset), strides=strides)
            for name, x in arrays.items()
        }

    def _fetch(self, tensor: Tensor, label: str, partly_defined: bool = False) -> Result:
        __tracebackhide__ = True
        self.device.synchronize()  # It has a time limit, and the framework's own wait has none.
        values = self.adapter.download(tensor)
        if values is None:
            raise TypeError(
                f"The op returned a value of type {type(tensor).__name__} as {label}. This is a mistake in the test: "
                "return a tensor of the framework that framework= names, or a tuple of them."
            )
        if garbage := self.adapter.garbage_in(tensor):
            if partly_defined:
                return Result(values, garbage[0], is_certainly_unwritten=True)
            raise CheckFailure("uninitialised", report.unwritten(label, *garbage))
        return Result(values)

    def _require_unchanged(self, role: str, tensors: Mapping[str, Tensor], originals: Mapping[str, Array]) -> None:
        __tracebackhide__ = True
        for name, tensor in tensors.items():
            if not self.adapter.surroundings_intact(tensor):
                raise CheckFailure("out-of-bounds", f"{role} wrote outside the elements of {name}.")
            if name not in self.in_place and (now := self.adapter.download(tensor)) is not None:
                require_unchanged(role, name, originals[name], now)

    @contextmanager
    def _testing(self, example: Example, *, refusable: bool) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            with self.adapter.testing(list(example.arrays.values()), example.seed), self.device.checking():
                yield
        except (CheckFailure, NoGradient, Unsupported):
            raise
        except Exception as error:
            self.device.synchronize()  # Raises the fault, if a kernel's is the cause.
            if refusable:
                raise Refused(type(error).__name__) from error
            raise


@dataclass(frozen=True)
class FrameworkReference:
    adapter: Adapter
    forms: Forms
    known: Knowledge = field(default_factory=Knowledge)
    rounding: Rounding | None = None

    def rounded(self, rounding: Rounding) -> "FrameworkReference":
        return replace(self, rounding=rounding)

    def evaluate(self, arguments: Sequence[Any]) -> list[Array]:
        with self.adapter.exactly():
            return list(map(self._download, self._run(Form.values, arguments)))

    def vjp(self, arguments: Sequence[Any], cotangents: Sequence[Array | None]) -> list[Array | None] | None:
        return self._derivatives(Form.gradients, arguments, cotangents)

    def second_order(
        self, arguments: Sequence[Any], cotangents: Sequence[Array | None], seeds: Mapping[int, Array]
    ) -> list[Array | None] | None:
        """As the subject's, with the seeds by the places of their arguments."""
        listed = [seeds.get(place) for place, argument in enumerate(arguments) if isinstance(argument, np.ndarray)]
        return self._derivatives(Form.second_order, arguments, cotangents, listed)

    def _derivatives(
        self, method: Callable[..., Any], arguments: Sequence[Any], *others: Sequence[Array | None]
    ) -> list[Array | None] | None:
        with self.adapter.exactly():
            try:
                _, derivatives = self._run(method, arguments, *others)
            except Exception:
                return None  # It computes values all the same, so finite differences will do.
            found = iter([None if each is None else self._download(each) for each in derivatives])
        return [*(next(found) if isinstance(argument, np.ndarray) else None for argument in arguments), *found]

    def _run(self, method: Callable[..., Any], arguments: Sequence[Any], *others: Sequence[Array | None]) -> Any:
        arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        tensors = [[None if x is None else self.adapter.upload(x) for x in group] for group in (arrays, *others)]
        return self.forms.of(arguments, frozen=self.known.frozen).run(method, *tensors, rounding=self.rounding)

    def _download(self, output: Any) -> Array:
        values = self.adapter.download(output)
        return np.asarray(output) if values is None else values
