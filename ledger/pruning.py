"""Which old runs can go, and removing them."""

from collections import defaultdict

from redraft.contracts.base import Contract
from redraft.contracts.run_kinds import kind_has
from redraft.ledger.database import Database
from redraft.ledger.operations import Prune
from redraft.ledger.pictures import remove_unused_pictures
from redraft.ledger.reader import GROUP, Reader, Row
from redraft.ledger.totals import DAY_SECONDS, timestamp

_TABLES = (
    "cases",
    "leases",
    "trials",
    "rounds",
    "reviews",
    "feedback",
    "holds",
    "settlements",
    "requests",
    "replies",
    "enclosures",
    "accounts",
)

_RUNS = f"""
    SELECT id AS run, suite, kind, parent, trials, created_at, coalesce(nanousd, 0) AS nanousd,
        coalesce(account, {GROUP}) AS grouped, enclosing,
        coalesce(ended_at, created_at) < $before::TIMESTAMP AS is_old,
        CASE
            WHEN status = 'running' THEN 'it is running'
            WHEN last_charged >= $today::DATE THEN 'it has spend of today'
            WHEN id IN (SELECT unnest([run, seen_run, followed_by]) FROM decisions) THEN 'a reviewer decided on it'
            WHEN id IN (SELECT id FROM documents WHERE kind = 'calibration') THEN 'a calibration rests on it'
            WHEN id IN (SELECT body ->> '$.bound.run' FROM documents WHERE kind = 'bound_tuning')
                THEN 'an error bound rests on it'
            WHEN list_contains($baselines::VARCHAR[], id) THEN 'it is the baseline of later runs'
            WHEN {kind_has("whole_suite")} AND NOT $forget_seen
                AND suite IN (SELECT suite FROM runs WHERE (spec ->> '$.suite.cases.unseen') = 'true')
                THEN 'its suite takes only unseen cases, and would pay for these again'
        END AS kept_because
    FROM runs
    LEFT JOIN (SELECT run AS id, sum(nanousd) AS nanousd, max(day) AS last_charged FROM charges GROUP BY 1) USING (id)
    LEFT JOIN (SELECT run AS id, account FROM accounts) USING (id)
    LEFT JOIN (SELECT run AS id, list(DISTINCT outer_run) AS enclosing FROM enclosures GROUP BY 1) USING (id)
    ORDER BY created_at
"""


class OldRun(Contract):
    run: str
    suite: str
    kind: str
    trials: int
    created_at: str
    nanousd: int
    kept_because: str | None
    """Why the run must stay, or None if it can go."""


def _needs(rows: dict[str, Row]) -> dict[str, set[str]]:
    """For each run, those that must stay while it does.

    Reports read from a run to its parent and back, and the runs of a group or an account share one budget.
    """
    needs: defaultdict[str, set[str]] = defaultdict(set)
    first_of: dict[str, str] = {}
    for run, row in rows.items():
        for other in (row["parent"], row["grouped"] and first_of.setdefault(row["grouped"], run)):
            if other in rows:
                needs[run].add(other)
                needs[other].add(run)
        for outer in row["enclosing"] or ():  # its calls count against that run's budget
            needs[outer].add(run)
    return needs


def old_runs(reader: Reader, ask: Prune, now: float) -> list[OldRun]:
    """The runs that ended long enough ago, oldest first, each with any reason why it must stay."""
    before = timestamp(max(0, now - ask.days * DAY_SECONDS))
    names = {"before": before, "today": timestamp(now)[:10], "forget_seen": ask.forget_seen, "baselines": ask.baselines}
    rows = {row["run"]: row for row in reader.rows(_RUNS, names)}
    needs = _needs(rows)
    staying = [run for run, row in rows.items() if row["kept_because"] or not row["is_old"]]
    causes = {run: run for run in staying}
    while staying:
        for other in needs[run := staying.pop()] - causes.keys():
            causes[other] = causes[run]
            rows[other]["kept_because"] = f"it belongs with run {causes[run]}"
            staying.append(other)
    return [OldRun(**{name: row[name] for name in OldRun.model_fields}) for row in rows.values() if row["is_old"]]


def remove_runs(database: Database, runs: list[str]) -> None:
    for table, column in (("runs", "id"), *((table, "run") for table in _TABLES)):
        database.execute(f"DELETE FROM {table} WHERE {column} IN (SELECT unnest($runs::VARCHAR[]))", {"runs": runs})
    database.execute(
        "DELETE FROM documents "
        "WHERE kind IN ('labels', 'calibration_report', 'batch', 'picture_use', 'gates', 'gate_settings', "
        "'comparisons', 'choice', 'improvement') "
        "AND key IN (SELECT unnest($runs::VARCHAR[]))",
        {"runs": runs},
    )
    remove_unused_pictures(database)
