"""An op as the bindings see it: its schema, its implementations, and the stages in which they run."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..errors import NoDerivative
from .implementation import Direction, Implementation
from .schema import CONTEXT_NAMES, Schema

# Tracers can hold only constants, so they refer to an op by its key.
by_key: "weakref.WeakValueDictionary[str, Definition]" = weakref.WeakValueDictionary()
_keys_ever_given: set[str] = set()


Shortcut = tuple[Callable[..., bool], Callable[[tuple[Any, ...]], Sequence[Any] | None]]
"""A binding's quick way to repeat a recent call: a test of the arrays, and a function that gives outputs or None."""


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of a framework's graph. An array that is in none of the three groups is passed as None."""

    definition: "Definition"
    label: str
    directions: tuple[Direction, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    scratch: tuple[str, ...]

    @property
    def is_elementwise(self) -> bool:
        """Can a whole batch run as one larger array?"""
        return self.definition.elementwise and self.definition.all_one_shape(self.reads + self.writes)

    def cleared_before(self, direction: Direction, asked: Sequence[str]) -> list[str]:
        """The arrays to fill with zeros before a function that asks for `asked`."""
        schema, zeroed = self.definition.schema, self.definition.zeroed
        own = schema.outputs + schema.saved if direction == "forward" else tuple(schema.gradients)
        cleared = [name for name in own + schema.scratch if name in zeroed and name in asked]
        # What only the other implementation saves still becomes an array of the framework's.
        return cleared + [name for name in own if name not in asked]


class Definition:
    def __init__(
        self,
        schema: Schema,
        *,
        cuda: Implementation,
        cpu: Implementation | None,
        reference: Callable[..., Any] | None,
        zeroed: Sequence[str],
        elementwise: bool,
        deterministic: bool,
    ) -> None:
        self.schema = schema
        self.name = schema.name
        self.cuda = cuda
        self.cpu = cpu
        self.reference = reference
        self.zeroed = frozenset(zeroed)
        self.elementwise = elementwise
        self.deterministic = deterministic
        self._implementations = {"cuda": cuda} if cpu is None else {"cuda": cuda, "cpu": cpu}
        for kind, implementation in self._implementations.items():
            self._check_implementation(kind, implementation)
        self._check_claims()

        self.has_backward = "backward" in cuda.launchers
        self.defaults = tuple(schema.static.values())
        self.optional_gradients = tuple(n for n in schema.gradients if n not in self._asked("backward", required=True))
        self.inference = self._forward("", saved=())
        saved = self._among(schema.saved, self._asked("backward"))
        self.training = self._forward("saving", saved) if saved else self.inference
        self.saves_integers = not all(map(schema.is_float, saved))
        # Values packed across elements, such as a bit mask, cannot be split by example, so a batch cannot keep them.
        self.recomputes_in_batches = elementwise and not self.training.is_elementwise
        self.backward = cache(self._backward)
        self.shortcuts: tuple[Shortcut, ...] = ()
        self.key = _new_key(self.name)
        by_key[self.key] = self

    def all_one_shape(self, names: Iterable[str]) -> bool:
        return len({self.schema.shape_of(name) for name in names}) == 1

    def kept(self, arrays: Mapping[str, Any], recompute: bool) -> list[Any]:
        """Those of a forward pass's arrays that the backward stage reads."""
        return [arrays[name] for name in self.backward((), recompute).reads if name in arrays]

    def skippable(self, needed: Sequence[bool]) -> tuple[str, ...]:
        """The gradients that need not be computed, given which inputs need theirs."""
        unneeded = [name for name, flag in zip(self.schema.inputs, needed, strict=True) if not flag]
        return tuple(name for name in self.optional_gradients if self.schema.gradients[name] in unneeded)

    def refusal(self, derivative: str) -> NotImplementedError:
        if not self.has_backward:
            return NoDerivative(f"{self.name} has no backward, so its gradient is not supported. Give it one.")
        return NoDerivative(
            f"{derivative} derivatives of {self.name} are not supported. "
            "It has only first-order, reverse-mode gradients."
        )

    def _asked(self, direction: Direction, *, required: bool = False) -> set[str]:
        """The names that any implementation asks for. A graph is built before its device is known."""
        launchers = [each.launchers.get(direction) for each in self._implementations.values()]
        return {name for each in launchers if each for name in (each.required if required else each.names)}

    @staticmethod
    def _among(names: Iterable[str], chosen: set[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in chosen)

    def _forward(self, label: str, saved: tuple[str, ...]) -> Stage:
        schema = self.schema
        scratch = (
            *self._among(schema.saved, self._asked("forward", required=True) - set(saved)),
            *self._among(schema.scratch, self._asked("forward")),
        )
        return Stage(self, label, ("forward",), schema.inputs, schema.outputs + saved, scratch)

    def _backward(self, skipped: tuple[str, ...], recompute: bool) -> Stage:
        """With `recompute`, the stage reads only inputs and cotangents, and runs the forward pass again if it must."""
        schema, asked = self.schema, self._asked("backward")
        writes = tuple(name for name in schema.gradients if name not in skipped)
        scratch = self._among(schema.scratch, asked)
        kept = self._among(self.training.writes, asked)
        suffix = "".join(f"_no_{name}" for name in skipped)
        if recompute and kept:
            scratch = tuple(dict.fromkeys(self.training.writes + self.training.scratch + scratch))
            reads = (*schema.inputs, *schema.cotangents)
            return Stage(self, f"recompute{suffix}", ("forward", "backward"), reads, writes, scratch)
        reads = (*self._among(schema.inputs, asked), *kept, *schema.cotangents)
        return Stage(self, f"backward{suffix}", ("backward",), reads, writes, scratch)

    def _check_implementation(self, kind: str, implementation: Implementation) -> None:
        if not isinstance(implementation, Implementation):
            raise TypeError(f"{self.name}: {kind}={implementation!r} is not an Implementation.")
        if implementation.launchers.keys() != self.cuda.launchers.keys():
            raise ValueError(f"{self.name}: only one of cuda and cpu has a backward. Give one to both, or to neither.")
        schema = self.schema
        common = (*schema.inputs, *schema.outputs, *schema.saved, *schema.scratch, *schema.sizes, *schema.static)
        context = [name for name in CONTEXT_NAMES if name != "kernels" or implementation.source is not None]
        for direction, launcher in implementation.launchers.items():
            role = f"{self.name}: the {kind} {direction}"
            available = [*context, *common]
            to_fill = list(schema.outputs)
            if direction == "backward":
                available += [*schema.cotangents, *schema.gradients]
                to_fill = list(schema.gradients)
                for name in set(launcher.names) & set(schema.saved) - set(implementation.launchers["forward"].names):
                    raise ValueError(f"{role} asks for {name!r}, which its forward does not fill.")
                if not schema.gradients or not schema.cotangents:
                    raise ValueError(f"{role} has nothing to compute: that needs a float input and a float output.")
            if unknown := [name for name in launcher.names if name not in available]:
                raise ValueError(f"{role} asks for {unknown[0]!r}. It can have: {', '.join(available)}.")
            if missing := [name for name in to_fill if name not in launcher.names]:
                alternative = ", or list its input in no_gradient=" if direction == "backward" else ""
                raise ValueError(f"{role} does not fill {missing[0]!r}. Add a parameter of that name{alternative}.")

    def _check_claims(self) -> None:
        schema = self.schema
        written = (*schema.outputs, *schema.saved, *schema.scratch, *schema.gradients)
        if unknown := sorted(self.zeroed - set(written)):
            raise ValueError(f"{self.name}: zeroed has {unknown[0]!r}. The op writes: {', '.join(written)}.")
        if self.elementwise and not self.all_one_shape(schema.inputs + schema.outputs):
            raise ValueError(f"{self.name} is declared elementwise, but its inputs and outputs differ in shape.")


def _new_key(name: str) -> str:
    """Never the same twice, since PyTorch silently replaces an operator that is registered again."""
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    key = next(key for key in candidates if key not in _keys_ever_given)
    _keys_ever_given.add(key)
    return key
