"""How a run did against the gates that its command was given, kept among the ledger's documents."""

from redraft.analysis.shared_sql import HAS_RESULTS, same_variant
from redraft.contracts.base import Contract
from redraft.ledger.reader import Reader

GATES = "gates"
"""The kind of document. Its key is the run's id."""

# A resume makes an earlier record out of date.
LATEST_RECORDS = f"""
    SELECT key AS run, arg_max(body, d.created_at) AS body FROM documents d JOIN runs ON runs.id = key
    WHERE d.kind = '{GATES}' AND d.created_at >= ended_at GROUP BY key
"""


class Gate(Contract):
    """Something that decides the exit status, such as `--min-pass`."""

    name: str
    met: bool
    message: str


class GateRecord(Contract):
    gates: tuple[Gate, ...]
    passed: bool
    """False too for a run that met its gates only because `--baseline last` was a run that had not."""


def did_not_pass(reader: Reader, run: str) -> bool:
    """False for a run that had no gates."""
    rows = reader.rows(f"SELECT body FROM ({LATEST_RECORDS}) WHERE run = $run", {"run": run})
    return bool(rows) and not GateRecord.model_validate_json(rows[0]["body"]).passed


def last_passed(reader: Reader, suite: str | None = None, besides: str | None = None) -> str | None:
    """The newest finished run that passed its gates. Until there is one, the newest that had none."""
    rows = reader.rows(
        f"""
        SELECT id FROM runs LEFT JOIN ({LATEST_RECORDS}) record ON record.run = id
        WHERE kind IN ('run', 'recheck') AND status = 'finished' AND {HAS_RESULTS} AND suite = coalesce($suite, suite)
            AND id IS DISTINCT FROM $besides AND coalesce((body ->> 'passed')::BOOLEAN, true)
            AND ($besides IS NULL OR {same_variant("$besides")})
        ORDER BY body IS NULL, created_at DESC LIMIT 1
        """,
        {"suite": suite, "besides": besides},
    )
    return str(rows[0]["id"]) if rows else None
