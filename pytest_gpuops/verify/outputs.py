"""Outputs with more than one right answer, as a check's `outputs=` declares them.

The op's results and the reference's are both brought into one standard form: undefined elements become zero, and
unordered axes are sorted. Then an index whose score ties with that of the reference's is replaced by the reference's.
Everything after that compares arrays element by element, as for any other op.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import CheckFailure, Unsupported
from ..spec.formats import Array, differing_bits, distance, is_integer
from ..spec.output import Output
from ..spec.sizes import parameter_names
from . import report
from .error_model.bounds import Bounds
from .error_model.profile import Profile
from .error_model.tolerance import Tolerance
from .generate.examples import Example
from .pairs import as_pairs
from .reference import NumpyReference, Oracle, Reference, Rounding
from .subjects.subject import BackwardPass, Passes, Result

_BLAME = "This is a mistake in the test, not in the kernel."


def declared_outputs(given: object, known: Collection[str]) -> list[Output]:
    """Check the option `outputs=`. `known` has the names of the inputs and sizes."""
    listed = [] if given is None else [given] if isinstance(given, Output) else given
    if not isinstance(listed, list | tuple) or not all(each is None or isinstance(each, Output) for each in listed):
        raise TypeError(f"outputs={given!r} must be an output(...), or a list with one, or None, for each output.")
    rules = [each or Output() for each in listed]
    for source in (source for rule in rules for source in (rule.scores, rule.defined) if source is not None):
        for name in [source] if isinstance(source, str) else parameter_names(source):
            if name not in known:
                raise ValueError(f"outputs= needs {name!r}, which is none of the inputs and sizes {list(known)}.")
    return rules


class StandardForm:
    """Applies the rules to the outputs of one example."""

    def __init__(self, rules: Sequence[Output], example: Example) -> None:
        self.rules = rules
        self.example = example
        self._known: dict[tuple[int, str], Array] = {}

    def _call(self, source: str | Callable[..., Any], arguments: Sequence[Any]) -> Array:
        known = {**self.example.sizes, **dict(zip(self.example.arguments, arguments, strict=True))}
        try:
            result: Array = np.asanyarray(
                known[source] if isinstance(source, str) else source(**{x: known[x] for x in parameter_names(source)})
            )
        except Exception as error:
            raise ValueError(f"A function in outputs= raised {type(error).__name__}: {error}\n{_BLAME}") from error
        return result

    def _computed(self, place: int, option: str) -> Array:
        if (place, option) not in self._known:
            floats = {name: x.astype(np.float64) for name, x in self.example.floats.items()}
            arguments = {**self.example.arguments, **floats}.values()
            copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
            self._known[place, option] = self._call(getattr(self.rules[place], option), copies)
        return self._known[place, option]

    def defined(self, place: int, shape: tuple[int, ...]) -> Array:
        mask = np.array(True) if self.rules[place].defined is None else self._computed(place, "defined")
        try:
            return np.broadcast_to(mask.astype(bool, casting="safe"), shape)
        except (TypeError, ValueError):
            raise ValueError(
                f"defined= gave {mask.dtype}{list(mask.shape)} for an output of shape {list(shape)}. "
                f"It must give booleans that broadcast to that. {_BLAME}"
            ) from None

    def masked(self, arrays: Sequence[Array]) -> list[Array]:
        return [np.where(self.defined(place, y.shape), y, np.zeros_like(y)) for place, y in enumerate(arrays)]

    def _axis(self, place: int, array: Array) -> int:
        if not -array.ndim <= (axis := self.rules[place].axis) < array.ndim:
            raise ValueError(f"outputs= has axis={axis} for an array of shape {list(array.shape)}. {_BLAME}")
        return axis % array.ndim

    def score_oracle(self, place: int) -> Oracle:
        source = self.rules[place].scores
        assert source is not None
        return Oracle(NumpyReference(lambda *arguments: self._call(source, arguments)), self.example)

    def look_up(self, place: int, indices: Array, table: Array | None = None) -> tuple[Array, Array]:
        """The entries at `indices` of the scores, or of a `table` of their shape, and which indices are in range."""
        table = self._computed(place, "scores") if table is None else table
        axis = self._axis(place, table)
        full = np.expand_dims(indices, axis) if indices.ndim + 1 == table.ndim else indices
        others = [[size for each, size in enumerate(x.shape) if each != axis] for x in (full, table)]
        if not is_integer(indices.dtype) or full.ndim != table.ndim or others[0] != others[1]:
            raise ValueError(
                f"An output of {indices.dtype}{list(indices.shape)} cannot hold indices along axis {axis} of "
                f"scores of shape {list(table.shape)}. {_BLAME}"
            )
        inside = (full >= 0) & (full < table.shape[axis])
        found = np.take_along_axis(table, (full * inside).astype(np.intp), axis) if table.size else np.zeros(full.shape)
        return found.reshape(indices.shape), inside.reshape(indices.shape)

    def repeats(self, place: int, indices: Array) -> Array:
        """For each selection of several indices, as top-k makes: how many of them repeat an earlier one?"""
        scores = self._computed(place, "scores")
        if indices.ndim < scores.ndim:
            return np.zeros(indices.shape)
        axis, counts = self._axis(place, scores), self.look_up(place, indices)[1] & self.defined(place, indices.shape)
        ordered = np.moveaxis(np.sort(np.where(counts, indices.astype(np.int64), -1), axis), axis, 0)
        return np.expand_dims(((ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0)).sum(0), axis)

    def order(self, arrays: Sequence[Array]) -> Array | None:
        """The one permutation that sorts all the unordered outputs, so that values stay paired with their indices."""
        places = [place for place, rule in enumerate(self.rules) if rule.any_order]
        fronts = {arrays[place].shape[: self._axis(place, arrays[place]) + 1] for place in places}
        if len(fronts) > 1:
            raise ValueError(f"Outputs in any_order are sorted together, but their shapes start {fronts}. {_BLAME}")
        if not places or not all(arrays[place].size for place in places):
            return None
        (front,) = fronts
        # Exact keys come first, since rounding may order two close floats either way.
        keys = [~self.defined(place, arrays[place].shape) for place in places]
        keys += [self.look_up(place, arrays[place])[0] for place in places if self.rules[place].scores]
        keys += sorted((as_pairs(arrays[place]) for place in places), key=lambda y: not is_integer(y.dtype))
        keys = [key if is_integer(key.dtype) else key.astype(np.float64) for key in keys]
        columns = [column for key in keys for column in np.moveaxis(np.asarray(key).reshape(*front, -1), -1, 0)]
        return np.asarray(np.lexsort(columns[::-1]))

    def permuted(self, arrays: Sequence[Any], order: Array | None) -> list[Any]:
        def take(array: Array, order: Array) -> Array:
            return np.take_along_axis(
                array, np.expand_dims(order, tuple(range(order.ndim, array.ndim))), order.ndim - 1
            )

        pairs = zip(self.rules, arrays, strict=True)
        return [take(y, order) if rule.any_order and order is not None and y is not None else y for rule, y in pairs]

    def cotangents(self, standard: Sequence[Any], order: Array | None) -> list[Any]:
        """From cotangents of the standard form, those of outputs that `order` sorts."""
        restored = self.permuted(standard, None if order is None else np.argsort(order))
        return [
            None if c is None else np.where(self.defined(place, c.shape), c, np.zeros_like(c))
            for place, c in enumerate(restored)
        ]


@dataclass(frozen=True)
class StandardReference:
    reference: Reference
    form: StandardForm

    def _masked(self, arguments: Sequence[Any]) -> list[Array]:
        outputs = self.reference.evaluate(arguments)
        if len(outputs) != len(self.form.rules):
            raise ValueError(f"outputs= has {len(self.form.rules)} entries for {len(outputs)} outputs.")
        return self.form.masked(outputs)

    def evaluate(self, arguments: Sequence[Any]) -> list[Array]:
        outputs = self._masked(arguments)
        return self.form.permuted(outputs, self.form.order(outputs))

    def vjp(self, arguments: Sequence[Any], cotangents: Sequence[Array | None]) -> Sequence[Array | None] | None:
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
        return self.reference.vjp(arguments, self.form.cotangents(cotangents, self.form.order(self._masked(copies))))

    def rounded(self, rounding: Rounding) -> "StandardReference | None":
        reference = self.reference.rounded(rounding)
        return None if reference is None else replace(self, reference=reference)


class StandardSubject:
    """The op on one example, with its outputs in the standard form."""

    def __init__(
        self, subject: Passes, form: StandardForm, oracle: Oracle, tolerance: Tolerance, same_bits: bool
    ) -> None:
        self._subject = subject
        self._form = form
        self._oracle = oracle
        self._tolerance = tolerance
        self._same_bits = same_bits
        self._latest: list[Array] = []
        self._order: Array | None = None

    def run(self, example: Example) -> list[Result]:
        __tracebackhide__ = True
        return self._standard(self._subject.run(example), self._same_bits)

    def vjp(self, example: Example, cotangents: Sequence[Array]) -> BackwardPass:
        __tracebackhide__ = True
        assumed = self._order
        outputs, gradients = self._subject.vjp(example, self._form.cotangents(cotangents, assumed))
        outputs = outputs and self._standard(outputs, same_bits=False)
        if assumed is not None and not np.array_equal(assumed, np.asarray(self._order)):
            raise Unsupported(
                "The op's outputs come in another order on each call, so no cotangent can be chosen for them. "
                "Pass gradients=False, or sort them in the op under test."
            )
        return BackwardPass(outputs, gradients)

    def _standard(self, results: list[Result], same_bits: bool) -> list[Result]:
        __tracebackhide__ = True
        form, expected = self._form, self._oracle.expected
        if [as_pairs(result.values).shape for result in results] != [y.shape for y in expected]:
            return results  # The comparison will say what is wrong.
        outputs = form.masked([result.values for result in results])
        unwritten: list[Array | None] = []
        for place, (result, y) in enumerate(zip(results, outputs, strict=True)):
            label = report.output_label(place, len(results))
            mask = None if result.maybe_unwritten is None else result.maybe_unwritten & form.defined(place, y.shape)
            if mask is not None and result.is_certainly_unwritten and mask.any():
                raise CheckFailure("uninitialised", report.unwritten(label, mask, None))
            unwritten.append(mask)
            # Sorting would hide an order that changes, though repeatable=True asks for the same bits.
            if same_bits and self._latest and (changed := differing_bits(self._latest[place], y)).any():
                raise CheckFailure("nondeterministic", report.unrepeatable(label, self._latest[place], y, changed))
        self._latest, self._order = outputs, form.order(outputs)
        outputs, unwritten = form.permuted(outputs, self._order), form.permuted(unwritten, self._order)
        for place, rule in enumerate(form.rules):
            if rule.scores is not None:
                wanted = expected[place].astype(outputs[place].dtype)
                outputs[place] = np.where(self._ties(place, outputs[place], expected[place]), wanted, outputs[place])
        return list(map(Result, outputs, unwritten))

    def _ties(self, place: int, got: Array, expected: Array) -> Array:
        """Where is the op's index as good as the reference's? Scores that the op computes may differ by rounding."""
        form = self._form
        (ours, inside), (theirs, is_index) = form.look_up(place, got), form.look_up(place, expected)
        # Of two tied elements, top-k may take either, but not the same one twice.
        possible = inside & is_index & (form.repeats(place, got) <= form.repeats(place, expected))
        gaps = distance(np.asarray(ours), np.asarray(theirs))
        tied = gaps == 0
        if callable(form.rules[place].scores) and not is_integer(ours.dtype) and (possible & ~tied).any():
            oracle = form.score_oracle(place)
            is_double = all(x.dtype == np.float64 for x in oracle.floats.values())
            bounds = Bounds(Profile(oracle, [np.dtype("float64" if is_double else "float32")], self._tolerance))
            while True:
                allowed = np.broadcast_to(bounds.allowed[0], oracle.expected[0].shape)
                tied = gaps <= form.look_up(place, got, allowed)[0] + form.look_up(place, expected, allowed)[0]
                if not (possible & ~tied).any() or not bounds.widen():
                    break
        return np.asarray(possible & tied)
