"""Chooses how the op and its reference are run: as plain functions, as an `Op`, or through a framework."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import run_notes
from ..devices import Device
from ..interop.adapter import open_adapter
from ..spec.output import Output
from .derivatives.higher import Derivatives
from .error_model.tolerance import Tolerance
from .judge import Judge
from .reference import NumpyReference, Reference
from .subjects.declaration import Declaration
from .subjects.forms import Forms
from .subjects.framework import FrameworkReference, FrameworkSubject, Knowledge
from .subjects.op import op_subjects
from .subjects.subject import KernelSubject, Subject
from .variants import VariantJudge


@dataclass(frozen=True)
class Functions:
    """What the test gave to `check_op`."""

    forward: Callable[..., Any]
    reference: Callable[..., Any] | None
    backward: Callable[..., Any] | None
    framework: str | None
    transforms: bool | Collection[str]
    in_place: Collection[str]
    derivatives: Derivatives = field(default_factory=Derivatives)
    outputs: Sequence[Output] = ()

    def judge(self, device: Device, names: Sequence[str], tolerance: Tolerance, repeatable: bool) -> Judge:
        declaration = Declaration.of(self.forward)
        adapter = None if self.framework is None else open_adapter(self.framework, device)
        known = Knowledge()
        reference: Reference
        if self.reference is None:
            assert declaration is not None
            reference = NumpyReference(declaration.reference())
        else:
            reference = (
                NumpyReference(self.reference)
                if adapter is None
                else FrameworkReference(adapter, Forms(adapter, self.reference), known)
            )
        constants = declaration.constants(names) if declaration else []
        partly_defined = [place for place, rule in enumerate(self.outputs) if rule.defined]
        derivatives = self.derivatives
        if derivatives.has_higher and declaration is not None:
            name = declaration.definition.name
            run_notes.note(f"{name}'s second and forward-mode derivatives are not implemented, so were not checked")
            derivatives = Derivatives(derivatives.gradients)
        elif derivatives.has_higher and (adapter is None or self.backward is not None):
            raise TypeError("order=2 and forward_mode=True use autodiff, so they need framework= and no backward=.")
        subject: Subject
        if adapter is not None:
            subject = FrameworkSubject(
                device,
                adapter,
                self.forward,
                self.backward,
                self.in_place,
                constants,
                partly_defined=partly_defined,
                known=known,
            )
            variants = subject.variants(self.transforms)
        elif self.transforms:
            raise TypeError("transforms= are those of a framework. Name one in framework=.")
        elif declaration is not None and self.backward is None:
            subject, variants = op_subjects(declaration, device)
        else:
            backward = self.backward if derivatives.gradients else None
            subject = KernelSubject(device, self.forward, backward, self.in_place, partly_defined=partly_defined)
            variants = []
        return VariantJudge(
            subject,
            reference,
            tolerance,
            repeatable or (declaration is not None and declaration.definition.deterministic),
            prefers_few_shapes=adapter is not None and adapter.compiles_each_shape,
            constants=constants,
            derivatives=derivatives,
            outputs=self.outputs,
            variants=variants,
            claims=declaration.claims(reference) if declaration else (),
        )
