"""How one set of prompts did on each case, as read from a run."""

from collections.abc import Iterable
from dataclasses import dataclass

from redraft.analysis.shared_sql import DECIDED
from redraft.contracts.candidate import Case
from redraft.contracts.findings import Evaluation, Finding
from redraft.contracts.money import Amount
from redraft.contracts.suite import Suite
from redraft.ledger.reader import Reader
from redraft.ledger.recall import records_of, require_content, round_costs, stored_cases


@dataclass(frozen=True)
class Result:
    case: Case
    is_decided: bool
    """False where a provider, a check or a judge broke, so that the prompts were neither right nor wrong."""
    right_at_once: bool
    right: bool
    """Whether the answer was right in the end, after any repairs."""
    is_held_out: bool
    """Whether a held-out check or judge had a say in it."""
    repairs: int
    cost: Amount
    """The cost of its rounds, without held-out judges. A reused reply counts at what was paid for it."""
    output: str
    """The first attempt's output. The findings are of that attempt too."""
    findings: tuple[Finding, ...]


def _for_the_rewriter(findings: Iterable[Finding], suite: Suite) -> tuple[Finding, ...]:
    """The findings, hard ones first. A reference that is kept from repairs by default may teach a rule all the same."""
    known = {check.id for _, check in suite.placed_checks() if not check.is_secret}
    shown = (each.model_copy(update={"withheld": False}) if each.check in known else each for each in findings)
    return tuple(sorted((each for each in shown if not each.advisory), key=lambda each: each.soft))


def results_of(reader: Reader, run: str, suite: Suite) -> dict[str, Result]:
    """The results of a run that has one trial of each case, by the case's id."""
    require_content(reader, run, of_all=True)
    query = f"SELECT case_id, outcome, {DECIDED} AS decided, holdout FROM trials WHERE run = $run"
    trials = {row["case_id"]: row for row in reader.rows(query, {"run": run})}
    rounds = {record.case.id: record.rounds for record in records_of(reader, run)}
    costs, results = round_costs(reader, run), {}
    for case in stored_cases(reader, run):
        trial, attempts = trials[case.id], rounds.get(case.id, ())
        first = attempts[0].evaluation if attempts else None
        held_out = Evaluation.model_validate_json(trial["holdout"]) if trial["holdout"] else None
        findings = [*(first.findings if first else ()), *(held_out.findings if held_out and len(attempts) == 1 else ())]
        made = attempts[0].candidate.outputs if attempts else {}
        outputs = [made[step] for step in suite.graph.order if step in made]  # a failed check cuts off the later ones
        right = trial["outcome"] == "accepted"
        results[case.id] = Result(
            case=case,
            is_decided=bool(trial["decided"]),
            # A run that only grades accepts a score which the loop would have repaired.
            right_at_once=right and len(attempts) == 1 and bool(first and first.score >= suite.stop.target),
            right=right,
            is_held_out=bool(held_out and any(not verdict.soft for verdict in held_out.verdicts)),
            repairs=max(0, len(attempts) - 1),
            cost=Amount.total(costs[case.id, 1].values()),
            output=outputs[-1].text if outputs else "",
            findings=_for_the_rewriter(findings, suite),
        )
    return results
