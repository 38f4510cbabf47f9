"""Does each route work? What its repairs mended, broke and cost."""

from redraft.analysis.counting import begun, tallies
from redraft.analysis.rates import TrialRate
from redraft.contracts.base import Contract
from redraft.contracts.routes import RepairName
from redraft.ledger.reader import Reader

_FINDINGS = '"findings": [{"check": "VARCHAR", "failure": "VARCHAR"}]'
_EVALUATION = f"""'{{"verdicts": [{{"check": "VARCHAR", "status": "VARCHAR"}}], {_FINDINGS}}}'"""
_DECISION = f"""'{{"repair": "VARCHAR", "base_round": "INTEGER", {_FINDINGS}}}'"""

# One row for each round after a trial's first, beside the round that it started from. A repair whose step broke made
# no round, and is here all the same.
LATER_ROUNDS = f"""
    WITH trial AS ({begun()}), stored AS (
        SELECT seq, unit, round, error, rounds, from_json(evaluation, {_EVALUATION}) AS seen,
            from_json(decision, {_DECISION}) AS ask, decision ->> 'outcome' AS ending, decision ->> 'do' AS next
        FROM trial JOIN rounds USING (run, seq) WHERE rounds > 1 OR error
    )
    SELECT
        before.seq, before.unit, before.round + 1 AS round, before.ask, after.seen,
        after.round IS NULL OR after.ending IS NOT DISTINCT FROM 'error' AS error,
        coalesce(list_has_any(
            [v.check FOR v IN base.seen.verdicts IF v.status = 'pass'],
            [v.check FOR v IN after.seen.verdicts IF v.status != 'pass']
        ), false) AS broke
    FROM stored before
    LEFT JOIN stored after ON (after.seq, after.round) = (before.seq, before.round + 1)
    JOIN stored base ON (base.seq, base.round) = (before.seq, coalesce(before.ask.base_round, before.round))
    WHERE after.round IS NOT NULL OR (before.error AND before.next = 'repair')
"""

# A check that a gate cut off has no finding, but has not been passed either.
_BY_CLASS = f"""
    SELECT seq, unit, round, error, broke, failure, ask.repair AS repair, classes, coalesce(
        list_has_all([v.check FOR v IN seen.verdicts], [f.check FOR f IN ask.findings IF f.failure = failure])
        AND NOT list_has_any(seen.findings, [f FOR f IN ask.findings IF f.failure = failure]), false) AS removed
    FROM (
        SELECT *, unnest(failures) AS failure, len(failures) AS classes
        FROM (SELECT *, list_distinct([f.failure FOR f IN ask.findings]) AS failures FROM ({LATER_ROUNDS}))
    )
"""


class RouteRecord(Contract):
    failure: str
    repair: RepairName
    fired: int
    removed: TrialRate
    """The checks that it answered ran again, and had no finding of this class."""
    broke: TrialRate
    """A check that the repaired candidate had passed did not pass now."""
    usd: float
    """Of the whole round, judges included. A repair that answers several classes is divided among them."""
    tokens: int


def route_records(reader: Reader, run: str) -> list[RouteRecord]:
    """The most used first."""
    found = tallies(
        reader,
        "SELECT failure, repair, unit, error, unnest(['removed', 'broke']) AS effect, "
        f"unnest([removed, broke]) AS passed FROM ({_BY_CLASS})",
        ("failure", "repair", "effect"),
        {"run": run},
    )
    costs = reader.rows(
        f"""
        SELECT failure, repair, count(*) AS fired, coalesce(sum(nanousd / classes), 0) / 1e9 AS usd,
            coalesce(sum(tokens / classes), 0)::BIGINT AS tokens
        FROM ({_BY_CLASS}) LEFT JOIN (
            SELECT seq, round, sum(nanousd) AS nanousd, sum(tokens) AS tokens
            FROM calls WHERE run = $run AND round > 1 AND role != 'holdout' GROUP BY ALL
        ) USING (seq, round) GROUP BY ALL ORDER BY fired DESC, failure, repair
        """,
        {"run": run},
    )
    return [
        RouteRecord(
            **row,
            removed=found[row["failure"], row["repair"], "removed"].rate(),
            broke=found[row["failure"], row["repair"], "broke"].rate(),
        )
        for row in costs
    ]
