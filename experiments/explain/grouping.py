"""Groups failed trials into causes from what the ledger knows, with no model.

A trial goes to its most upstream hard finding. A check's failures are then divided wherever enough of them share a
place or a wording. Where only `holdout` or a person found the fault, that says little of how it came about, so those
trials are also divided by what sets them apart from the trials that passed.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from redraft.analysis.wording import share_text
from redraft.contracts.base import counted, shorten
from redraft.contracts.findings import Finding
from redraft.experiments.explain.contrasts import (
    LEAST_UNITS,
    excesses,
    is_much_higher,
    rate_among,
    tallies_of,
    unit_count,
)
from redraft.experiments.explain.population import Population
from redraft.experiments.explain.report import Contrast
from redraft.experiments.explain.signs import Sign, Signs, fault_signs, field_signs, tool_signs
from redraft.experiments.explain.trials import Defect, GradedTrial, is_tool_name

_MOST_PARTS = 4
_KINDS_OF_SIGN = 3
_LEAST_PART, _LEAST_WITH_A_WORDING, _LEAST_WITH_AN_OBSERVATION = 0.1, 0.15, 0.3
"""The least share of a check's failures that makes a part. The vaguer the likeness, the more it takes."""
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*")
_INDEX = re.compile(r"\[[0-9]+]")
_PEOPLE = {"reviewer": "Faulted by a reviewer", "user": "Given a thumbs-down"}


@dataclass
class FoundCause:
    """A cause with its trials, on both sides of any comparison."""

    name: str
    public_name: str
    trials: list[GradedTrial]
    evidence: list[str] = field(default_factory=list)
    sign: Sign | None = None
    unknown: set[GradedTrial] = field(default_factory=set)
    """The failed trials that may or may not have this cause, since what would tell could not be read."""

    def part(self, words: str, public_words: str, trials: list[GradedTrial]) -> "FoundCause":
        """Moves some of its trials to a narrower cause."""
        moved = set(trials)
        self.trials = [trial for trial in self.trials if trial not in moved]
        return FoundCause(f"{self.name}, {words}", f"{self.public_name}, {public_words}", trials)


def contrast_text(contrast: Contrast, among: str = "these") -> str:
    bad, good = contrast.bad, contrast.good
    return (
        f"{contrast.name[0].upper()}{contrast.name[1:]} in {share_text(bad.value)} of {among} "
        f"({bad.k:,} of {bad.n:,}), and in {share_text(good.value)} of good trials ({good.k:,} of {good.n:,})."
    )


def finding_text(finding: Finding, limit: int = 120) -> str | None:
    """What was expected against what was observed, on one line."""
    if finding.expected is None or finding.observed is None:
        return None
    expected, observed = (shorten(" ".join(text.split()), limit) for text in (finding.expected, finding.observed))
    return f"expected {expected}, observed {observed}"


def _place(finding: Finding) -> str | None:
    if not (evidence := finding.evidence):
        return None
    if evidence.kind == "tool_call" and is_tool_name(tool := evidence.text.partition("(")[0]):
        return f"at a call to `{tool}`"
    if evidence.path and evidence.path != "$":
        return f"at `{shorten(_INDEX.sub('[*]', evidence.path), 60)}`"
    return f"for lack of {shorten(evidence.text, 60)}" if finding.failure == "tool_misuse" and evidence.text else None


def _wording(finding: Finding) -> str | None:
    return (text := finding_text(finding, 60)) and _NUMBER.sub("N", text)


def _observed(finding: Finding) -> str | None:
    return finding.observed and _NUMBER.sub("N", f"observed {shorten(' '.join(finding.observed.split()), 60)}")


class Grouping:
    """The causes that the ledger shows in a population."""

    def __init__(self, population: Population) -> None:
        self._population = population
        self._failed = [trial for trial in population.pool if trial.state == "failed"]
        self._passed = [trial for trial in population.pool if trial.state == "passed"]
        self._order = {step: place for place, step in enumerate(population.suite.graph.order)}

    @cached_property
    def fields(self) -> Signs:
        return field_signs(self._population, self._population.pool)

    @cached_property
    def _behaviour(self) -> tuple[Signs, Signs]:
        return fault_signs(self._population.pool), tool_signs(self._population.pool)

    @cached_property
    def _bystanders(self) -> list[Contrast]:
        """The checks that fail about as often in good trials as in bad ones.

        A hard check fails only trials that failed, so for it good and bad are what `holdout` or a person said.
        """
        pool, found = self._population.pool, []
        soft = {check for trial in pool for check in trial.soft_failures}
        wrong, right = ([trial for trial in pool if trial.is_right is verdict] for verdict in (False, True))
        for check in sorted({check for trial in self._failed for check, fails in trial.fails.items() if fails}):
            sides = (self._failed, self._passed) if check in soft else (wrong, right)
            failing = {trial for trial in pool if trial.fails.get(check)}
            bad, good = (rate_among([trial for trial in side if check in trial.fails], failing) for side in sides)
            if bad.k and good.k >= LEAST_UNITS and not is_much_higher(bad, good):
                found.append(Contrast(name=check, bad=bad, good=good))
        return found

    @cached_property
    def _bystander_names(self) -> set[str]:
        return {each.name for each in self._bystanders}

    def lead(self, trial: GradedTrial) -> Defect | None:
        """The finding that best stands for a trial's failure."""

        def rank(defect: Defect) -> tuple[bool, int, bool, float]:
            finding = defect.finding
            call = finding.evidence.call if finding.evidence and finding.evidence.call is not None else math.inf
            is_bystander = not defect.is_held_out and finding.check in self._bystander_names
            return is_bystander, self._order.get(finding.step, 0), defect.is_held_out, call

        return min(trial.defects, key=rank, default=None)

    def title(self, trial: GradedTrial) -> str:
        """What failed in a trial, in the suite's own words."""
        if not (lead := self.lead(trial)):
            if trial.faulted_by:
                return _PEOPLE[trial.faulted_by]
            return "Repaired for soft findings" if trial.reason == "passed" else f"Ended early ({trial.reason})"
        check, step = lead.finding.check, f" in step `{lead.finding.step}`" if len(self._order) > 1 else ""
        if not lead.is_held_out and check in self._bystander_names and trial.is_right:
            return f"Right answers that `{check}` stopped{step}"
        return f"Fails {'held-out ' if lead.is_held_out else ''}`{check}`{step}"

    def _by_detail(
        self, cause: FoundCause, whole: Sequence[GradedTrial], detail: Callable[[Finding], str | None], share: float
    ) -> Iterator[FoundCause]:
        """Parts with the same detail. One that all the check's failures have divides nothing."""
        details = {trial: (lead := self.lead(trial)) and detail(lead.finding) for trial in whole}
        alike = defaultdict(list)
        for trial in cause.trials if len(set(details.values())) > 1 else ():
            if words := details[trial]:
                alike[words].append(trial)
        for words, trials in sorted(alike.items(), key=lambda item: -len(item[1]))[:_MOST_PARTS]:
            if len(trials) >= share * len(whole) and unit_count(trials) >= LEAST_UNITS:
                is_public = words.startswith("at a call") and not any(each.is_held_out for each in trials[0].defects)
                yield cause.part(words, words if is_public else "in one particular way", trials)

    def _by_sign(self, cause: FoundCause, whole: int, signs: Signs, families: int) -> Iterator[FoundCause]:
        """Parts with a sign that is clearly rarer among good trials. What most good trials do is never a cause."""
        pool = self._population.pool
        good = [trial for trial in pool if (trial.state == "passed" or trial.is_right) and not trial.is_removed]
        for _ in range(_MOST_PARTS):
            stored = [trial for trial in cause.trials if not trial.is_removed]
            found = excesses(tallies_of(stored, signs.__getitem__), tallies_of(good, signs.__getitem__), families)
            usable = (
                s for s, each in found.items() if each.bad.k >= _LEAST_PART * whole and 2 * each.good.k < len(good)
            )
            if not (sign := next(usable, None)):
                return
            trials = [trial for trial in stored if sign in signs[trial]]
            part = cause.part(f"where {sign.text}", f"where {sign.public_text}", trials)
            contrast = Contrast(name=sign.text, bad=found[sign].bad, good=found[sign].good)
            part.sign = sign
            part.evidence.append(contrast_text(contrast, "such failures"))
            if sign.kind == "error":
                firsts = [next(call.tool for call in trial.calls or () if call.went_wrong) for trial in trials]
                part.evidence.append(f"It was the first call to go wrong in {firsts.count(sign.subject):,} of those.")
            good = [trial for trial in good if sign not in signs[trial]]
            yield part

    def _is_opaque(self, trial: GradedTrial) -> bool:
        """Whether only `holdout` or a person found the fault."""
        return (lead := self.lead(trial)) is None or lead.is_held_out

    def _divided(self, cause: FoundCause, families: int) -> list[FoundCause]:
        whole, is_opaque = cause.trials, self._is_opaque(cause.trials[0])
        parts = list(self._by_detail(cause, whole, _place, _LEAST_PART))
        for signs in self._behaviour if is_opaque else ():
            parts += self._by_sign(cause, len(whole), signs, families)
        parts += self._by_detail(cause, whole, _wording, _LEAST_WITH_A_WORDING)
        parts += self._by_detail(cause, whole, _observed, _LEAST_WITH_AN_OBSERVATION)
        parts += self._by_sign(cause, len(whole), self.fields, families) if is_opaque else ()
        if parts:
            for each in (*parts, cause):
                each.unknown = {trial for trial in whole if trial.is_removed}
            cause.name, cause.public_name = (f"{name}, in other ways" for name in (cause.name, cause.public_name))
        if is_opaque:
            cause.evidence.append("No soft check or tool call is shown to set these apart from good trials.")
        return [*parts, cause] if cause.trials else parts

    @cached_property
    def causes(self) -> list[FoundCause]:
        titled = defaultdict(list)
        for trial in self._failed:
            titled[self.title(trial)].append(trial)
        families = _KINDS_OF_SIGN * sum(self._is_opaque(trials[0]) for trials in titled.values())
        causes = (FoundCause(title, title, trials) for title, trials in titled.items())
        return [part for cause in causes for part in self._divided(cause, families)]

    def not_causes(self) -> list[Contrast]:
        """The bystanders, except a soft check that stands out among the failures of one held-out check."""
        signs = {cause.sign for cause in self.causes}
        return [each for each in self._bystanders if Sign("soft", each.name) not in signs]

    def described(self, trials: Sequence[GradedTrial]) -> Iterator[str]:
        """What the findings of these trials have in common."""
        findings = [lead.finding for trial in trials if (lead := self.lead(trial))]
        for (check, step, failure), count in Counter((f.check, f.step, f.failure) for f in findings).most_common(2):
            yield f"In {counted(count, 'trial')}, `{check}` found {failure} in step `{step}`."
        for text, count in Counter(filter(None, map(finding_text, findings))).most_common(2):
            if count > 1:
                yield f"In {count:,} trials: {text}."
        for place, count in Counter(filter(None, map(_place, findings))).most_common(1):
            if count > 1:
                yield f"In {count:,} trials, the first finding is {place}."
