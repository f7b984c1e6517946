"""Runs an `Op` under a check in each of the ways that a framework may run it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ... import run_notes
from ...devices import Device, DeviceArray
from ...devices.guards import require_unchanged
from ...op.definition import Stage
from ...op.plan import job_for, plan_for
from ...op.runners import HOST, CpuRunner, Runner, device_runner, runner_at
from ...op.schema import Spec
from ..variants import Variant
from .declaration import Declaration
from .subject import KernelSubject, Subject


def op_subjects(declaration: Declaration, device: Device) -> tuple[Subject, list[Variant]]:
    """The plain call on `device`, and all the others."""
    definition = declaration.definition
    plain = _Calls(declaration, device_runner(definition, device))
    variants = plain.variants("")
    if definition.cpu is not None:
        runner = runner_at(definition, HOST)
        if isinstance(runner, CpuRunner):
            on_cpu = _Calls(declaration, runner)
            variants += [Variant("With the CPU kernels", on_cpu.subject()), *on_cpu.variants(" by the CPU kernels")]
        else:
            run_notes.note(f"the CPU kernels of {definition.name} were not checked, since there is no host compiler")
    return plain.subject(), variants


def plain_subject(declaration: Declaration, device: Device) -> KernelSubject:
    return _Calls(declaration, device_runner(declaration.definition, device)).subject()


@dataclass(frozen=True)
class _Calls:
    declaration: Declaration
    runner: Runner
    skipped: tuple[str, ...] = ()

    def subject(self) -> KernelSubject:
        definition = self.declaration.definition
        backward = self._backward if definition.has_backward else None
        return KernelSubject(self.runner.device, self._forward, backward, recomputed=len(definition.schema.outputs))

    def variants(self, where: str) -> list[Variant]:
        definition = self.declaration.definition
        gradients = definition.schema.gradients
        return [
            Variant(
                f"When {name} is not wanted{where}",
                replace(self, skipped=(name,)).subject(),
                period=5,
                without_gradient=[gradients[name]],
            )
            for name in definition.optional_gradients
            if len(gradients) > 1
        ]

    def _forward(self, *inputs: DeviceArray) -> list[DeviceArray]:
        __tracebackhide__ = True
        definition = self.declaration.definition
        arrays = self._run(definition.inference, self._named(inputs))
        return [arrays[name] for name in definition.schema.outputs]

    def _backward(self, *arguments: DeviceArray) -> list[DeviceArray | None]:
        __tracebackhide__ = True
        definition, schema = self.declaration.definition, self.declaration.definition.schema
        inputs, incoming = arguments[: len(schema.inputs)], arguments[len(schema.inputs) :]
        arrays = self._run(definition.training, self._named(inputs))
        by_output = dict(zip(schema.outputs, incoming, strict=True))
        arrays.update({cotangent: by_output[name] for cotangent, name in schema.cotangents.items()})
        saved = () if self.runner.device.is_probing else definition.training.writes
        kept = {name: arrays[name].numpy() for name in saved}
        stage = definition.backward(self.skipped, False)
        arrays = self._run(stage, arrays)
        for name, before in kept.items():
            require_unchanged("backward", name, before, arrays[name].numpy(), "It may only read it.")
        gradients = schema.by_input(stage.writes, [arrays[name] for name in stage.writes])
        return [*(arrays[name] for name in schema.outputs), *gradients]

    def _named(self, inputs: Sequence[DeviceArray]) -> dict[str, DeviceArray]:
        schema = self.declaration.definition.schema
        return dict(zip(schema.inputs, schema.bind(tuple(inputs), {})[0], strict=True))

    def _run(self, stage: Stage, arrays: dict[str, DeviceArray]) -> dict[str, DeviceArray]:
        """Return `arrays` with those that the stage writes."""
        __tracebackhide__ = True
        definition, device = self.declaration.definition, self.runner.device
        inputs = tuple(Spec(arrays[name].shape, arrays[name].dtype) for name in definition.schema.inputs)
        job = job_for(plan_for(definition, inputs, self.declaration.static), stage, self.runner)
        # A caller's arrays may be unaligned, but those that a framework allocates for us never are.
        made = [device.allocate(*spec, aligned=True) for spec in job.made]
        operands = [*(arrays[name] for name in stage.reads), *made]
        if isinstance(self.runner, CpuRunner):
            job.run_at([array.memory.export() + array.start for array in operands], None)
        else:
            job.run(operands, device.backend.stream)
        return {**arrays, **dict(zip(stage.writes, made, strict=False))}
