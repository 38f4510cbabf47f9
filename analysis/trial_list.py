"""A run's trials, filtered and a page at a time, and the paths that they took. It reads only narrow columns."""

import json
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from redraft.analysis.shared_sql import BLIND
from redraft.contracts.base import Contract
from redraft.contracts.review import ReviewState
from redraft.contracts.routes import RepairName
from redraft.contracts.trial import Outcome
from redraft.ledger.reader import Reader, Row

Mark = Literal["passed", "failed"]

_PREVIEW = 300
_FIRST_ROUNDS = "rounds WHERE run = $run AND round = 1"
_CHECKS = "CASE WHEN failed_at = 'check' THEN 'failed' WHEN valid NOT NULL THEN 'passed' END"
_JUDGES = "CASE WHEN failed_at = 'judge' THEN 'failed' WHEN valid AND failed_at IS NULL THEN 'passed' END"
_HELD_OUT = """
    CASE WHEN holdout IS NULL THEN NULL WHEN outcome IS DISTINCT FROM 'accepted' THEN 'failed'
    WHEN NOT contains(holdout::VARCHAR, '"skipped":') THEN 'passed' END
"""
_OUTCOME = "coalesce(outcome, 'not_run')"
_HELD_OUT_FAILURES = """if(contains(holdout::VARCHAR, '"failure"'), holdout, NULL) ->> '$.findings[*].failure'"""


class TrialFilter(Contract):
    q: str | None = None
    """Words in the case, the output or the reason."""
    outcome: Outcome | None = None
    failure: str | None = None
    """With `repair`, the class that it answered."""
    repair: RepairName | None = None
    nth: int | None = Field(default=None, ge=1, le=1000)
    """With `repair`, its place among the trial's repairs."""
    checks: Mark | None = None
    """Of the first attempt, as is `judges`."""
    judges: Mark | None = None
    held_out: Mark | None = None
    review: ReviewState | None = None

    def conditions(self) -> Iterator[tuple[str, Row]]:
        """On `trials`, each with its parameters."""
        for name, column in (("outcome", _OUTCOME), ("held_out", _HELD_OUT)):
            if value := getattr(self, name):
                yield f"{column} = ${name}", {name: value}
        for name, column in (("checks", _CHECKS), ("judges", _JUDGES)):
            if value := getattr(self, name):
                yield f"seq IN (SELECT seq FROM {_FIRST_ROUNDS} AND {column} = ${name})", {name: value}
        if self.repair:
            place = f" AND round = {self.nth + 1}" if self.nth else ""
            yield (
                f"seq IN (SELECT seq FROM rounds WHERE run = $run AND repair = $repair{place})",
                {"repair": self.repair},
            )
        if self.failure and self.repair:
            route = (
                "SELECT seq FROM rounds WHERE run = $run AND contains(decision::VARCHAR, $repair) "
                "AND (decision ->> 'repair') = $repair "
                "AND list_contains(decision ->> '$.findings[*].failure', $failure)"
            )
            yield f"seq IN ({route})", {"failure": self.failure}
        elif self.failure:
            in_loop = "SELECT seq FROM rounds WHERE run = $run AND contains(failures::VARCHAR, $quoted)"
            names = {"failure": self.failure, "quoted": json.dumps(self.failure)}
            yield f"(seq IN ({in_loop}) OR list_contains({_HELD_OUT_FAILURES}, $failure))", names
        if self.review:
            yield "seq IN (SELECT seq FROM reviewed WHERE run = $run AND state = $review)", {"review": self.review}
        if self.q:
            # A case is stored as JSON, where a quote in it is escaped. Its fields' names are not searched.
            in_case = (
                "SELECT id FROM cases WHERE run = $run AND if(contains(lower(fields::VARCHAR), lower($escaped)), "
                "contains(lower(array_to_string(fields -> '$.*', ' ')), lower($escaped)), false)"
            )
            in_trial = "contains(lower(concat_ws(' ', case_id, output, detail)), lower($q))"
            escaped = json.dumps(self.q, ensure_ascii=False)[1:-1]
            yield f"({in_trial} OR case_id IN ({in_case}))", {"q": self.q, "escaped": escaped}


class TrialLine(Contract):
    seq: int
    case: str
    trial: int
    outcome: Outcome
    detail: str | None
    output: str | None
    """Its start."""
    repairs: tuple[RepairName, ...]
    blind: tuple[int, ...]
    """The places among `repairs`, from 1, of those that were blind retries."""
    failures: tuple[str, ...]
    review: ReviewState | None


def trial_lines(reader: Reader, run: str, seqs: Sequence[int]) -> list[TrialLine]:
    """In the order of `seqs`."""
    if not seqs:
        return []
    among = f"run = $run AND seq IN ({', '.join(map(str, map(int, seqs)))})"
    rows = reader.rows(
        f"""
        SELECT seq, case_id AS "case", trial, {_OUTCOME} AS outcome, detail, output[:{_PREVIEW}] AS output, repairs,
            list_sort(list_distinct(list_concat(found, {_HELD_OUT_FAILURES}))) AS failures, state AS review,
            coalesce(blind, []) AS blind
        FROM (FROM trials WHERE {among})
        LEFT JOIN (
            SELECT seq, flatten(list(failures ->> '$[*]')) AS found, list(round - 1) FILTER ({BLIND}) AS blind
            FROM rounds WHERE {among} GROUP BY seq
        ) USING (seq)
        LEFT JOIN (SELECT seq, state FROM reviewed WHERE {among}) USING (seq)
        """,
        {"run": run},
    )
    lines = {row["seq"]: TrialLine(**row | {"repairs": json.loads(row["repairs"])}) for row in rows}
    return [lines[seq] for seq in seqs]


def matching_trials(reader: Reader, run: str, wanted: TrialFilter, offset: int, limit: int) -> tuple[list[int], int]:
    """A page of their `seq`s, and how many there are. Those that call for attention come first, then the repaired."""
    conditions = list(wanted.conditions())
    (row,) = reader.rows(
        f"""
        WITH found AS MATERIALIZED (
            SELECT seq, position, trial, CASE outcome WHEN 'error' THEN 0 WHEN 'accepted' THEN if(rounds > 1, 2, 3)
                ELSE if(outcome IS NULL, 4, 1) END AS urgency
            FROM trials JOIN (SELECT id AS case_id, position FROM cases WHERE run = $run) USING (case_id)
            WHERE {" AND ".join(["run = $run", *(condition for condition, _ in conditions)])}
        )
        SELECT (SELECT count(*) FROM found) AS total, list(seq ORDER BY urgency, position, trial) AS seqs
        FROM (FROM found ORDER BY urgency, position, trial LIMIT $limit OFFSET $offset)
        """,
        {"run": run, "offset": offset, "limit": limit, **{k: v for _, names in conditions for k, v in names.items()}},
    )
    return row["seqs"] or [], row["total"]


class Path(NamedTuple):
    """None is a stage that these trials did not go through."""

    checks: Mark | None
    judges: Mark | None
    repairs: tuple[RepairName, ...]
    held_out: Mark | None
    outcome: Outcome
    seqs: Sequence[int]
    """Empty unless asked for."""
    trials: int


def paths(reader: Reader, run: str, with_seqs: bool = False) -> list[Path]:
    rows = reader.rows(
        f"SELECT checks, judges, repairs, {_HELD_OUT} AS held_out, {_OUTCOME} AS outcome, count(*) AS trials "
        f"{', list(seq) AS seqs' * with_seqs} FROM trials "
        f"LEFT JOIN (SELECT seq, {_CHECKS} AS checks, {_JUDGES} AS judges FROM {_FIRST_ROUNDS}) USING (seq) "
        "WHERE run = $run GROUP BY ALL",
        {"run": run},
    )
    return [Path(**{"seqs": (), **row, "repairs": tuple(json.loads(row["repairs"]))}) for row in rows]
