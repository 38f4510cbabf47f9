"""A study's report: acceptance against cost for four policies that began from the same first attempts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal

from redraft.analysis.differences import Difference, paired_difference
from redraft.analysis.study_arms import Course, Courses, Point, TrialKey, at_spend_of, curve, follow, round_costs
from redraft.analysis.summary import RunSummary, summaries
from redraft.contracts.base import Contract
from redraft.contracts.controller import Policy
from redraft.contracts.suite import Suite
from redraft.contracts.templates import as_text
from redraft.contracts.trial import Strategy
from redraft.ledger.reader import Reader
from redraft.ledger.recall import records_of, stored_cases, stored_spec

ArmName = Literal["no_repair", "blind_retry", "best_of_n", "targeted"]


class StudyRuns(Contract):
    first: str
    best_of: str
    """Blind retry is read from the same draws: it is best of N stopped at the first that passes."""
    targeted: str
    scores: str | None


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
    """Had it stopped after each round. Between two points, a random share of trials gets the later round."""


class Duel(Contract):
    """Targeted repair's acceptance less another arm's."""

    against: ArmName
    same_cap: Difference
    same_spend: Difference
    """With the more expensive of the two cut back along its curve to the other's mean cost."""
    spend: float
    """That mean cost of a trial."""
    targeted_acceptance: float
    """At that spend, as is `other_acceptance`."""
    other_acceptance: float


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
    """What the whole study cost, without the `unpriced_calls`."""
    unpriced_calls: int
    runs: StudyRuns


def study_runs(reader: Reader, first: str) -> dict[str, str]:
    """The runs that a study has begun: by strategy, and `scores`."""
    rows = reader.rows(
        "SELECT id, if(kind = 'study', spec ->> '$.options.strategy', 'scores') AS part FROM runs "
        "WHERE parent = $first AND kind IN ('study', 'study_scores') ORDER BY created_at",
        {"first": first},
    )
    return {row["part"]: row["id"] for row in rows}


def _accepted(courses: Courses) -> dict[TrialKey, float]:
    return {key: course.accepted[-1] for key, course in courses.items()}


class Comparer:
    def __init__(self, clusters: Mapping[str, str] | None = None) -> None:
        self._clusters = clusters

    def _difference(
        self, before: Mapping[TrialKey, float], after: Mapping[TrialKey, float], fitted: bool = False
    ) -> Difference:
        def shares(trials: Mapping[TrialKey, float]) -> dict[str, float]:
            by_case = defaultdict(list)
            for (case, _), accepted in trials.items():
                by_case[case].append(accepted)
            return {case: fmean(accepted) for case, accepted in sorted(by_case.items())}

        old, new = shares(before), shares(after)
        clusters = [self._clusters[case] for case in old] if self._clusters else None
        return paired_difference(list(old.values()), list(new.values()), clusters, fitted=fitted)

    def arm(self, name: ArmName, courses: Courses, plain: Courses) -> Arm:
        points, (start,) = curve(courses), curve(plain)
        changes = [course.accepted[-1] - plain[key].accepted[-1] for key, course in courses.items()]
        return Arm(
            name=name,
            **dict(points[-1]),
            accepted=sum(course.accepted[-1] for course in courses.values()),
            errors=sum(course.broke for course in courses.values()),
            gain=self._difference(_accepted(plain), _accepted(courses)),
            mended=changes.count(1),
            harmed=changes.count(-1),
            cost_per_extra=(points[-1].cost - start.cost) * len(courses) / sum(changes) if sum(changes) > 0 else None,
            curve=tuple(dict.fromkeys(points)),
        )

    def duel(self, name: ArmName, other: Courses, targeted: Courses) -> Duel:
        theirs, ours = at_spend_of(other, targeted), at_spend_of(targeted, other)
        return Duel(
            against=name,
            same_cap=self._difference(_accepted(other), _accepted(targeted)),
            same_spend=self._difference(theirs.accepted, ours.accepted, fitted=True),
            spend=max(theirs.cost, ours.cost),
            targeted_acceptance=fmean(ours.accepted.values()),
            other_acceptance=fmean(theirs.accepted.values()),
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
        policy = Policy.of(Suite.stored(spec.suite), spec.contract_version, strategy)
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


def _warnings(reader: Reader, runs: StudyRuns, parts: Mapping[str, RunSummary], arms: Sequence[Arm]) -> list[str]:
    (draws,) = reader.rows(
        "SELECT count(*) FILTER (round > 1) AS again, count(*) FILTER (round > 1 AND evaluation IS NOT NULL) AS fresh "
        "FROM rounds WHERE run = $run",
        {"run": runs.best_of},
    )
    unscored = parts[runs.scores].outcomes["error"] if runs.scores else 0
    targeted, cached = parts[runs.targeted], parts[runs.first].spend.cached_calls
    blind, repairs = sum(targeted.blind_repairs.values()), sum(targeted.repairs.values())
    possible = {
        "The cap left no room for a second attempt, so the arms cannot differ.": not draws["again"],
        "Every blind draw repeated the first: the generator does not sample, so the comparison is unfair to the blind "
        "arms.": draws["again"] and not draws["fresh"],
        f"The held-out evaluators broke on {unscored} candidates, which count as not accepted.": unscored,
        f"{blind:,} of the {repairs:,} targeted repairs were blind retries, since the step read no feedback.": blind,
        f"The first attempts took {cached:,} of their calls from the cache, so every arm's cost is too low.": cached,
        "No cost was metered in any arm, so the arms are not compared at the same spend.": not any(
            arm.cost for arm in arms
        ),
    }
    return [warning for warning, applies in possible.items() if applies]


def study_report(reader: Reader, runs: StudyRuns) -> Study:
    spec = stored_spec(reader, runs.first)
    in_tokens = spec.budget.trial_tokens is not None
    courses = _courses(reader, runs, in_tokens)
    field = spec.suite.get("cluster")
    comparer = Comparer(
        {c.id: as_text(c.fields.get(field)) for c in stored_cases(reader, runs.first)} if field else None
    )
    blind: tuple[ArmName, ...] = ("blind_retry", "best_of_n")
    parts = {part.run: part for part in summaries(reader, [run for run in dict(runs).values() if run])}
    arms = tuple(comparer.arm(name, arm, courses["no_repair"]) for name, arm in courses.items())
    return Study(
        study=runs.first,
        suite=spec.suite["name"],
        trials=len(courses["no_repair"]),
        unit="tokens" if in_tokens else "usd",
        cap=(spec.budget.trial_tokens if in_tokens else spec.budget.trial) or 0,
        arms=arms,
        targeted=tuple(comparer.duel(name, courses[name], courses["targeted"]) for name in blind),
        warnings=(*_warnings(reader, runs, parts, arms), *parts[runs.first].trust.notes()),
        usd=sum(part.spend.usd for part in parts.values()),
        unpriced_calls=sum(part.spend.unpriced_calls for part in parts.values()),
        runs=runs,
    )
