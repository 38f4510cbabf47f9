"""What a query names: its tables, the columns that they lack, and the text that it compares with columns."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from redraft.engine.checks.sql_database import Database, Table

_MOST_LITERALS = 50


@dataclass(frozen=True)
class Compared:
    """Text that the query compares with a column, and its place in the query, quotes included."""

    table: str
    column: str
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Unresolved:
    """A column that none of the tables at hand has, or that several have."""

    name: str
    qualifier: str
    looked_in: list[Table]


@dataclass
class Outline:
    tables: list[Table] = field(default_factory=list)
    unknown_tables: list[str] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    compared: list[Compared] = field(default_factory=list)


def outline(query: str, database: Database) -> Outline:
    """As far as sqlglot can read it. Whether it is valid is for the database to say."""
    logging.getLogger("sqlglot").setLevel(logging.ERROR)  # its warnings would print what the finding says
    found = Outline()
    with suppress(SqlglotError, RecursionError):
        for scope in traverse_scope(sqlglot.parse_one(query, read=database.dialect)):
            _add(found, scope, database)
    found.compared = sorted(set(found.compared), key=lambda each: each.start)[:_MOST_LITERALS]
    return found


def _sources(scope: Scope, database: Database) -> dict[str, Table | None]:
    """By alias. None is a subquery, or anything else whose columns are not known."""
    return {
        alias.lower(): database.tables.get(source.name.lower())
        if isinstance(source, exp.Table) and source.db.lower() in ("", "main")
        else None
        for alias, (_, source) in scope.selected_sources.items()
    }


def _candidates(column: exp.Column, scope: Scope | None, database: Database) -> Iterator[list[Table | None]]:
    """Where it may come from: its own query's sources, then those of each query around it."""
    while scope is not None:
        yield [table for alias, table in _sources(scope, database).items() if column.table.lower() in ("", alias)]
        scope = scope.parent if scope.can_be_correlated else None


def _add(found: Outline, scope: Scope, database: Database) -> None:
    found.tables += [table for table in _sources(scope, database).values() if table and table not in found.tables]
    for _, source in scope.selected_sources.values():
        if isinstance(source, exp.Table) and source.name and source.name.lower() not in database.tables:
            found.unknown_tables.append(source.name)
    if not isinstance(scope.expression, exp.Select):
        return
    aliases = {each.alias.lower() for each in scope.expression.expressions}
    for column in scope.find_all(exp.Column):
        if column.is_star:
            continue
        levels = list(_candidates(column, scope, database))
        nearest = next((each for each in levels if any(t is None or t.column(column.name) for t in each)), [])
        holders = [table for table in nearest if table and table.column(column.name)]
        if len(holders) == 1:
            found.compared += _compared(column, holders[0], database)
        elif (holders or not nearest) and (column.table or column.name.lower() not in aliases):
            looked_in = holders or [table for table in next(filter(None, levels), []) if table]
            if not _is_text(column, database):
                found.unresolved.append(Unresolved(column.name, column.table, looked_in))


def _is_text(node: exp.Expr, database: Database) -> bool:
    if isinstance(node, exp.Column) and database.dialect == "sqlite" and not node.table:
        # SQLite reads "word" as text where no column has that name.
        return bool(node.this.args.get("quoted")) and not any(t.column(node.name) for t in database.tables.values())
    return node.is_string


def _compared(column: exp.Column, table: Table, database: Database) -> Iterator[Compared]:
    parent, name = column.parent, table.column(column.name)
    if name is None or name not in table.text_columns or not isinstance(parent, exp.EQ | exp.NEQ | exp.In):
        return
    if isinstance(parent, exp.In):
        others = parent.expressions if parent.this is column else []
    else:
        others = [parent.right if parent.left is column else parent.left]
    aliases = {alias.alias.lower() for alias in column.root().find_all(exp.Alias)}
    for other in others:
        is_column = isinstance(other, exp.Column)
        place = (other.this if is_column else other).meta
        if _is_text(other, database) and "start" in place and not (is_column and other.name.lower() in aliases):
            yield Compared(table.name, name, other.name, place["start"], place["end"] + 1)
