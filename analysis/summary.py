"""A run in a few figures."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import get_args

from redraft.analysis.counting import Tallies, begun, tallies
from redraft.analysis.rates import TrialRate
from redraft.analysis.spend import SPEND_COLUMNS, Spend
from redraft.analysis.trust import Trust, trust_in
from redraft.contracts.base import Contract
from redraft.contracts.money import Budget
from redraft.contracts.records import RunSpec, RunStatus
from redraft.contracts.routes import RepairName
from redraft.contracts.trial import Outcome
from redraft.ledger.reader import Reader, Row


class JudgeReplies(Contract):
    judge: str
    replies: int
    unreadable: int


class RunSummary(Contract):
    run: str
    suite: str
    kind: str
    parent: str | None
    status: RunStatus
    reason: str | None
    """Why it is not finished."""
    trials: int
    outcomes: dict[Outcome, int]
    """They add up to `trials`. A trial that has not ended counts as `not_run`."""
    pass_rate: TrialRate
    """Over the trials that were begun, errors included."""
    first_pass_rate: TrialRate
    """Accepted with no repair."""
    repairs: dict[RepairName, int]
    spend: Spend
    budget: Budget
    unpriced_models: tuple[str, ...]
    """`spend.usd` leaves these out."""
    judges: tuple[JudgeReplies, ...]
    trust: Trust
    oracle_assisted: bool
    contract_version: str
    steps_version: str
    created_at: datetime
    ended_at: datetime | None
    prefect_url: str | None


def summaries(reader: Reader, run: str | None = None) -> list[RunSummary]:
    """Of one run, or of all, newest first."""
    names = {"run": run} if run else {}

    def by_run(select: str, source: str, condition: str = "true") -> dict[str, list[Row]]:
        found = defaultdict(list)
        scope = "run = $run" if run else "true"
        for row in reader.rows(f"SELECT run, {select} FROM {source} WHERE {scope} AND {condition} GROUP BY ALL", names):
            found[row.pop("run")].append(row)
        return found

    runs = reader.rows(f"FROM runs WHERE {'id = $run' if run else 'true'} ORDER BY created_at DESC", names)
    trials = by_run("outcome, count(*) AS n", "trials")
    passes = tallies(
        reader,
        "SELECT run, unit, error, unnest(['first', 'final']) AS stage, unnest([at_once, accepted]) AS passed "
        f"FROM ({begun('run = $run' if run else 'true')})",
        ("run", "stage"),
        names,
    )
    repairs = by_run("repair, count(*) AS n", "rounds", "repair IS NOT NULL")
    spend = by_run(SPEND_COLUMNS, "calls")
    judges = by_run(
        "regexp_extract(purpose, ':([^/]*)', 1) AS judge, count(*) AS replies, "
        "count(*) FILTER (NOT usable) AS unreadable",
        "calls",
        "purpose LIKE 'judge:%' AND usable IS NOT NULL",
    )
    return [
        _summary(reader, row, passes, *(part[row["id"]] for part in (trials, repairs, spend, judges))) for row in runs
    ]


def summary(reader: Reader, run: str) -> RunSummary:
    return summaries(reader, run)[0]


def _summary(
    reader: Reader,
    run: Row,
    passes: Tallies,
    trials: list[Row],
    repairs: list[Row],
    spend: list[Row],
    judges: list[Row],
) -> RunSummary:
    outcomes: Counter[Outcome] = Counter()
    for group in trials:
        outcomes[group["outcome"] or "not_run"] += group["n"]
    first, final = (passes[run["id"], stage].rate() for stage in ("first", "final"))
    spec = RunSpec.model_validate_json(run.pop("spec"))
    return RunSummary(
        trust=trust_in(reader, run["id"], spec),
        run=run.pop("id"),
        **run,
        outcomes={outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        pass_rate=final,
        first_pass_rate=first,
        repairs=dict.fromkeys(get_args(RepairName), 0) | {row["repair"]: row["n"] for row in repairs},
        spend=Spend(**spend[0]) if spend else Spend(),
        budget=spec.budget,
        unpriced_models=tuple(name for name, price in spec.prices.items() if price is None),
        judges=tuple(JudgeReplies(**row) for row in sorted(judges, key=lambda row: row["judge"])),
        oracle_assisted=spec.oracle_assisted,
    )
