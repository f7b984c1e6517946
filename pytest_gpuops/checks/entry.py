"""`check_op`: checks its arguments, and puts the parts of a check together."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..devices import Device
from ..errors import Unsupported
from .dimensions import DimensionRule
from .examples import DEFAULT_RANKS, Domain
from .judge import Judge
from .plan import DEFAULT_MAX_ELEMENTS
from .reference import NumpyReference, Reference
from .search import Session, search
from .subject import COTANGENTS, KernelSubject, Subject
from .tolerance import Tolerance


@dataclass(frozen=True)
class CheckOp:
    """The `check_op` fixture's object. A test may check several ops, so each call gets a session of its own."""

    device: Device
    new_session: Callable[[], Session] = Session

    def __call__(
        self,
        forward: Callable[..., Any],
        reference: Callable[..., Any],
        *,
        inputs: Mapping[str, Any],
        dims: Mapping[str, DimensionRule] | None = None,
        backward: Callable[..., Any] | None = None,
        framework: str | None = None,
        examples: Sequence[Mapping[str, Any]] = (),
        ranks: tuple[int, int] = DEFAULT_RANKS,
        precision: str | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        in_place: Collection[str] = (),
        repeatable: bool = False,
        unaligned: bool = False,
        max_elements: int = DEFAULT_MAX_ELEMENTS,
    ) -> None:
        """Raise `CheckFailure` unless `forward`, and `backward` if given, agree with `reference` on all of `inputs`.

        docs/checking.md describes the options.
        """
        __tracebackhide__ = True
        for name, function in (("forward", forward), ("reference", reference), ("backward", backward or forward)):
            if not callable(function):
                raise TypeError(f"{name} must be a function, not {function!r}.")
        domain = Domain(inputs, dims, ranks)
        if isinstance(in_place, str) or not set(in_place) <= {*inputs, COTANGENTS}:
            raise ValueError(f"in_place={in_place!r} must be a list of names among {[*inputs, COTANGENTS]}.")
        if not isinstance(max_elements, int) or max_elements < 1:
            raise ValueError(f"max_elements={max_elements!r} must be a positive integer.")
        if framework is not None:
            raise Unsupported(f"framework={framework!r} is not supported.")
        subject: Subject = KernelSubject(self.device, forward, backward, in_place)
        truth: Reference = NumpyReference(reference)
        judge = Judge(subject, truth, Tolerance(precision, rtol, atol), repeatable)
        search(domain, judge, self.new_session(), explicit=examples, max_elements=max_elements, unaligned=unaligned)
