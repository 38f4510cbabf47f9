"""Which of the ledger's columns hold a user's or a model's words, and blanking them.

A blanked value stays in the file's bytes until `rewriting.py` has written the file anew.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, get_args

from redraft.contracts.base import digest
from redraft.contracts.blanking import (
    NOT_STORED,
    Removal,
    blank_action,
    blank_checkpoint,
    blank_detail,
    blank_evaluation,
    blank_fields,
    blank_findings,
    blank_outputs,
    blank_reply,
)
from redraft.contracts.records import Withheld
from redraft.ledger.database import Database
from redraft.ledger.pictures import pictures_named, release_pictures
from redraft.ledger.reader import Row
from redraft.ledger.recall import in_parts

Blanker = Callable[[str, Row], str]
"""Gives what is left of a value. It is also given the other columns that `_CONTEXT` names."""

AMONG_SEQS = "run = $run AND seq IN (SELECT unnest($seqs::JSON::INTEGER[]))"
_ROWS_AT_ONCE = 2000


def _in_json(blank: Callable[[Any], Any]) -> Blanker:
    def blank_text(text: str, _: Row) -> str:
        data = json.loads(text)
        left = blank(data) if data else data
        return text if left == data else json.dumps(left, ensure_ascii=False, separators=(",", ":"))

    return blank_text


def _detail(text: str, row: Row) -> str:
    return blank_detail(row["reason"], text)


CONTENT: Mapping[str, Mapping[str, Blanker | None]] = {
    "cases": {"fields": lambda text, row: json.dumps(blank_fields(json.loads(text), row["cluster"]))},
    "trials": {
        "output": None,
        "detail": _detail,
        "checkpoint": _in_json(blank_checkpoint),
        "holdout": _in_json(blank_evaluation),
    },
    "rounds": {
        "outputs": _in_json(blank_outputs),
        "evaluation": _in_json(blank_evaluation),
        "decision": _in_json(blank_action),
    },
    "reviews": {"findings": _in_json(blank_findings), "detail": _detail},
    "decisions": {"note": None, "output": None},
    "requests": {"request": None},
    "replies": {"reply": _in_json(blank_reply), "error": lambda *_: NOT_STORED},
    "feedback": {"note": None},
}
"""Each column with a trial's content, and how it is blanked. With None it becomes NULL."""
CASE_IDS = {"cases": "id", "trials": "case_id", "decisions": "case_id"}
"""The columns with a case's id, which is renamed only if it holds a text that is to be forgotten."""
STOP_REASONS = ("runs", "leases")
"""The tables whose `reason` may quote a provider's error. It is removed only if it holds such a text."""
STRAY_COLUMNS = (("requests", "request"), ("replies", "reply"), ("replies", "error"), ("feedback", "note"))
"""The columns whose rows may come before their trial does, or without it when a journal was full."""

_CONTEXT = {
    "cases": "(SELECT spec ->> '$.suite.cluster' FROM runs WHERE runs.id = $run) AS cluster",
    "trials": "reason",
    "reviews": "reason",
}
_CASES_BY_TRIAL = (
    "(SELECT run, seq, id, fields FROM cases JOIN (SELECT run, seq, case_id AS id FROM trials) USING (run, id))"
)
# The trials of one case share its fields, which therefore go with the last of them.
_WHOLE_CASES = (
    f"run = $run AND id IN (SELECT case_id FROM trials WHERE {AMONG_SEQS}) "
    "AND id NOT IN (SELECT case_id FROM trials WHERE run = $run AND removed IS NULL)"
)
# Of each kind of document, the keys at any depth that quote a case, an output or an error.
_QUOTES = {
    "calibration": {"evidence", "explanation", "output", "reason"},
    "calibration_report": {"evidence", "explanation", "output", "reason"},
    "labels": {"group"},
    "alert": {"message"},
    "gates": {"message"},
    "comparisons": {"case", "name"},
    "choice": {"new", "refusal"},
    "improvement": {"new", "refusal"},
}
_GROUP = "group "


def by_trial(table: str) -> str:
    """SQL for a table of `CONTENT`, with the columns `run` and `seq`."""
    return _CASES_BY_TRIAL if table == "cases" else table


def context_of(table: str) -> str:
    """SQL for the further column that a table's blankers read. It may use the parameter `run`."""
    return _CONTEXT.get(table, "NULL")


def left_of(table: str, column: str, row: Row) -> str | None:
    """What blanking leaves of one value of a row."""
    blank = CONTENT[table][column]
    return blank(row[column], row) if blank and row[column] is not None else None


def remove_content(database: Database, run: str, seqs: Collection[int], removal: Removal) -> bool:
    """Blanks these trials and marks them. Returns whether any of their content was there."""
    # A later cause in this list replaces an earlier one, since it also covers what has still to arrive.
    weaker = list(get_args(Removal)[: get_args(Removal).index(removal)])
    was_there = False
    for part in filter(None, in_parts(sorted(seqs), bool, _ROWS_AT_ONCE)):
        names = {"run": run, "seqs": json.dumps(part)}
        pictures = pictures_named(database, run, _texts(AMONG_SEQS), names)
        database.execute(
            f"UPDATE trials SET removed = $removal WHERE {AMONG_SEQS} "
            "AND (removed IS NULL OR list_contains($weaker::VARCHAR[], removed))",
            {**names, "removal": removal, "weaker": weaker},
        )
        for table in CONTENT:
            was_there |= _blank_table(database, table, names)
        was_there |= bool(pictures) and remove_stray_pictures(database, run, pictures)
    return was_there | _blank_documents_of(database, run)


def _blank_table(database: Database, table: str, names: Row) -> bool:
    chosen, changed = _WHOLE_CASES if table == "cases" else AMONG_SEQS, False
    for column in (column for column, blank in CONTENT[table].items() if blank is None):
        (nulled,) = database.execute(f"UPDATE {table} SET {column} = NULL WHERE {chosen} AND {column} NOT NULL", names)
        changed |= bool(nulled["Count"])
    if not (columns := [column for column, blank in CONTENT[table].items() if blank]):
        return changed
    blanked = []
    query = f"SELECT rowid AS place, {', '.join(columns)}, {context_of(table)} FROM {table} WHERE {chosen}"
    for row in database.execute(query, names):
        left = {column: left_of(table, column, row) for column in columns}
        if any(left[column] != row[column] for column in columns):
            blanked.append({"place": row["place"], **left})
    _set(database, table, names["run"], "rowid", blanked)
    return changed or bool(blanked)


def _set(database: Database, table: str, run: str, key: str, rows: Sequence[Row]) -> None:
    """Sets text columns in those of a run's rows whose column `key` equals a given row's `place`."""
    if rows:
        columns = [column for column in rows[0] if column != "place"]
        kind = "VARCHAR" if isinstance(rows[0]["place"], str) else "BIGINT"
        shape = json.dumps([{"place": kind, **dict.fromkeys(columns, "VARCHAR")}])
        database.execute(
            f"UPDATE {table} SET {', '.join(f'{column} = given.{column}' for column in columns)} "
            f"FROM (SELECT unnest(from_json($rows, '{shape}'), recursive := true)) given "
            f"WHERE run = $run AND {table}.{key} = place",
            {"run": run, "rows": json.dumps(rows)},
        )


def restore_content(database: Database, run: str, withheld: Mapping[int, Withheld]) -> None:
    """Fills in what a service held back of these trials, unless they have been forgotten meanwhile."""
    if not withheld:
        return
    rows = database.execute(
        f"UPDATE trials SET removed = NULL WHERE {AMONG_SEQS} AND removed = 'store' RETURNING seq",
        {"run": run, "seqs": json.dumps(list(withheld))},
    )
    kept = {row["seq"]: withheld[row["seq"]] for row in rows}
    requests = [{"place": call, "request": text} for each in kept.values() for call, text in each.requests.items()]
    replies = [
        {"place": call, "reply": reply, "error": error}
        for each in kept.values()
        for call, (reply, error) in each.replies.items()
    ]
    _set(database, "cases", run, "position", [{"place": seq, "fields": each.fields} for seq, each in kept.items()])
    _set(database, "requests", run, "call", requests)
    _set(database, "replies", run, "call", replies)


def blank_strays(database: Database, chosen: str, names: Row) -> bool:
    """Blanks the rows that have no trial, and returns whether there were any. `chosen` reads `run` and `tenant`."""
    changed = False
    for table, column in STRAY_COLUMNS:
        owned = "feedback" if table == "feedback" else "holds"
        (nulled,) = database.execute(
            f"UPDATE {table} SET {column} = NULL WHERE {column} NOT NULL AND (run, seq) IN (SELECT (run, seq) "
            f"FROM (SELECT run, seq FROM {owned} WHERE {chosen}) ANTI JOIN trials USING (run, seq) WHERE seq >= 0)",
            names,
        )
        changed |= bool(nulled["Count"])
    return changed


def _texts(chosen: str) -> str:
    """SQL for all the content of the chosen trials, in the one column `text`."""
    return " UNION ALL ".join(
        f"SELECT {column}::VARCHAR AS text FROM {by_trial(table)} WHERE {chosen}"
        for table, columns in CONTENT.items()
        for column in columns
    )


def remove_stray_pictures(database: Database, run: str, among: Collection[str] | None = None) -> bool:
    """Removes those of a run's pictures that none of its content names any more, and returns whether there were any."""
    return release_pictures(database, run, among, pictures_named(database, run, _texts("run = $run"), {"run": run}))


def blank_document(kind: str, body: str, renamed: Mapping[str, str], is_unwanted: Callable[[str], bool]) -> str:
    """A document without those of its quotes that are unwanted, and with these cases renamed."""

    def blank(value: Any, key: str | None = None) -> Any:
        if isinstance(value, dict):
            return {renamed.get(name, name) if key == "rows" else name: blank(v, name) for name, v in value.items()}
        if isinstance(value, list):
            return [blank(item) for item in value]
        if not isinstance(value, str):
            return value
        if key not in _QUOTES.get(kind, ()) or not is_unwanted(value):
            return renamed.get(value, value)
        if key == "group":  # samples are counted by their groups
            return value if value.startswith(_GROUP) and len(value) == len(_GROUP) + 24 else _GROUP + digest(value)
        return NOT_STORED

    data = json.loads(body)
    return body if (left := blank(data)) == data else json.dumps(left, ensure_ascii=False)


def blank_documents(
    database: Database, rows: Sequence[Row], renamed: Mapping[str, str], is_unwanted: Callable[[str], bool]
) -> bool:
    """Stores what `blank_document` leaves of each row, and returns whether that changed any."""

    def changes() -> Iterator[Row]:
        for row in rows:
            if (left := blank_document(row["kind"], row["body"], renamed, is_unwanted)) != row["body"]:
                yield {"id": row["id"], "body": left}

    return bool([database.execute("UPDATE documents SET body = $body WHERE id = $id", each) for each in changes()])


def _blank_documents_of(database: Database, run: str) -> bool:
    """Blanks the quotes in a run's calibration, and in its suite's alerts about errors since the run began."""
    rows = database.execute(
        """
        SELECT d.id, d.kind, body FROM documents d JOIN runs ON runs.id = $run
        WHERE CASE d.kind
            WHEN 'calibration' THEN d.id = $run
            WHEN 'alert' THEN key = suite AND d.created_at >= runs.created_at AND (body ->> 'kind') = 'failure'
            ELSE d.kind IN ('calibration_report', 'labels') AND key = $run
        END
        """,
        {"run": run},
    )
    return blank_documents(database, rows, {}, bool)


def end_blanked_trials(database: Database, run: str) -> None:
    """Ends a batch run's unfinished trials whose content is gone, so that no process takes them up."""
    database.execute(
        "UPDATE trials SET outcome = 'error', reason = 'error', detail = $detail, resumable = false "
        "WHERE run = $run AND removed NOT NULL AND outcome IS NULL AND began_at IS NULL",
        {"run": run, "detail": blank_detail(None, None)},
    )
