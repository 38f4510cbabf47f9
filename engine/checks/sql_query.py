"""What a query names: its tables, the columns that they lack, and what it compares with columns."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from redraft.engine.checks.sql_database import Database, Table

_MOST_LITERALS = 50
_MOST_SUBQUERIES = 10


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
    start: int
    end: int


@dataclass(frozen=True)
class Subquery:
    """One that follows `=` and does not say which of its rows it means."""

    text: str
    sign: int
    """The place of the `=`."""
    start: int
    """With `end`, its place, brackets included."""
    end: int


@dataclass
class Outline:
    tables: list[Table] = field(default_factory=list)
    unknown_tables: list[str] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    compared: list[Compared] = field(default_factory=list)
    subqueries: list[Subquery] = field(default_factory=list)


def outline(query: str, database: Database) -> Outline:
    """As far as sqlglot can read it. Whether it is valid is for the database to say."""
    logging.getLogger("sqlglot").setLevel(logging.ERROR)  # its warnings would print what the finding says
    found = Outline()
    with suppress(SqlglotError, RecursionError):
        tree = sqlglot.parse_one(query, read=database.dialect)
        for scope in traverse_scope(tree):
            _add(found, scope, database)
        if not tree.find(exp.With):  # a subquery that is run alone would read a table in place of a WITH of its name
            found.subqueries = list(_subqueries(query, database))[:_MOST_SUBQUERIES]
    found.compared = sorted(set(found.compared), key=lambda each: each.start)[:_MOST_LITERALS]
    return found


def _subqueries(query: str, database: Database) -> Iterator[Subquery]:
    """From tokens, since the tree keeps no place for a sign."""
    tokens = sqlglot.tokenize(query, read=database.dialect)
    kinds = [token.token_type for token in tokens]
    depths = list(accumulate((kind == TokenType.L_PAREN) - (kind == TokenType.R_PAREN) for kind in kinds))
    for at, sign in enumerate(tokens):
        if kinds[at : at + 3] == [TokenType.EQ, TokenType.L_PAREN, TokenType.SELECT]:
            last = depths.index(depths[at], at + 1)
            own = {kinds[each] for each in range(at + 1, last) if depths[each] == depths[at + 1]}
            start, end = tokens[at + 1].start, tokens[last].end + 1
            is_operand = query[end:].lstrip().startswith(tuple("+-*/%|&<>"))
            if not is_operand and not own & {TokenType.ORDER_BY, TokenType.LIMIT}:
                yield Subquery(query[start:end], sign.start, start, end)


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
            if not _is_text(column, database) and "start" in (place := column.this.meta):
                at = place["start"], place["end"] + 1
                found.unresolved.append(Unresolved(column.name, column.table, looked_in, *at))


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
