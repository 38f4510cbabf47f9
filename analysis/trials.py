"""A run's trials: one line for each, or one trial's whole story."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import JsonValue

from redraft.contracts.base import Contract
from redraft.contracts.errors import BadInput, suggest
from redraft.contracts.findings import Evaluation, Finding
from redraft.contracts.records import Round
from redraft.contracts.routes import RepairName
from redraft.contracts.trial import Outcome
from redraft.ledger.reader import Reader, Row
from redraft.ledger.recall import stored_trials

_PAGE = 5000


class TrialFinding(Finding):
    round: int
    held_out: bool = False


class TrialResult(Contract):
    case: str
    trial: int
    outcome: Outcome
    reason: str | None
    detail: str | None
    output: str | None
    """The best candidate's artifact. It passed only if the outcome is `accepted`."""
    round: int | None
    """The round that made `output`."""
    repairs: tuple[RepairName, ...]
    findings: tuple[TrialFinding, ...]
    """Of every round in order, then the held-out ones."""
    usd: float


class CallRecord(Contract):
    call: str
    round: int
    purpose: str
    role: str
    model: str
    state: str
    held_usd: float
    usd: float
    tokens: int
    seconds: float | None
    error: str | None
    request: JsonValue
    reply: JsonValue


class TrialStory(TrialResult):
    fields: dict[str, Any]
    rounds: tuple[Round, ...]
    holdout: Evaluation | None
    calls: tuple[CallRecord, ...]


def _result(row: Row) -> TrialResult:
    findings = [
        {**finding, "round": found["round"]}
        for found in row["found"] or ()
        for finding in json.loads(found["findings"])
    ]
    held_out = json.loads(row["holdout"] or "{}").get("findings", ())
    return TrialResult.model_validate(
        {
            **{key: row[key] for key in ("trial", "reason", "detail", "output", "round")},
            "case": row["case_id"],
            "outcome": row["outcome"] or "not_run",
            "repairs": json.loads(row["repairs"]),
            "findings": [*findings, *({**finding, "round": row["round"], "held_out": True} for finding in held_out)],
            "usd": (row["nanousd"] or 0) / 1e9,
        }
    )


def _rows(reader: Reader, run: str, condition: str, names: Row, limit: int | None = None) -> list[Row]:
    return reader.rows(
        f"""
        WITH chosen AS (
            SELECT t.* EXCLUDE (checkpoint), position FROM trials t JOIN cases c ON (c.run, c.id) = (t.run, case_id)
            WHERE t.run = $run AND {condition} ORDER BY position, trial LIMIT $limit
        ), found AS (
            SELECT seq, list({{'round': round, 'findings': evaluation ->> 'findings'}} ORDER BY round) AS found
            FROM rounds WHERE run = $run AND evaluation IS NOT NULL AND seq IN (SELECT seq FROM chosen) GROUP BY seq
        ), spent AS (SELECT seq, sum(nanousd) AS nanousd FROM calls WHERE run = $run GROUP BY seq)
        FROM chosen LEFT JOIN found USING (seq) LEFT JOIN spent USING (seq) ORDER BY position, trial
        """,
        {"run": run, "limit": limit, **names},
    )


def trial_results(reader: Reader, run: str) -> Iterator[TrialResult]:
    """In the order of the cases' file."""
    start = 0
    while rows := _rows(
        reader, run, "position >= $start AND position < $start + $page", {"start": start, "page": _PAGE}
    ):
        yield from map(_result, rows)
        start += _PAGE


def notable_trials(reader: Reader, run: str, limit: int) -> list[TrialResult]:
    """The first few that were repaired, or ended without being accepted."""
    return [_result(row) for row in _rows(reader, run, "(outcome != 'accepted' OR repairs != '[]')", {}, limit)]


def failed_trials(reader: Reader, run: str, limit: int) -> list[TrialResult]:
    """The first few that ended without being accepted."""
    return [_result(row) for row in _rows(reader, run, "outcome != 'accepted'", {}, limit)]


def stories(reader: Reader, run: str, case: str) -> list[TrialStory]:
    """One for each trial of the case."""
    rows = _rows(reader, run, "case_id = $case", {"case": case})
    if not rows:
        known = reader.rows("SELECT id FROM cases WHERE run = $run ORDER BY position LIMIT 20000", {"run": run})
        raise BadInput(f"Run {run} has no case '{case}'. {suggest(case, (row['id'] for row in known))}")
    records = {record.seq: record for record in stored_trials(reader, run, [row["seq"] for row in rows])}
    return [
        TrialStory(
            **dict(_result(row)),
            fields=records[row["seq"]].case.fields,
            rounds=records[row["seq"]].rounds,
            holdout=Evaluation.model_validate_json(row["holdout"]) if row["holdout"] else None,
            calls=tuple(_calls(reader, run, row["seq"])),
        )
        for row in rows
    ]


def _calls(reader: Reader, run: str, seq: int) -> Iterator[CallRecord]:
    for row in reader.rows(
        "SELECT call, round, purpose, role, model, state, held_nanousd / 1e9 AS held_usd, nanousd / 1e9 AS usd, "
        "tokens, seconds, error, request, reply FROM calls WHERE run = $run AND seq = $seq ORDER BY created_at",
        {"run": run, "seq": seq},
    ):
        yield CallRecord.model_validate(
            {**row, **{key: json.loads(row[key] or "null") for key in ("request", "reply")}}
        )
