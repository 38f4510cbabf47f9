"""Reads what an arm had spent and answered after each attempt, and cuts one arm back to another's mean cost."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, NamedTuple, Self

from redraft.analysis.shared_sql import SATISFIED_THE_LOOP
from redraft.contracts.base import Contract
from redraft.contracts.controller import Policy, decide
from redraft.contracts.money import NANO, Amount
from redraft.contracts.records import RunSpec, TrialRecord
from redraft.contracts.suite import Suite
from redraft.contracts.trial import Draft, Drafted, Evaluate, Evaluated, Repair, TrialState
from redraft.ledger.reader import Reader
from redraft.ledger.recall import records_of, round_costs, stored_spec

TrialKey = tuple[str, int]
Unit = Literal["usd", "tokens"]


class ArmsPlan(Contract):
    """What a study or a tuning stores with its first run, so that a resume or a report knows its arms."""

    @classmethod
    def of(cls, first: RunSpec) -> Self:
        assert first.group and first.group.plan
        return cls.model_validate_json(first.group.plan)


@dataclass(frozen=True)
class Trajectory:
    """One trial under one policy: the cost so far, and whether the answer is right, after each attempt."""

    costs: list[float]
    accepted: list[bool]
    ended_in_error: bool = False
    amounts: Sequence[Amount] = ()
    """The same costs as `costs`, in both dollars and tokens."""
    state: TrialState | None = None
    """The controller's state when the trial ended."""

    @property
    def passed_gates(self) -> bool:
        return bool(self.state and self.state.best and self.state.best.evaluation.valid)

    def after(self, rounds: int) -> tuple[float, bool]:
        """The cost and the result, had the trial been allowed only so many rounds."""
        point = min(rounds, len(self.costs)) - 1
        return self.costs[point], self.accepted[point]


Trajectories = Mapping[TrialKey, Trajectory]


def in_unit(trajectories: Trajectories, unit: Unit) -> Trajectories:
    return {
        key: replace(
            trajectory, costs=[each.tokens if unit == "tokens" else each.nanousd / NANO for each in trajectory.amounts]
        )
        for key, trajectory in trajectories.items()
    }


def replay(
    policy: Policy, record: TrialRecord, first_cost: Amount, costs: Mapping[int, Amount], passing: Set[str]
) -> Trajectory:
    """Feeds stored rounds to the controller for as long as this policy asks for another. Costs are in tokens."""
    state, spent, failed = TrialState(), first_cost, False
    points: list[tuple[Amount, bool]] = []

    def note() -> None:
        points.append((spent, bool(state.best and f"{record.case.id}:{state.best.evaluation.candidate}" in passing)))

    def trajectory() -> Trajectory:
        amounts = [amount for amount, _ in points]
        return Trajectory([each.tokens for each in amounts], [right for _, right in points], failed, amounts, state)

    for round_ in record.rounds:
        state, action = decide(policy, state, Drafted(candidate=round_.hash, steps=tuple(round_.candidate.outputs)))
        if isinstance(action, Evaluate):
            if round_.evaluation is None:
                break
            state, action = decide(policy, state, Evaluated(evaluation=round_.evaluation))
        spent = spent.plus(costs.get(round_.number, Amount()))
        if not (isinstance(action, Repair) and action.repair == "fix"):
            note()
        if not isinstance(action, Draft | Repair):
            return trajectory()
    # The cap or an error ended it midway. That round's calls are still paid for.
    spent, failed = Amount.total([first_cost, *costs.values()]), isinstance(record.checkpoint.action, Draft | Repair)
    note()
    return trajectory()


def trajectories_of(
    reader: Reader, run: str, passing: Set[str], read_as: Literal["retry", "once"] | None = None
) -> Trajectories:
    """The run's trials under its own policy, or as if it had stopped at the first pass (`retry`) or attempt (`once`).

    `passing` names the candidates that are right. A first attempt that gave no output counts as a wrong answer.
    """
    spec = stored_spec(reader, run)
    policy = Policy.of(Suite.stored(spec.suite), spec.contract_version, spec.options.strategy)
    if read_as:
        once = replace(policy, strategy="targeted", mode="grade")
        policy = once if read_as == "once" else replace(policy, strategy="retry")
    first = spec.goes_on_from
    first_costs, costs = round_costs(reader, first) if first else {}, round_costs(reader, run, seeded=bool(first))
    errors = reader.rows("SELECT seq FROM trials WHERE run = $run AND outcome = 'error'", {"run": run})
    broken, trajectories = {row["seq"] for row in errors}, _unanswered(reader, first or run)
    for record in records_of(reader, run, with_blanked=True):
        key = (record.case.id, record.trial)
        trajectory = replay(policy, record, Amount.total(first_costs.get(key, {}).values()), costs[key], passing)
        trajectories[key] = replace(trajectory, ended_in_error=trajectory.ended_in_error and record.seq in broken)
    return trajectories


def _unanswered(reader: Reader, run: str) -> dict[TrialKey, Trajectory]:
    """Every trial of a run of first attempts, as it would count if that attempt had given no output."""
    costs, trajectories = round_costs(reader, run), {}
    for row in reader.rows("SELECT case_id, trial, outcome FROM trials WHERE run = $run", {"run": run}):
        spent = Amount.total(costs[key := (row["case_id"], row["trial"])].values())
        trajectories[key] = Trajectory([spent.tokens], [False], row["outcome"] != "stopped", [spent])
    return trajectories


def held_out_scores(reader: Reader, first: str) -> dict[str, bool]:
    """Whether each candidate is right, by `case:hash`. The first run's own verdicts are not paid for again."""
    rows = reader.rows(
        "SELECT if(run = $first, case_id || ':' || (holdout ->> 'candidate'), case_id) AS name, outcome, "
        "json_array_length(holdout, '$.verdicts') > 0 AS is_checked "
        f"FROM trials JOIN runs ON runs.id = trials.run WHERE (run = $first AND {SATISFIED_THE_LOOP}) "
        "OR (parent = $first AND kind = 'study_scores' AND outcome NOT NULL) ORDER BY runs.created_at, seq",
        {"first": first},
    )
    # A candidate whose held-out checks were all skipped has not been shown to be right.
    return {row["name"]: row["outcome"] == "accepted" and bool(row["is_checked"]) for row in rows}


class CurvePoint(Contract):
    cost: float
    """The mean cost of a trial."""
    acceptance: float


class AtSpend(NamedTuple):
    cost: float
    accepted: Mapping[TrialKey, float]
    """Each trial's contribution to the arm's acceptance, which is their mean."""


def curve(trajectories: Trajectories) -> list[CurvePoint]:
    """The arm's mean cost and acceptance, had it stopped after each attempt.

    A limit on cost would not do: it drops the rounds that turned out expensive, which are those that reached a judge.
    """
    points = []
    for rounds in range(1, max(len(trajectory.costs) for trajectory in trajectories.values()) + 1):
        costs, accepted = zip(*(trajectory.after(rounds) for trajectory in trajectories.values()), strict=True)
        points.append(CurvePoint(cost=fmean(costs), acceptance=fmean(accepted)))
    return points


def at_spend_of(trajectories: Trajectories, other: Trajectories) -> AtSpend:
    """The arm, cut back to the other's mean cost if it cost more: a random share of trials gets the last round."""
    points, spend = curve(trajectories), fmean(trajectory.costs[-1] for trajectory in other.values())
    rounds = max(1, bisect_right([point.cost for point in points], spend))
    if rounds == len(points) or spend < points[0].cost:
        return AtSpend(
            points[rounds - 1].cost, {key: trajectory.after(rounds)[1] for key, trajectory in trajectories.items()}
        )
    low, high = points[rounds - 1 : rounds + 1]
    share = (spend - low.cost) / (high.cost - low.cost)
    slope = (high.acceptance - low.acceptance) / (high.cost - low.cost)
    accepted = {}
    for key, trajectory in trajectories.items():
        pairs = zip(trajectory.after(rounds), trajectory.after(rounds + 1), strict=True)
        cost, chance = (without + share * (with_round - without) for without, with_round in pairs)
        # The delta method: this term sums to zero, and carries the uncertainty of both arms' costs into the interval.
        accepted[key] = chance - slope * (cost - other[key].costs[-1])
    return AtSpend(spend, accepted)
