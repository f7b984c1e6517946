"""A call whose shapes have been validated, and its stages made ready to run. Both are cached for speed."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from . import guarded
from .definition import Definition, Stage
from .runners import Runner
from .schema import Spec, Static

CALLS_KEPT = 1024


class Plan:
    """An op at fixed shapes, dtypes and static values."""

    def __init__(self, definition: Definition, inputs: Sequence[Spec], static: tuple[Static, ...]) -> None:
        self.definition = definition
        self.inputs = inputs
        self.static = static
        self.values = definition.schema.infer(inputs, static)

    def specs(self, names: Sequence[str]) -> list[Spec]:
        return [self.values[name] for name in names]

    def made(self, stage: Stage) -> list[str]:
        """The arrays that a binding allocates. Empty scratch is left out, since even that takes time."""
        return [*stage.writes, *(name for name in stage.scratch if self.values[name].size)]

    def folded(self, batch: int) -> "Plan | None":
        """An elementwise op on a whole batch, joined along the first axis. None if its limits forbid that."""
        shape = self.inputs[0].shape
        joined = (batch * shape[0], *shape[1:]) if shape else (batch,)
        try:
            return Plan(self.definition, [Spec(joined, spec.dtype) for spec in self.inputs], self.static)
        except ValueError:
            return None


def plan_for(definition: Definition, inputs: tuple[Spec, ...], static: tuple[Static, ...]) -> Plan:
    return _plan_for(definition, inputs, static, repr(static))


@lru_cache(CALLS_KEPT)
def _plan_for(definition: Definition, inputs: tuple[Spec, ...], static: tuple[Static, ...], spelling: str) -> Plan:
    """`spelling` keeps -0.0 apart from 0.0, which equals it."""
    return Plan(definition, inputs, static)


class Job:
    """One stage of a plan, on one device. Its arrays are those that it reads, then those that are made for it."""

    def __init__(self, plan: Plan, stage: Stage, runner: Runner) -> None:
        self.stage = stage
        self.runner = runner
        self.names = [*stage.reads, *plan.made(stage)]
        self.made = plan.specs(plan.made(stage))
        self._wrap = runner.wrapper(plan.specs(self.names))
        schema = plan.definition.schema
        empty = [name for name in stage.scratch if name not in self.names]
        constants = dict(zip(empty, runner.wrapper(plan.specs(empty))([0] * len(empty)), strict=True))
        constants.update({name: plan.values[name] for name in (*schema.sizes, *schema.static)})
        constants.update(kernels=runner.kernels, device_info=runner.device.info)
        self._constants = [*constants.values(), None]
        places = {name: place for place, name in enumerate((*self.names, "stream", *constants))}
        self._calls = []
        for direction in stage.directions:
            launcher = runner.implementation.launchers[direction]
            pick = _picker([places.get(name, len(places)) for name in launcher.names])
            cleared = [places[name] for name in stage.cleared_before(direction, launcher.names) if name in self.names]
            self._calls.append((launcher.function, pick, cleared))

    def run_at(self, pointers: Iterable[int], stream: int | None) -> None:
        """Run on a framework's memory."""
        __tracebackhide__ = True
        if not self.runner.device.is_checking:
            self.run(self._wrap(pointers), stream)
            return
        outer = self.runner.enter(stream)
        try:
            with (
                self.runner.device.faults.recording(),
                guarded.copies(self.stage, self.names, self._wrap(pointers)) as arrays,
            ):
                self.run(arrays, stream)
        finally:
            self.runner.leave(outer)

    def run(self, arrays: Sequence[Any], stream: int | None) -> None:
        __tracebackhide__ = True
        runner = self.runner
        values = [*arrays, stream, *self._constants]
        outer = runner.enter(stream)
        try:
            for function, pick, cleared in self._calls:
                for place in cleared:
                    runner.clear(arrays[place])
                if function(*pick(values)) is not None:
                    raise TypeError(
                        f"{self.stage.definition.name}: {function!r} returned a value. "
                        "It must fill the arrays that it is given, and return nothing."
                    )
        finally:
            runner.leave(outer)


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    """Picks a sequence of items, even if that is one item."""
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))


job_for = lru_cache(CALLS_KEPT)(Job)
