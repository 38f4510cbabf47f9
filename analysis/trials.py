"""A run's trials: one line for each, or one trial's whole story."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from pydantic import JsonValue

from redraft.analysis.spend import unpriced
from redraft.analysis.wording import cost_text
from redraft.contracts.base import Contract
from redraft.contracts.errors import BadInput, suggest
from redraft.contracts.findings import Evaluation, Finding
from redraft.contracts.records import Round
from redraft.contracts.review import ReviewAction, ReviewState
from redraft.contracts.routes import RepairName
from redraft.contracts.trial import Outcome
from redraft.ledger.reader import Reader, Row
from redraft.ledger.recall import stored_trials

_PAGE = 5000
# The view `calls` settles up a whole run before it picks any trial, which is too slow for a page.
_CHARGES = """
    SELECT any_value(seq) AS seq, arg_max(s.nanousd, number) AS nanousd
    FROM holds JOIN settlements s USING (run, call) WHERE run = $run AND seq IN (SELECT seq FROM chosen) GROUP BY call
"""
_CALLS = f"""
    WITH held AS MATERIALIZED (FROM holds WHERE run = $run AND {{among}})
    SELECT seq, call, round, purpose, role, model, nanousd / 1e9 AS held_usd, request, seconds, error, reply,
        coalesce(state, 'held') AS state, coalesce(billed, 0) / 1e9 AS usd, coalesce(used, 0) AS tokens,
        tokens AS held_tokens, coalesce({unpriced()}, false) AS unpriced
    FROM held LEFT JOIN (
        SELECT call, arg_max(state, number) AS state, arg_max(nanousd, number) AS billed, max(seconds) AS seconds,
            arg_max(tokens, number) AS used, arg_max(error, number) AS error, arg_max(reply, number) AS reply
        FROM settlements WHERE run = $run AND call IN (SELECT call FROM held) GROUP BY call
    ) USING (call) ORDER BY created_at
"""
_REVIEWS = """
    SELECT r.seq, {
        reviewer: reviewer, "at": created_at, action: action, state: state, note: note,
        output: if(state = 'accepted', coalesce(t.output, r.output), NULL)
    } AS review FROM reviewed r
    LEFT JOIN trials t ON (t.run, t.seq) = (followed_by, followed_seq)
    WHERE r.run = $run
"""


class TrialFinding(Finding):
    round: int
    held_out: bool = False


class TrialReview(Contract):
    """The decision that stands, and what came of it."""

    reviewer: str
    at: datetime
    action: ReviewAction
    state: ReviewState
    note: str | None
    output: str | None
    """What was accepted."""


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
    review: TrialReview | None = None
    """The other fields never include what a person decided."""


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
    held_tokens: int
    seconds: float | None
    error: str | None
    request: JsonValue
    reply: JsonValue
    unpriced: bool = False
    """Its cost is not known, though `usd` is 0."""


def cost_of(calls: Sequence[CallRecord]) -> str:
    cached = sum(call.state == "cached" for call in calls)
    return cost_text(sum(call.usd for call in calls), sum(call.unpriced for call in calls), cached)


class TrialStory(TrialResult):
    fields: dict[str, Any]
    rounds: tuple[Round, ...]
    holdout: Evaluation | None
    calls: tuple[CallRecord, ...]
    run: str
    seq: int
    has_ended: bool
    """False where a resume would take it up."""

    @property
    def kept(self) -> Round | None:
        return self.rounds[(self.round or 1) - 1] if self.rounds else None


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
            "review": row["review"],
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
        ), spent AS (SELECT seq, sum(nanousd) AS nanousd FROM ({_CHARGES}) GROUP BY seq)
        FROM chosen LEFT JOIN found USING (seq) LEFT JOIN spent USING (seq) LEFT JOIN ({_REVIEWS}) USING (seq)
        ORDER BY position, trial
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


def trial_seqs(reader: Reader, run: str, case: str) -> dict[int, int]:
    """Of the case's trials, by their numbers."""
    query = "SELECT trial, seq FROM trials WHERE run = $run AND case_id = $case ORDER BY trial"
    if not (rows := reader.rows(query, {"run": run, "case": case})):
        known = reader.rows("SELECT id FROM cases WHERE run = $run ORDER BY position LIMIT 20000", {"run": run})
        raise BadInput(f"Run {run} has no case '{case}'. {suggest(case, (row['id'] for row in known))}")
    return {row["trial"]: row["seq"] for row in rows}


def stories(reader: Reader, run: str, case: str) -> list[TrialStory]:
    """One for each trial of the case."""
    return stories_of(reader, run, list(trial_seqs(reader, run, case).values()))


def story_of(reader: Reader, run: str, seq: int) -> TrialStory:
    if not (found := stories_of(reader, run, [seq])):
        raise BadInput(f"Run {run} has no trial at place {seq}.")
    return found[0]


def stories_of(reader: Reader, run: str, seqs: Sequence[int]) -> list[TrialStory]:
    """In the order of the cases' file."""
    among = f"seq IN ({', '.join(map(str, map(int, seqs)))})"
    records, calls = {record.seq: record for record in stored_trials(reader, run, seqs)}, defaultdict(list)
    for row in reader.rows(_CALLS.format(among=among), {"run": run}):
        exchange = {key: json.loads(row[key] or "null") for key in ("request", "reply")}
        seq = row.pop("seq")
        calls[seq].append(CallRecord.model_validate(row | exchange))
    return [
        TrialStory(
            **dict(_result(row)),
            fields=records[row["seq"]].case.fields,
            rounds=records[row["seq"]].rounds,
            holdout=Evaluation.model_validate_json(row["holdout"]) if row["holdout"] else None,
            calls=tuple(calls[row["seq"]]),
            run=run,
            seq=row["seq"],
            has_ended=row["outcome"] is not None and not row["resumable"],
        )
        for row in _rows(reader, run, among, {})
    ]
