"""What each arm of a study would have answered, and at what cost, after each of its rounds."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass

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
