"""Works out an explanation from the stored runs. It calls no model and stores nothing, so the server can do it too."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from redraft.analysis.rates import Stage
from redraft.contracts.base import counted, digest, shorten
from redraft.contracts.errors import BadInput
from redraft.experiments.arm_comparison import Totals
from redraft.experiments.explain.contrasts import excesses, rate_among, rises, tallies_of
from redraft.experiments.explain.grouping import FoundCause, Grouping, contrast_text, finding_text
from redraft.experiments.explain.population import Moment, Population, load_population, select
from redraft.experiments.explain.proposals import Proposing
from redraft.experiments.explain.readings import ReadingPlan, Readings
from redraft.experiments.explain.report import Cause, Contrast, Example, Explanation, TrialGroup
from redraft.experiments.explain.transcripts import clipped, one_line
from redraft.experiments.explain.trials import GradedTrial, outputs_of, spread
from redraft.ledger.reader import Reader
from redraft.ledger.recall import find_run, stored_spec

_EXAMPLES, _FIELDS_SHOWN, _FIELDS_OF_A_CAUSE = 3, 6, 2
_OUTPUT_SHOWN = 240
_BROKEN_PART = re.compile(r"(step|check|judge) '([\w.-]+)'")


def _error_name(trial: GradedTrial) -> str:
    if trial.state == "undecided":
        return "A judge could not decide"
    part = _BROKEN_PART.match(trial.detail or "")
    return f"An error in {part[1]} `{part[2]}`" if part else "An error"


class _Explaining:
    def __init__(self, population: Population, readings: Readings | None) -> None:
        self.population, self.readings, self.grouping = population, readings, Grouping(population)
        self.decided = [trial for trial in population.trials if trial.is_decided]
        self.failed = [trial for trial in self.decided if trial.state == "failed"]
        self.read = readings.readings if readings else {}
        self.model = readings.plan.model if readings and readings.named else None
        passed = [trial for trial in self.decided if trial.state == "passed" and not trial.is_removed]
        self._fields_in_passed = tallies_of(passed, self.grouping.fields.__getitem__)

    def _quote(self, trial: GradedTrial) -> str | None:
        return self.read[trial].quote if trial in self.read else None

    def _finding(self, trial: GradedTrial) -> str | None:
        if lead := self.grouping.lead(trial):
            found = finding_text(lead.finding)
            return found and f"`{lead.finding.check}`: {found}"
        words = trial.note or trial.detail
        return words and shorten(one_line(words), _OUTPUT_SHOWN)

    def _examples(self, trials: Sequence[GradedTrial]) -> Iterator[Example]:
        # Showing a held-out failure wears its case, so unseen cases are shown only if there are too few others.
        unseen = {t for t in trials if t.is_right is False and t not in self.population.development}
        stored = [trial for trial in trials if not trial.is_removed]
        chosen = spread((trial for trial in stored if trial not in unseen), _EXAMPLES)
        chosen += spread((trial for trial in stored if trial in unseen), _EXAMPLES - len(chosen))
        outputs = dict(outputs_of(self.population.reader, chosen))
        for trial in chosen or trials[:_EXAMPLES]:
            made, lead = outputs.get(trial), self.grouping.lead(trial)
            output = made and (made.get(lead.finding.step if lead else "") or list(made.values())[-1])
            yield Example(
                **dict(trial.ref(self._quote(trial))),
                finding=None if trial.is_removed else self._finding(trial),
                output=clipped(one_line(output.text), _OUTPUT_SHOWN) if output else None,
            )

    def group(self, name: str, trials: Sequence[GradedTrial], has_examples: bool = True) -> TrialGroup:
        return TrialGroup(
            id=digest(name)[:8],
            name=name,
            count=len(trials),
            trials=tuple(trial.ref(self._quote(trial)) for trial in trials),
            examples=tuple(self._examples(trials)) if has_examples else (),
        )

    def gathering(self, trials: Sequence[GradedTrial], families: int = 1) -> list[Contrast]:
        """The values of fields that these trials have clearly more often than those that passed."""
        among = tallies_of([trial for trial in trials if not trial.is_removed], self.grouping.fields.__getitem__)
        found = excesses(among, self._fields_in_passed.copy(), families)
        return [Contrast(name=sign.text, bad=each.bad, good=each.good) for sign, each in found.items()]

    def causes(self) -> list[Cause]:
        found = self.readings.causes() if self.readings and self.model else self.grouping.causes
        members = [set(cause.trials) for cause in found]
        changes: Sequence[Mapping[str, Any]] = [{}] * len(found)
        if self.population.compared_with and self.population.after:
            tested = rises(self.population, [(set(cause.trials), cause.unknown) for cause in found])
            changes = [rise._asdict() for rise in tested]
        causes = [
            self._cause(cause, trials, len(found)).model_copy(update=change)
            for cause, within, change in zip(found, members, changes, strict=True)
            if (trials := [trial for trial in self.failed if trial in within])
        ]
        return sorted(causes, key=lambda cause: (-cause.count, cause.name))

    def _cause(self, cause: FoundCause, trials: Sequence[GradedTrial], causes: int) -> Cause:
        fields = [each for each in self.gathering(trials, causes) if each.name not in cause.name][:_FIELDS_OF_A_CAUSE]
        return Cause(
            **dict(self.group(cause.name, trials)),
            public_name=cause.public_name,
            evidence=(*cause.evidence, *self.grouping.described(trials), *map(contrast_text, fields)),
            rate=rate_among(self.decided, set(trials)),
        )

    def errors(self) -> list[TrialGroup]:
        named = defaultdict(list)
        for trial in self.population.trials:
            if trial.state in ("error", "undecided"):
                named[_error_name(trial)].append(trial)
        return sorted((self.group(name, trials) for name, trials in named.items()), key=lambda group: -group.count)

    def warnings(self) -> Iterator[str]:
        yield from self.population.warnings
        if unfinished := sum(trial.state == "unfinished" for trial in self.population.trials):
            yield f"Left out, since they have not ended: {counted(unfinished, 'trial')}."
        if removed := sum(trial.is_removed for trial in self.decided):
            yield (
                f"The content of {counted(removed, 'trial')} is not stored. Their verdicts count, but no model can "
                "read them, and their fields, wording and tool calls are unknown."
            )
        if self.model and self.read and all(each.cause is None for each in self.read.values()):
            run = self.population.selection.run
            yield f"The model placed no trial. For the causes that the ledger shows: redraft explain {run}"
        yield from self.readings.warnings() if self.readings else ()


def explanation_from(population: Population, readings: Readings | None = None) -> Explanation:
    work, proposing = _Explaining(population, readings), Proposing(population)
    unread = readings.unread if readings else set()
    proposals, parts = proposing.proposals(readings), readings.summaries if readings else []
    fitting_none = [trial for trial in work.failed if trial in work.read and work.read[trial].cause is None]
    return Explanation(
        run=population.selection.run,
        suite=population.suite.name,
        selection=population.selection,
        group=readings.group if readings else None,
        model=work.model,
        trials=len(work.decided),
        failed=len(work.failed),
        compared_with=population.compared_with,
        causes=tuple(work.causes()),
        unexplained=work.group("Fits no cause", fitting_none),
        unread=work.group("Not read by the model", [trial for trial in work.failed if trial in unread], False),
        errors=tuple(work.errors()),
        not_causes=tuple(work.grouping.not_causes()),
        fields=tuple(work.gathering(work.failed)[:_FIELDS_SHOWN]),
        proposals=tuple(proposals),
        is_complete=not readings or readings.is_complete,
        warnings=tuple(filter(None, [*work.warnings(), None if proposals else proposing.why_none()])),
        **Totals.of(parts),
    )


def explanation_of(
    reader: Reader,
    name: str,
    baseline: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    stage: Stage = "final",
) -> Explanation:
    """The explanation that `name` stands for: that of a run from the ledger alone, or one for which a model was asked.

    The second kind is named by any run of its group, and keeps the trials and the baseline that it began with.
    """
    member = stored_spec(reader, run := find_run(reader, name)).group
    if not member or member.kind != "explain":
        return explanation_from(load_population(reader, select(reader, run, baseline, since, until, stage)))
    if (baseline, since, until, stage) != (None, None, None, "final"):
        raise BadInput(f"Run {run} is part of an explanation, which keeps the trials and baseline that it began with.")
    plan = ReadingPlan.of(stored_spec(reader, member.id))
    population = load_population(reader, plan.selection)
    return explanation_from(population, Readings(population, member.id, plan))
