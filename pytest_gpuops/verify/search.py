"""Runs a check's examples, and turns the first failure into a report."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from .. import run_notes
from ..errors import Abandoned, CheckFailure, LaunchFailure, Unsupported
from ..spec.dimensions import Counts
from . import precision
from .generate.budget import Budget
from .generate.examples import Domain, Example, Recipe
from .generate.few_shapes import on_few_shapes
from .generate.plan import DEFAULT_RANDOM_EXAMPLES, Planner
from .generate.runner import Outcome, Runner
from .generate.shrink import Finding, Shrinker
from .generate.styles import ORDINARY
from .judge import Judge
from .report.finding import describe_finding
from .stages import STAGES
from .store import Store, from_token, to_token

# For each run of an example: did it fail, and how many seconds did it take?
RunLog = Sequence[tuple[bool, float]]
# Each option of a choice is tried on this many of the examples that are most likely to show a fault.
_EXAMPLES_FOR_EACH_OPTION = 2
_AFFORDABLE_FOR_EACH_OPTION = 2**16


@dataclass(frozen=True)
class Session:
    """What the test runner, rather than the test, decides about a check."""

    seed: int = 0
    random_examples: int = DEFAULT_RANDOM_EXAMPLES
    shrink: bool = True
    store: Store | None = None
    replay_command: str | None = None
    # Called with the number of examples done, and their total.
    progress: Callable[[int, int], None] | None = None
    # Where the seed cannot repeat a failure, the command spells out the example after this option, as a token.
    replay_option: str = ""
    replay_token: str | None = None
    # Called at the end with the runs of the search, and those of the shrinker.
    statistics: Callable[[RunLog, RunLog], None] | None = None


def search(
    domain: Domain,
    judge: Judge,
    session: Session,
    *,
    explicit: Sequence[object],
    max_elements: int,
    unaligned: bool | None,
) -> None:
    __tracebackhide__ = True
    _Search(domain, judge, session, max_elements, unaligned).run(explicit)


class _Search:
    """Runs, in order: the saved failure, the test's own examples, the plan, and what the stages add."""

    def __init__(
        self, domain: Domain, judge: Judge, session: Session, max_elements: int, unaligned: bool | None
    ) -> None:
        self._domain = domain
        self._judge = judge
        self._session = session
        self._planner = Planner(domain, max_elements)
        self._plan = self._planner.plan(session.seed, session.random_examples, unaligned=unaligned)
        self._stages = [
            stage(domain, self._planner, judge, np.random.default_rng([session.seed, place]))
            for place, stage in enumerate(STAGES, start=1)
        ]
        self._runner = Runner(domain, judge, self._stages)
        self._budget = Budget(domain, self._planner, self._plan.recipes)
        self._waiting = list(self._plan.recipes)
        if judge.prefers_few_shapes and session.random_examples <= DEFAULT_RANDOM_EXAMPLES:
            self._waiting = on_few_shapes(self._waiting)
        self._runs_waiting = sum(1 + each.twice for each in self._waiting)
        self._replayed: Sequence[Recipe] = ()
        self._passed: list[Recipe] = []
        # The recipes that offered each (label, option) of `running_example.choose`.
        self._offering: dict[tuple[str, str], list[Recipe]] = {}

    def run(self, explicit: Sequence[object]) -> None:
        __tracebackhide__ = True
        session = self._session
        given = [self._domain.explicit(arguments, session.seed) for arguments in explicit]
        if session.replay_token:
            self._replayed = from_token(self._domain, session.replay_token)
        elif session.store:
            self._replayed = session.store.load(self._domain)
        run_notes.count("checks")
        for recipe in self._replayed:
            self._try(recipe, watched=False)
        for example in given:
            self._try(example)
        for recipe in self._recipes():
            if affordable := self._budget.afford(recipe):
                for _ in range(2 if recipe.twice else 1):
                    with suppress(Abandoned):  # The stage that is the cause makes up for it.
                        self._budget.charge(affordable, self._try(affordable).record)
        if session.statistics:
            session.statistics(self._runner.log, [])
        if session.store:
            session.store.forget()
        if gap := self._judge.evidence.gap():
            raise Unsupported(f"This check could not tell a right op from a wrong one: {gap}.")
        for caveat in (*self._judge.evidence.caveats(), *self._unreached()):
            run_notes.note(caveat)
        for stage in self._stages:
            stage.finish()

    def _recipes(self) -> Iterator[Recipe]:
        while self._waiting:
            self._runs_waiting -= 1 + self._waiting[0].twice
            recipe: Recipe | None = self._waiting.pop(0)
            for stage in self._stages:
                recipe = recipe and stage.adjust(recipe)
            if recipe:
                yield recipe
        yield from self._for_each_option()
        for stage in self._stages:
            yield from stage.recipes()

    def _for_each_option(self) -> Iterator[Recipe]:
        """Options take turns, so one may have met only trivial examples. Give each some with several ragged tiles."""

        def promise(recipe: Recipe) -> tuple[bool, int, int]:
            cost = self._domain.cost(recipe.counts)
            ragged = sum(min(size, 256).bit_length() for size in recipe.counts.values() if size % 16)
            return cost <= _AFFORDABLE_FOR_EACH_OPTION, ragged, cost

        for (label, option), recipes in list(self._offering.items()):
            for recipe in sorted(recipes, key=promise)[-_EXAMPLES_FOR_EACH_OPTION:]:
                choices = {**recipe.choices, label: option}
                yield replace(recipe, choices=choices, styles=dict.fromkeys(recipe.styles, ORDINARY), twice=False)

    def _try(self, given: Recipe | Example, *, watched: bool = True) -> Outcome:
        __tracebackhide__ = True
        outcome = self._runner.run(given, watched=watched)
        run_notes.count("examples")
        if outcome.failure:
            raise self._failure(Finding(outcome.example, outcome.failure))
        recipe = outcome.example.recipe
        if not (recipe and recipe.stage):
            self._judge.evidence.end_example()
            self._passed += [recipe] if recipe else []
        if watched:
            self._runner.taken.update(outcome.example.choices.items())
            for label, options in outcome.record.offered.items():
                if recipe and len(options) > 1:
                    for option in options:
                        self._offering.setdefault((label, option), []).append(recipe)
        if self._session.progress:
            done = len(self._runner.log)
            again = isinstance(given, Recipe) and given.twice and self._passed[-2:-1] != [recipe]
            self._session.progress(done, done + again + self._runs_waiting)
        return outcome

    def _failure(self, finding: Finding) -> CheckFailure:
        session, searched = self._session, len(self._runner.log)
        if (recipe := finding.example.recipe) is not None:
            shrinker = Shrinker(self._domain, self._runner, self._plan.draws, finding)
            finding = shrinker.run([] if recipe.stage else self._passed, shrink=session.shrink)
        if session.statistics:
            session.statistics(self._runner.log[:searched], self._runner.log[searched:])
        lines = describe_finding(finding)
        rest = filter(None, map(self._budget.afford, self._waiting))
        lines += precision.advice(self._judge, self._domain, self._run_with, finding, rest)
        if session.store:
            try:
                session.store.save(self._domain, finding.example, finding.earlier)
                lines.append(f"inputs: {session.store.path}")
            except OSError as error:
                folder = session.store.path.parent
                lines.append(f"inputs: not saved, since {folder} cannot be written ({error.strerror})")
        if session.replay_command:
            # The seed alone does not repeat a run that began with a saved failure.
            recipe = finding.example.recipe
            token = self._replayed and recipe and session.replay_option + to_token([*finding.earlier, recipe])
            lines.append(f"replay: {session.replay_command} {token or ''}".rstrip())
        kind = finding.failure.kind
        failure = (LaunchFailure if kind == "launch" else CheckFailure)(kind, "\n".join(lines))
        failure.sizes = dict(finding.example.sizes)
        return failure

    def _run_with(self, judge: Judge, given: Recipe | Example) -> CheckFailure | None:
        return Runner(self._domain, judge, self._stages).run(given).failure

    def _unreached(self) -> Iterator[str]:
        """Say which sizes of the domain had their values compared in no example."""
        dimensions, tops = self._domain.dimensions, self._planner.tops
        tried: list[Counts] = [recipe.counts for recipe in self._passed]
        reached = {name: max((counts[name] for counts in tried), default=0) for name in tops}
        for name, top in tops.items():
            if name in dimensions.unbounded:
                yield f"{name} has no upper bound, and its results were checked up to {reached[name]:,}"
            elif reached[name] < top:
                yield f"{name} was checked up to {reached[name]:,}, not {top:,}; raise max_elements to go further"
        names = [name for name in self._planner.varying if name in dimensions.bounded]
        corner = self._domain.fit(tops)
        if corner and len(names) > 1 and not any(all(each[name] >= corner[name] for name in names) for each in tried):
            yield (
                f"{', '.join(names[:-1])} and {names[-1]} were not checked at their upper bounds together; "
                "raise max_elements to go further"
            )
        if self._budget.skipped:
            yield f"a check left out {self._budget.skipped} examples, as all take much work; see max_elements"
