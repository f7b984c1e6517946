"""A call whose shapes have been validated, and its stages made ready to run. Both are cached for speed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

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

    def folded(self, batch: int) -> "Plan | None":
        """An elementwise op on a whole batch, joined along the first axis. None if its limits forbid that."""
        shape = self.inputs[0].shape
        joined = (batch * shape[0], *shape[1:]) if shape else (batch,)
        try:
            return Plan(self.definition, [Spec(joined, spec.dtype) for spec in self.inputs], self.static)
        except ValueError:
            return None


plan_for = lru_cache(CALLS_KEPT)(Plan)


class Job:
    """One stage of a plan, on one device. Its arrays come in the order of `Stage.arrays`."""

    def __init__(self, plan: Plan, stage: Stage, runner: Runner) -> None:
        self.stage = stage
        self.runner = runner
        self.specs = plan.specs(stage.arrays)
        self._device = runner.device
        self._wrappers = [runner.wrapper(spec) for spec in self.specs]
        schema = plan.definition.schema
        constants = {name: plan.values[name] for name in (*schema.sizes, *schema.static)}
        constants.update(kernels=runner.kernels, device_info=runner.device.info)
        self._constants = [*constants.values(), None]
        places = {name: place for place, name in enumerate((*stage.arrays, "stream", *constants))}
        self._calls = []
        for direction in stage.directions:
            launcher = runner.implementation.launchers[direction]
            picks = [places.get(name, len(places)) for name in launcher.names]
            cleared = [places[name] for name in stage.cleared_before(direction, launcher.names)]
            self._calls.append((launcher.function, picks, cleared))

    def run_at(self, pointers: Sequence[int], stream: int | None) -> None:
        """Run on a framework's memory."""
        __tracebackhide__ = True
        arrays = [wrap(pointer) for wrap, pointer in zip(self._wrappers, pointers)]  # noqa: B905  (strict= is slow)
        if self._device.is_checking:
            from . import guarded  # Outside checks, a GPU needs no emulator.

            guarded.run(self, arrays, stream)
        else:
            self.run(arrays, stream)

    def run(self, arrays: Sequence[Any], stream: int | None) -> None:
        __tracebackhide__ = True
        runner = self.runner
        values = [*arrays, stream, *self._constants]
        outer = runner.enter(stream)
        try:
            for function, picks, cleared in self._calls:
                for place in cleared:
                    runner.clear(arrays[place])
                if function(*[values[place] for place in picks]) is not None:
                    raise TypeError(
                        f"{self.stage.definition.name}: {function!r} returned a value. "
                        "It must fill the arrays that it is given, and return nothing."
                    )
        finally:
            runner.leave(outer)


job_for = lru_cache(CALLS_KEPT)(Job)
