"""What waits for a reviewer: escalations first, then a sample of the trials that the loop decided by itself."""

from typing import Literal

from redraft.analysis.counting import STANDINGS, WORKING_KINDS
from redraft.contracts.base import Contract
from redraft.contracts.errors import BadInput
from redraft.ledger.reader import Reader

SAMPLE_SIZE = 3
"""From each stratum: accepted or rejected, by the class of the first failure."""
_LARGEST_SAMPLE = 1000

_NEWEST_RUNS = "SELECT arg_max(id, created_at) FROM runs WHERE kind = 'run' AND status != 'running' GROUP BY suite"
_GIVEN_RUN = f"SELECT id FROM runs WHERE id = $run AND kind IN {WORKING_KINDS} AND status != 'running'"


class QueueItem(Contract):
    run: str
    seq: int
    suite: str
    case: str
    trial: int
    source: Literal["escalation", "sample"]
    detail: str | None
    """Why it is here. None for a sample, whose verdict is hidden."""
    output: str | None
    """Its start."""


class Queue(Contract):
    escalations: int
    samples: int
    items: tuple[QueueItem, ...]


def _samples(runs: str, size: int) -> str:
    """Those that are decided keep their places in the draw, so that a sample comes to an end."""
    return f"""
        SELECT run, seq FROM (
            SELECT run, unnest(min_by(seq, hash(run, seq), {size})) AS seq
            FROM (FROM trials WHERE run IN ({runs}) AND outcome IN ('accepted', 'rejected') AND output NOT NULL)
            JOIN (SELECT run, seq, failures FROM rounds WHERE run IN ({runs}) AND round = 1) USING (run, seq)
            ANTI JOIN reviews USING (run, seq)
            GROUP BY run, outcome,
                coalesce(if(outcome = 'rejected', holdout, NULL) ->> '$.findings[0].failure', failures ->> 0)
        ) ANTI JOIN decisions USING (run, seq)
    """


def review_queue(
    reader: Reader, run: str | None = None, sample: int = SAMPLE_SIZE, offset: int = 0, limit: int | None = None
) -> Queue:
    """Without `run`: the escalations of all runs, and a sample of each suite's newest."""
    if not 0 <= sample <= _LARGEST_SAMPLE:
        raise BadInput(f"The sample is from 0 to {_LARGEST_SAMPLE:,} trials of each kind, and not {sample}.")
    samples = f"UNION ALL SELECT *, 'sample' FROM ({_samples(_GIVEN_RUN if run else _NEWEST_RUNS, sample or 1)})"
    # Samples are shuffled, since their order must not give their verdicts away.
    order = "source, created_at DESC, if(source = 'sample', hash(seq, run), seq)"
    (row,) = reader.rows(
        f"""
        WITH waiting AS MATERIALIZED (
            SELECT run, seq, source, suite, created_at FROM (
                SELECT run, seq, 'escalation' AS source FROM ({STANDINGS})
                WHERE state = 'open' AND ($run IS NULL OR run = $run) {samples * (sample > 0)}
            ) JOIN runs ON id = run
        )
        SELECT
            (SELECT count(*) FROM waiting WHERE source = 'escalation') AS escalations,
            (SELECT count(*) FROM waiting WHERE source = 'sample') AS samples,
            list({{
                run: run, seq: seq, suite: suite, "case": case_id, trial: trial, source: source, output: output[:300],
                detail: if(source = 'escalation', coalesce(returned, why), NULL)
            }} ORDER BY {order}) AS items
        FROM (FROM waiting ORDER BY {order} LIMIT $limit OFFSET $offset)
        JOIN (SELECT run, seq, case_id, trial, output FROM trials) USING (run, seq)
        LEFT JOIN (SELECT run, seq, any_value(detail) AS why FROM reviews GROUP BY ALL) USING (run, seq)
        LEFT JOIN (
            SELECT run, seq, reviewer || '''s ' || action || ' was not accepted' AS returned FROM reviewed
        ) USING (run, seq)
        """,
        {"run": run, "offset": offset, "limit": limit},
    )
    return Queue(escalations=row["escalations"], samples=row["samples"], items=row["items"] or ())
