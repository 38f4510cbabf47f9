"""What `redraft forget` finds, and what it removes besides trials' content."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from redraft.contracts.blanking import NOT_STORED
from redraft.contracts.errors import BadInput
from redraft.contracts.run_kinds import kind_has
from redraft.contracts.sources import SOURCE_TRIAL
from redraft.contracts.tenants import stored_names
from redraft.ledger.content import (
    AMONG_SEQS,
    CASE_IDS,
    CONTENT,
    STOP_REASONS,
    STRAY_COLUMNS,
    blank_document,
    blank_documents,
    blank_strays,
)
from redraft.ledger.copies import copies_of
from redraft.ledger.database import Database
from redraft.ledger.home_files import holds, indexes, logs, migration_backups, other_files
from redraft.ledger.operations import Forget, Forgotten
from redraft.ledger.reader import Row
from redraft.ledger.text_search import Fingerprint, SearchText, trials_holding

Trials = Mapping[str, Collection[int]]
"""Trials' `seq`s by their run."""

# Runs that measure something copy cases, under the same id or with a suffix, and an exported case names its trial.
_OF_TENANT = f"""
    WITH own AS (
        SELECT run, seq, case_id, suite FROM trials JOIN runs ON id = run WHERE list_contains($names::VARCHAR[], tenant)
    ), copies AS (
        SELECT run, case_id FROM (
            SELECT run, cases.id AS case_id, suite, unnest([
                cases.id, fields ->> 'id', regexp_replace(cases.id, '(@[0-9]{{6}}-[0-9a-f]+)?#[0-9]+$', '')
            ]) AS source FROM cases JOIN runs ON runs.id = run WHERE NOT {kind_has("opens_reviews")}
        ) copy SEMI JOIN own ON (own.suite, own.case_id) = (copy.suite, source)
        UNION SELECT run, cases.id FROM cases JOIN runs ON runs.id = run
        WHERE {kind_has("quotes_trials")} AND suite IN (SELECT suite FROM own)
        UNION SELECT run, id FROM cases
        WHERE if(contains(fields::VARCHAR, '"{SOURCE_TRIAL}"'), fields ->> '{SOURCE_TRIAL}', NULL)
            IN (SELECT run || '/' || seq FROM own)
    )
    SELECT run, list(seq) AS seqs FROM (
        SELECT run, seq FROM own UNION SELECT run, seq FROM trials SEMI JOIN copies USING (run, case_id)
    ) GROUP BY run
"""
_TEXT_COLUMNS = (
    "SELECT table_name, column_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid) "
    "WHERE data_type IN ('VARCHAR', 'JSON') AND database_name = current_database() ORDER BY ALL"
)


def with_whole_cases(database: Database, run: str, seqs: Collection[int]) -> list[int]:
    """These trials and the others of their cases, since all of a case's trials share its fields."""
    query = f"SELECT seq FROM trials WHERE run = $run AND case_id IN (SELECT case_id FROM trials WHERE {AMONG_SEQS})"
    return [row["seq"] for row in database.execute(query, {"run": run, "seqs": str(list(seqs))})]


def rename_cases(database: Database, run: str, seqs: Collection[int], fingerprint: Fingerprint) -> dict[str, str]:
    """Gives a new id to those of these trials' cases whose id holds the text. Returns the new ids by the old."""
    rows = database.execute(f"SELECT case_id FROM trials WHERE {AMONG_SEQS}", {"run": run, "seqs": str(list(seqs))})
    renamed = {case: fingerprint.new_id(case) for row in rows if fingerprint.is_in(case := row["case_id"])}
    for table, column in CASE_IDS.items() if renamed else ():
        database.execute(
            f"UPDATE {table} SET {column} = new_id "
            "FROM (SELECT unnest($old::JSON::VARCHAR[]) AS old_id, unnest($new::JSON::VARCHAR[]) AS new_id) "
            f"WHERE run = $run AND {column} = old_id",
            {"run": run, "old": json.dumps(list(renamed)), "new": json.dumps(list(renamed.values()))},
        )
    return renamed


@dataclass(frozen=True)
class Forgetting:
    """All that one request to forget concerns. Its properties only read."""

    database: Database
    ask: Forget

    def __post_init__(self) -> None:
        if (self.ask.tenant is None) == (self.ask.matching is None):
            raise BadInput("Say what to forget, with either --tenant NAME or --matching TEXT.")
        if self.ask.tenant is not None and not self.ask.tenant.strip():
            raise BadInput("--tenant is empty, so it names no tenant.")

    @cached_property
    def text(self) -> SearchText | None:
        return None if self.ask.matching is None else SearchText(self.ask.matching)

    @cached_property
    def trials(self) -> Trials:
        if self.text:
            found = trials_holding(self.database, self.text)
            return {run: with_whole_cases(self.database, run, seqs) for run, seqs in sorted(found.items())}
        rows = self.database.execute(_OF_TENANT + "ORDER BY run", {"names": stored_names(self.ask.tenant or "")})
        return {row["run"]: row["seqs"] for row in rows}

    @cached_property
    def _documents(self) -> list[Row]:
        if not (text := self.text):
            return []
        query = f"SELECT id, kind, body FROM documents WHERE kind != 'picture' AND {text.may_hold('body')}"
        return [row for row in self.database.execute(query, text.names) if text.is_in(row["body"])]

    @cached_property
    def _documents_left(self) -> dict[str, str]:
        """By id, what would be left of each document that holds the text."""
        if not (text := self.text):
            return {}
        ids = dict.fromkeys(self._values_holding("cases", "id", text), "")
        return {row["id"]: blank_document(row["kind"], row["body"], ids, text.is_in) for row in self._documents}

    @cached_property
    def files(self) -> list[Path]:
        """The files to delete or to empty.

        A backup cannot be blanked in place: the release that reads it would grade and replay the blanks. Its free
        blocks cannot be searched either, so for a text every backup goes.
        """
        ledger, text = self.database.path, self.text
        if not text:
            return [*migration_backups(ledger, self.trials), *(logs(ledger.parent) if self.trials else ())]
        embedded = self.database.execute(
            "SELECT request FROM requests SEMI JOIN (FROM holds WHERE starts_with(purpose, 'index:')) "
            f"USING (run, call) WHERE {text.may_hold('request')}",
            text.names,
        )
        return [
            *migration_backups(ledger),
            *(log for log in logs(ledger.parent) if holds(log, text.is_in)),
            *(indexes(ledger.parent) if any(text.is_in(row["request"]) for row in embedded) else ()),
        ]

    def remove_elsewhere(self) -> None:
        """Removes what belongs to no stored trial, and takes the text out of ids, documents and runs' reasons."""
        if not (text := self.text):
            tenant = {"names": stored_names(self.ask.tenant or "")}
            blank_strays(self.database, chosen := "list_contains($names::VARCHAR[], tenant)", tenant)
            # A tenant's key can send a note that names another tenant's trial.
            self.database.execute(f"UPDATE feedback SET note = NULL WHERE {chosen}", tenant)
            return
        renamed: dict[str, str] = {}
        for run, seqs in self.trials.items():
            renamed |= rename_cases(self.database, run, seqs, text.fingerprint)
        query = "SELECT id, kind, body FROM documents WHERE id IN (SELECT unnest($ids::VARCHAR[]))"
        documents = self.database.execute(query, {"ids": [row["id"] for row in self._documents]})
        blank_documents(self.database, documents, renamed, text.is_in)
        for table in STOP_REASONS:
            for reason in self._values_holding(table, "reason", text):
                names = {"reason": reason, "left": NOT_STORED}
                self.database.execute(f"UPDATE {table} SET reason = $left WHERE reason = $reason", names)
        # These were sent for a run that never began.
        self.database.execute(
            f"DELETE FROM cases WHERE run NOT IN (SELECT id FROM runs) AND {text.may_hold('fields')}", text.names
        )
        for table, column in STRAY_COLUMNS:
            orphans = f"(FROM {table} ANTI JOIN trials USING (run, seq))"
            for value in self._values_holding(orphans, column, text):
                self.database.execute(
                    f"UPDATE {table} SET {column} = NULL WHERE {column}::VARCHAR = $it", {"it": value}
                )

    def _values_holding(self, table: str, column: str, text: SearchText) -> list[str]:
        quoted = f'"{column}"'
        query = f"SELECT DISTINCT {quoted} AS value FROM {table} WHERE {text.may_hold(quoted)}"
        return [row["value"] for row in self.database.execute(query, text.names) if text.is_in(row["value"])]

    def _kept_columns(self, text: SearchText) -> Iterator[str]:
        """The columns that hold the text and are no content, such as a tenant's name or a stored suite."""
        cleared = defaultdict(set, {table: set(columns) for table, columns in CONTENT.items()})
        for table, column in (*CASE_IDS.items(), *((table, "reason") for table in STOP_REASONS), ("documents", "body")):
            cleared[table].add(column)
        for table, column in map(dict.values, self.database.execute(_TEXT_COLUMNS)):
            if column not in cleared[table] and self._values_holding(table, column, text):
                yield f"{table}.{column}"
        if any(map(text.is_in, self._documents_left.values())):
            yield "documents.body"

    def report(self) -> Forgotten:
        """What will be removed, and what will not. Call it before anything is."""
        runs = {run: count for run, seqs in self.trials.items() if (count := self._still_stored(run, seqs))}
        others = (path for path in other_files(self.database.path) if path not in self.files)
        in_home = [str(path) for path in others if holds(path, self.text.is_in)] if self.text else []
        return Forgotten(
            confirmed=self.ask.confirmed,
            trials=sum(runs.values()),
            runs=runs,
            documents=sum(self._documents_left[row["id"]] != row["body"] for row in self._documents),
            files=tuple(map(str, self.files)),
            kept_columns=tuple(self._kept_columns(self.text)) if self.text else (),
            out_of_reach=tuple(dict.fromkeys([*copies_of(self.database, self.trials), *in_home])),
        )

    def _still_stored(self, run: str, seqs: Collection[int]) -> int:
        if self.text:
            return len(seqs)
        query = f"SELECT count(*) AS n FROM trials WHERE {AMONG_SEQS} AND removed IS DISTINCT FROM 'forget'"
        return int(self.database.execute(query, {"run": run, "seqs": str(list(seqs))})[0]["n"])
