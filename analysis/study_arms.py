"""What each arm of a study would have answered after each of its rounds, and two arms at one mean cost."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from redraft.contracts.base import Contract
from redraft.contracts.controller import Policy, decide
from redraft.contracts.records import TrialRecord
from redraft.contracts.trial import Draft, Drafted, Evaluate, Evaluated, Repair, TrialState
from redraft.ledger.reader import Reader

TrialKey = tuple[str, int]


@dataclass(frozen=True)
class Course:
    """One trial under one policy: at each point, the cost so far and whether its answer then is accepted."""

    costs: list[float]
    accepted: list[bool]
    broke: bool = False
    """It ended in an error."""

    @property
    def first_attempt(self) -> "Course":
        return Course(self.costs[:1], self.accepted[:1], self.broke and len(self.costs) == 1)

    def after(self, rounds: int) -> tuple[float, bool]:
        """As if it had been allowed only so many rounds."""
        point = min(rounds, len(self.costs)) - 1
        return self.costs[point], self.accepted[point]


Courses = Mapping[TrialKey, Course]


def round_costs(reader: Reader, run: str, in_tokens: bool) -> dict[TrialKey, dict[int, float]]:
    """Generators, tools and the loop's judges. Held-out judges measure the arms and are no part of them."""
    costs: dict[TrialKey, dict[int, float]] = defaultdict(dict)
    for row in reader.rows(
        "SELECT case_id, trial, calls.round, sum(tokens) AS tokens, sum(nanousd) / 1e9 AS usd "
        "FROM calls JOIN trials USING (run, seq) WHERE run = $run AND role != 'holdout' GROUP BY ALL",
        {"run": run},
    ):
        costs[row["case_id"], row["trial"]][row["round"]] = row["tokens" if in_tokens else "usd"]
    return costs


def follow(
    policy: Policy, record: TrialRecord, first_cost: float, costs: Mapping[int, float], passing: Set[str]
) -> Course:
    """Feeds stored rounds to the controller for as long as this policy asks for another."""
    state, spent = TrialState(), first_cost
    course = Course([], [])

    def note() -> None:
        course.costs.append(spent)
        course.accepted.append(bool(state.best and f"{record.case.id}:{state.best.evaluation.candidate}" in passing))

    for round_ in record.rounds:
        state, action = decide(policy, state, Drafted(candidate=round_.hash, steps=tuple(round_.candidate.outputs)))
        if isinstance(action, Evaluate):
            if round_.evaluation is None:
                break
            state, action = decide(policy, state, Evaluated(evaluation=round_.evaluation))
        spent += costs.get(round_.number, 0)
        note()
        if not isinstance(action, Draft | Repair):
            return course
    # The cap or an error ended it midway. That round's calls are still paid for.
    spent = first_cost + sum(costs.values())
    note()
    return Course(course.costs, course.accepted, broke=isinstance(record.checkpoint.action, Draft | Repair))


class Point(Contract):
    cost: float
    """The mean for a trial."""
    acceptance: float


class AtSpend(NamedTuple):
    cost: float
    accepted: Mapping[TrialKey, float]
    """Each trial's contribution to the arm's acceptance, which is their mean."""


def curve(courses: Courses) -> list[Point]:
    """Had the arm stopped after each round.

    A limit on cost would not do: it drops the rounds that turned out expensive, which are those that reached a judge.
    """
    points = []
    for rounds in range(1, max(len(course.costs) for course in courses.values()) + 1):
        costs, accepted = zip(*(course.after(rounds) for course in courses.values()), strict=True)
        points.append(Point(cost=fmean(costs), acceptance=fmean(accepted)))
    return points


def at_spend_of(courses: Courses, other: Courses) -> AtSpend:
    """The arm, cut back to the other's mean cost if it cost more: a random share of trials gets the last round."""
    points, spend = curve(courses), fmean(course.costs[-1] for course in other.values())
    rounds = max(1, bisect_right([point.cost for point in points], spend))
    if rounds == len(points) or spend < points[0].cost:
        return AtSpend(points[rounds - 1].cost, {key: course.after(rounds)[1] for key, course in courses.items()})
    low, high = points[rounds - 1 : rounds + 1]
    share = (spend - low.cost) / (high.cost - low.cost)
    slope = (high.acceptance - low.acceptance) / (high.cost - low.cost)
    accepted = {}
    for key, course in courses.items():
        pairs = zip(course.after(rounds), course.after(rounds + 1), strict=True)
        cost, chance = (without + share * (with_round - without) for without, with_round in pairs)
        # The delta method: this term sums to zero, and carries the uncertainty of both arms' costs into the interval.
        accepted[key] = chance - slope * (cost - other[key].costs[-1])
    return AtSpend(spend, accepted)
