"""Asking a judge about one candidate."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from redraft.contracts.assessment import Assessment
from redraft.contracts.criteria import Criterion
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fields import narrow
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.judges import CRITERIA_PER_CALL, Judge
from redraft.contracts.standing import UNTUNED_THRESHOLD, JudgeStanding, Variation
from redraft.contracts.templates import Names
from redraft.tasks.asking import Member, entailment_opinion
from redraft.tasks.live import LiveTrial
from redraft.tasks.opinions import Opinion, opinion_on, panel_opinion
from redraft.tasks.pairwise import preferences
from redraft.tasks.rubric import judge_request
from redraft.tasks.verdicts import Ruling, read_rulings
from redraft.tasks.workshop import Workshop

_PLAIN = Variation()
_UNCALIBRATED = JudgeStanding()
# There is nothing to quote, so no judge could fail it.
_EMPTY = Opinion(
    (Observation(passed=False, expected="an answer", observed="nothing", evidence=Evidence.absent("any text")),)
)


@dataclass(frozen=True)
class _Hearing:
    """What every member of a judge is asked."""

    judge: Judge
    criteria: Sequence[Criterion]
    names: Names
    shown: Mapping[str, str]
    output: str
    variation: Variation
    standing: JudgeStanding

    @property
    def threshold(self) -> float:
        tuned = self.standing.measured.threshold if self.standing.measured else None
        return next(each for each in (self.judge.threshold, tuned, UNTUNED_THRESHOLD) if each is not None)

    async def opinions(self, member: Member) -> list[Opinion]:
        judge, provider = self.judge, member.shop.suite.models[member.model].provider
        if provider == "nli":
            assert judge.passages
            passages = judge.passages.evaluate(self.names)
            return [await entailment_opinion(member, self.criteria[0].id, passages, self.output, self.threshold)]
        choose_quotes = provider == "local" if judge.choose_quotes is None else judge.choose_quotes
        questions = [question for criterion in self.criteria for question in criterion.questions]
        size = 1 if self.variation.alone else CRITERIA_PER_CALL
        rulings: dict[str, Ruling] = {}
        for start in range(0, len(questions), size):
            group = questions[start : start + size][:: -1 if self.variation.reverse else 1]
            request = judge_request(group, self.names, self.shown, self.output, choose_quotes, self.variation.reverse)
            answered = await member.ask(group[0].id, request, partial(read_rulings, criteria=group, output=self.output))
            rulings.update(zip((question.id for question in group), answered, strict=True))
        return [opinion_on(criterion, rulings, self.names) for criterion in self.criteria]

    async def of_all(self, members: Sequence[Member]) -> list[Opinion]:
        if self.judge.panel is None:
            return await self.opinions(members[0])
        # Every call is let end before one's failure is raised, since each is paid for.
        answers = await asyncio.gather(*map(self.opinions, members), return_exceptions=True)
        if failures := [answer for answer in answers if isinstance(answer, BaseException)]:
            raise failures[0]
        by_member = [answer for answer in answers if isinstance(answer, list)]
        return [panel_opinion(self.judge.panel, opinions) for opinions in zip(*by_member, strict=True)]


def _shown(judge: Judge, names: Names) -> dict[str, str]:
    shown = {name: reference.render(names) for name, reference in judge.shown.items()}
    for need in set(judge.needs) - {"passages"}:  # a search may well find nothing
        if judge.shown[need].evaluate(names) in (None, []) or not shown[need].strip():
            raise TrialFailed(f"it must see the {need}, and {judge.shown[need]} is empty")
    return shown


def _with_doubt_routed(shop: Workshop, judge: Judge, opinion: Opinion, held_out: bool) -> Opinion:
    """For a hard criterion that the judge left undecided."""
    state = opinion.observations[0].failure
    if judge.unsure == "fail" and state != "panel_split":
        return opinion.changed(passed=False, failure=None)
    if state and shop.suite.mode == "repair" and not held_out:
        ladder = shop.suite.ladders[state]
        if any(rung.attempts for rung in ladder.rungs):
            return opinion.changed(scope=None)
        if ladder.ending == "abstain":  # the controller escalates whatever has the scope `human`
            return opinion.changed(scope="artifact")
    return opinion.changed(scope="human")


def _without_authority(opinion: Opinion, failure: str) -> Opinion:
    said = {True: "pass", False: "fail", None: "unknown"}[opinion.passed]
    return opinion.undecided(f"the judge said {said}, and is not certified for {failure}", scope="human")


async def consult(shop: Workshop, trial: LiveTrial, judge: Judge, held_out: bool) -> list[Assessment]:
    step = shop.suite.step_of(judge)
    names = trial.names(with_hidden=held_out or judge.is_oracle)
    output = narrow(trial.outputs[step], judge.field) if judge.field else trial.outputs[step]
    criteria = judge.criteria_for(trial.case.fields)
    variation, standing = shop.spec.variations.get(judge.id, _PLAIN), shop.spec.standings.get(judge.id, _UNCALIBRATED)
    members = [
        Member(
            shop, trial.purse, judge.id, model, "holdout" if held_out else "judge", f"/{model}/{n}" * bool(judge.panel)
        )
        for model, n in judge.members
    ]

    def assessed(criterion: Criterion, opinion: Opinion) -> Assessment:
        return Assessment(
            f"{judge.id}.{criterion.id}",
            "judge",
            criterion,
            step,
            opinion.observations,
            judge.field,
            oracle=judge.is_oracle and not held_out,
            credit=opinion.credit,
            advisory=judge.authority == "advisory",
            score=opinion.score,
            quote=opinion.quote,
        )

    if variation.rival:
        pair = output.text if output else "", trial.case.fields[variation.rival]
        return await preferences(members[0], step, criteria, names, _shown(judge, names), pair)
    if output is None or not output.text.strip():
        return [assessed(criterion, _EMPTY) for criterion in criteria]
    text = output.text + variation.padding
    opinions = await _Hearing(judge, criteria, names, _shown(judge, names), text, variation, standing).of_all(members)
    certified = standing.given(set[str]().union(*(member.versions for member in members))).certified
    assessments = []
    for criterion, opinion in zip(criteria, opinions, strict=True):
        if judge.authority == "certified" and criterion.failure not in certified:
            opinion = _without_authority(opinion, criterion.failure)
        elif opinion.passed is None and not criterion.soft:
            opinion = _with_doubt_routed(shop, judge, opinion, held_out)
        assessments.append(assessed(criterion, opinion))
    return assessments
