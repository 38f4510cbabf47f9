"""A study's report: acceptance against cost for four policies that began from the same first attempts."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Literal

from redraft.analysis.paired import Difference, paired_difference
from redraft.analysis.study_arms import Course, TrialKey, follow, round_costs
from redraft.analysis.summary import summary
from redraft.contracts.base import Contract
from redraft.contracts.controller import Policy
from redraft.contracts.suite import Suite
from redraft.contracts.templates import as_text
from redraft.contracts.trial import Strategy
from redraft.ledger.reader import Reader
from redraft.ledger.recall import records_of, stored_cases, stored_spec

ArmName = Literal["no_repair", "blind_retry", "best_of_n", "targeted"]
Courses = Mapping[TrialKey, Course]

_CURVE_POINTS = 24


class StudyRuns(Contract):
    first: str
    best_of: str
    """Blind retry is read from the same draws: it is best of N stopped at the first that passes."""
    targeted: str
    scores: str | None


class Point(Contract):
    cost: float
    """The mean for a trial."""
    acceptance: float


class Arm(Point):
    name: ArmName
    accepted: int
    errors: int
    gain: Difference
    """In acceptance, over no repair."""
    mended: int
    harmed: int
    """Trials whose first attempt is accepted, and whose final answer is not."""
    cost_per_extra: float | None
    """For each accepted answer beyond those of no repair. None where there are none."""
    curve: tuple[Point, ...]
    """Under ever larger caps, up to the study's."""


class Duel(Contract):
    """Targeted repair's acceptance less another arm's."""

    against: ArmName
    same_cap: Difference
    same_spend: Difference
    """With the dearer of the two cut back to the other's mean cost."""


class Study(Contract):
    study: str
    suite: str
    trials: int
    unit: Literal["usd", "tokens"]
    cap: float
    arms: tuple[Arm, ...]
    targeted: tuple[Duel, ...]
    warnings: tuple[str, ...]
    usd: float
    """What the whole study cost."""
    runs: StudyRuns


def study_runs(reader: Reader, first: str) -> dict[str, str]:
    """The runs that a study has begun: by strategy, and `scores`."""
    rows = reader.rows(
        "SELECT id, if(kind = 'study', spec ->> '$.options.strategy', 'scores') AS part FROM runs "
        "WHERE parent = $first AND kind IN ('study', 'study_scores') ORDER BY created_at",
        {"first": first},
    )
    return {row["part"]: row["id"] for row in rows}


def _point(courses: Courses, level: float = math.inf) -> Point:
    costs, accepted = zip(*(course.at(level) for course in courses.values()), strict=True)
    return Point(cost=fmean(costs), acceptance=fmean(accepted))


def _levels(courses: Courses) -> list[float]:
    return sorted({0, *(cost for course in courses.values() for cost in course.costs[1:])})


def _level_for(courses: Courses, mean_cost: float) -> float:
    """The largest cap under which the arm's mean cost is no more than this."""
    levels = _levels(courses)
    low, high = 0, len(levels) - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (
            (middle, high) if _point(courses, levels[middle]).cost <= mean_cost * (1 + 1e-9) else (low, middle - 1)
        )
    return levels[low]


class _Comparer:
    def __init__(self, clusters: Mapping[str, str] | None) -> None:
        self._clusters = clusters

    def difference(self, before: Courses, after: Courses, mean_cost: float | None = None) -> Difference:
        def shares(courses: Courses) -> dict[str, float]:
            level = math.inf if mean_cost is None else _level_for(courses, mean_cost)
            by_case = defaultdict(list)
            for (case, _), course in courses.items():
                by_case[case].append(course.at(level)[1])
            return {case: fmean(accepted) for case, accepted in sorted(by_case.items())}

        old, new = shares(before), shares(after)
        clusters = [self._clusters[case] for case in old] if self._clusters else None
        return paired_difference(list(old.values()), list(new.values()), clusters)

    def arm(self, name: ArmName, courses: Courses, plain: Courses) -> Arm:
        end, start, levels = _point(courses), _point(plain), _levels(courses)
        changes = [course.accepted[-1] - plain[key].accepted[-1] for key, course in courses.items()]
        sampled = [*levels[:: -(-len(levels) // _CURVE_POINTS)], math.inf]
        return Arm(
            name=name,
            **dict(end),
            accepted=sum(course.accepted[-1] for course in courses.values()),
            errors=sum(course.broke for course in courses.values()),
            gain=self.difference(plain, courses),
            mended=changes.count(1),
            harmed=changes.count(-1),
            cost_per_extra=(end.cost - start.cost) * len(courses) / sum(changes) if sum(changes) > 0 else None,
            curve=tuple(dict.fromkeys(_point(courses, level) for level in sampled)),
        )

    def duel(self, name: ArmName, other: Courses, targeted: Courses) -> Duel:
        spend = min(_point(other).cost, _point(targeted).cost)
        return Duel(
            against=name, same_cap=self.difference(other, targeted), same_spend=self.difference(other, targeted, spend)
        )


def _courses(reader: Reader, runs: StudyRuns, in_tokens: bool) -> dict[ArmName, Courses]:
    scored = reader.rows("SELECT case_id FROM trials WHERE run = $run AND outcome = 'accepted'", {"run": runs.scores})
    passing = {row["case_id"] for row in scored}
    first_costs = round_costs(reader, runs.first, in_tokens)
    # A trial whose first attempt broke has no answer in any arm.
    unanswered = {
        (key := (row["case_id"], row["trial"])): Course([sum(first_costs[key].values())], [False], broke=True)
        for row in reader.rows("SELECT case_id, trial FROM trials WHERE run = $run", {"run": runs.first})
    }

    def under(run: str, strategy: Strategy) -> Courses:
        spec, costs = stored_spec(reader, run), round_costs(reader, run, in_tokens)
        policy = Policy.of(Suite.model_validate(spec.suite), spec.contract_version, strategy)
        errors = reader.rows("SELECT seq FROM trials WHERE run = $run AND outcome = 'error'", {"run": run})
        broken, courses = {row["seq"] for row in errors}, dict(unanswered)
        for record in records_of(reader, run):
            key = (record.case.id, record.trial)
            course = follow(policy, record, sum(first_costs[key].values()), costs[key], passing)
            courses[key] = replace(course, broke=course.broke and record.seq in broken)
        return courses

    best_of = under(runs.best_of, "best_of")
    return {
        "no_repair": {key: course.first_attempt for key, course in best_of.items()},
        "blind_retry": under(runs.best_of, "retry"),
        "best_of_n": best_of,
        "targeted": under(runs.targeted, "targeted"),
    }


def _warnings(reader: Reader, runs: StudyRuns) -> list[str]:
    (draws,) = reader.rows(
        "SELECT count(*) FILTER (round > 1) AS again, count(*) FILTER (round > 1 AND evaluation IS NOT NULL) AS fresh "
        "FROM rounds WHERE run = $run",
        {"run": runs.best_of},
    )
    unscored = summary(reader, runs.scores).outcomes["error"] if runs.scores else 0
    possible = {
        "The cap left no room for a second attempt, so the arms cannot differ.": not draws["again"],
        "Every blind draw repeated the first: the generator does not sample, so the comparison is unfair to the blind "
        "arms.": draws["again"] and not draws["fresh"],
        f"The held-out evaluators broke on {unscored} candidates, which count as not accepted.": unscored,
    }
    return [warning for warning, applies in possible.items() if applies]


def study_report(reader: Reader, runs: StudyRuns) -> Study:
    spec = stored_spec(reader, runs.first)
    in_tokens = spec.budget.trial_tokens is not None
    courses = _courses(reader, runs, in_tokens)
    field = spec.suite.get("cluster")
    comparer = _Comparer(
        {c.id: as_text(c.fields.get(field)) for c in stored_cases(reader, runs.first)} if field else None
    )
    blind: tuple[ArmName, ...] = ("blind_retry", "best_of_n")
    return Study(
        study=runs.first,
        suite=spec.suite["name"],
        trials=len(courses["no_repair"]),
        unit="tokens" if in_tokens else "usd",
        cap=(spec.budget.trial_tokens if in_tokens else spec.budget.trial) or 0,
        arms=tuple(comparer.arm(name, arm, courses["no_repair"]) for name, arm in courses.items()),
        targeted=tuple(comparer.duel(name, courses[name], courses["targeted"]) for name in blind),
        warnings=(*_warnings(reader, runs), *summary(reader, runs.first).trust.notes()),
        usd=sum(summary(reader, run).spend.usd for run in dict(runs).values() if run),
        runs=runs,
    )
