"""The SQL checks, on real databases of both engines."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

import duckdb
import pytest

from redraft.contracts.errors import BadInput, TrialFailed
from redraft.engine.checks import sql_fixes, sql_runner
from tests.checks import check, subject
from tests.manual import ROOT

SCRIPT = (ROOT / "examples/sql/nursery.sql").read_text() + (
    "INSERT INTO growers VALUES (5, 'O''Neill', 'Zürich'), (6, 'Twin', '1.5'), (7, 'TWIN', NULL);"
)
TOWNS = (
    "CREATE TABLE towns (town_name TEXT, name TEXT, county TEXT);"
    "INSERT INTO towns VALUES ('Ash', 'A', 'Kent'), ('Elm', 'E', 'Kent'), ('Oak', 'O', 'Avon');"
    'CREATE TABLE shops (shop TEXT, "Lies in" TEXT, code TEXT, area TEXT);'
    "INSERT INTO shops VALUES ('Ash', 'Ash', 'A', 'Kent'), ('Pots', 'Elm', 'E', 'Avon'), ('Seeds', NULL, 'E', 'Avon');"
    "CREATE TABLE roads (origin TEXT, goal TEXT); INSERT INTO roads VALUES ('Ash', 'Elm'), ('Elm', 'Oak');"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql") / "100% #1?"
    folder.mkdir()
    with closing(sqlite3.connect(folder / "sqlite")) as connection:
        connection.executescript(f"{SCRIPT} CREATE VIEW broken AS SELECT * FROM gone")
    with duckdb.connect(folder.parent / "shop.duckdb") as connection:
        connection.execute(SCRIPT)
    (folder / "script.sql").write_text(SCRIPT, encoding="utf-8-sig")
    (folder / "towns.sql").write_text(TOWNS)
    return folder


@pytest.fixture
def observe(folder):
    def observe(output, kind="sql_runs", database="sqlite", case=None, **keys):
        rule = check(kind, database=database, **keys)
        given = replace(subject(output, case), resource=rule.load(folder))
        return rule.conclude(asyncio.run(rule.evaluate(given)))[0]

    return observe


@pytest.mark.parametrize("database", ["sqlite", "../shop.duckdb"])
def test_a_failure_brings_what_the_database_knows(observe, database):
    seen = observe("SELECT p.town FROM plants p WHERE plant IN ('Lavendar', 'herb')", database=database)
    assert (seen.passed, "town" in seen.observed, seen.fix) == (False, True, None)
    assert seen.facts == (
        "town is a column of growers. plants has no column town, only plant, kind, colour, price, stock, grower_id.",
        "plants.plant never holds 'Lavendar'. The nearest values in plant are 'Lavender'.",
        "plants.plant never holds 'herb'. That value is in plants.kind.",
        "A row of plants: plant = 'Lavender', kind = 'herb', colour = 'purple', price = 6, stock = 40, grower_id = 1.",
    )


@pytest.mark.parametrize(
    ("query", "fact"),
    [
        ("SELECT * FROM plant WHERE a = 'b'", "There is no table plant. The tables are plants, growers."),
        ("SELECT grower_id FROM plants, growers", "grower_id is in plants and in growers, so it needs a table's name."),
        (
            "WITH a AS (SELECT growers.town FROM plants WHERE plant = 'Lavendar') SELECT * FROM a",
            "town is a column of growers. No table in FROM is called growers.",
        ),
    ],
)
def test_names_are_facts_even_where_values_are_not_shown(observe, query, fact):
    assert observe(query, show_values=False).facts == (fact,)


def test_the_fix_changes_only_text_that_is_one_stored_value_written_otherwise(observe):
    reply = (
        "Für 'st anns':\n> ```sql\n> SELECT count(*), 'st anns' FROM growers g\n"
        "> WHERE town IN ({}, {}, '15') OR grower = 'twin' OR EXISTS (SELECT 1 FROM plants WHERE {} = g.grower);\n> ```"
    )
    seen = observe(reply.format("'st anns'", '"zurich"', "'oneill'"))
    assert (seen.passed, seen.evidence.text) == (False, "'st anns'")
    assert seen.fix == reply.format("'St. Anns'", "'Zürich'", "'O''Neill'")
    assert observe(seen.fix).passed


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])
def test_the_fix_names_the_column_that_was_meant_and_asks_for_all_of_a_subquery(observe, dialect):
    query = "SELECT s.{0} FROM shops s WHERE {0}{1}(SELECT town_name FROM towns WHERE county = 'Kent')"
    seen = observe(query.format("town_name", "="), database="towns.sql", dialect=dialect)
    assert seen.facts[0] == "The town_name of a row of shops is in its column Lies in."
    assert seen.fix == query.format('"Lies in"', " IN ")
    assert observe(seen.fix, database="towns.sql", dialect=dialect).passed


@pytest.mark.parametrize(
    ("query", "is_fact"),
    [
        ("SELECT name FROM shops", True),  # it might mean the shop's own name
        ("SELECT town_name FROM roads", False),  # two columns hold towns
        ("SELECT county FROM shops", False),  # it is no key
    ],
)
def test_a_column_that_might_be_another_is_no_fix(observe, query, is_fact):
    seen = observe(query, database="towns.sql")
    assert (seen.fix, "is in its column" in seen.facts[0]) == (None, is_fact)


@pytest.mark.parametrize(
    ("reply", "fix"),
    [
        ("Use this:\n\nSELECT 1\nFROM plants;\nThis counts them.", "SELECT 1\nFROM plants;"),
        ("SELECT 'a;\n\nb' -- it's; text\n\nThis is it.", "SELECT 'a;\n\nb' -- it's; text"),
        ("Use this:\nSELECT 1 FROM plants\n\nWhere price > 5", None),
        ("Use this:\nSELECT 1 FROM plants\n\nWHERE price > 5", None),
        ("SELECT 1;\n\nAlternatively:\nSELECT 2", None),
        ("SELECT 1; DROP TABLE plants", None),
        ("CREATE VIEW v AS\nSELECT 1", None),
        ("SELECT 1 FROM plants WHERE plant = 'open", None),
        ("SELECT gone", None),
    ],
)
def test_a_query_is_taken_out_of_prose_only_where_none_of_it_is_lost(reply, fix):
    assert sql_fixes.without_prose(reply) == fix


def test_prose_around_a_query_fails_and_is_fixed(observe):
    seen = observe("Here it is:\nSELECT plant FROM plants")
    assert (seen.passed, seen.fix) == (False, "SELECT plant FROM plants")


@pytest.mark.parametrize(
    ("output", "keys", "fault"),
    [
        ("`SELECT 1 FROM growers WHERE town IN ('oakby', 'Oakby')`", {}, None),
        ("SELECT value FROM json_each('[1]')", {}, None),
        ("SELECT 1 FROM plants WHERE price > 99", {"min_rows": 0}, None),
        ("SELECT plant, kind FROM plants", {"columns": 1}, "2 columns"),
        ("SELECT plant, kind FROM plants", {"columns": 2}, None),
        ("SELECT 1 FROM plants WHERE kind = (SELECT kind FROM plants)", {}, "several values"),
        ("SELECT 1 FROM plants WHERE kind = (SELECT kind FROM plants WHERE kind = 'herb')", {}, None),
        ("SELECT 1 FROM plants WHERE price = (SELECT price FROM plants ORDER BY price)", {}, None),
        ("SELECT 1 FROM plants p WHERE kind = (SELECT kind FROM plants WHERE plant = p.plant)", {}, None),
        ("SELECT max(price) FROM plants WHERE price > 99", {}, "only NULL"),
        ("SELECT count(*) FROM plants WHERE kind = 'fern'", {"only_stored_values": True}, "'fern', which is not in"),
        ("```sql\nSELECT 1\n```\n```sql\nDROP TABLE plants\n```", {}, "2 blocks"),
        (" ", {"negate": True}, "none"),
        ("WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n", {"max_rows": 5}, "more than 5 rows"),
        (
            "WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n",
            {"timeout": 0.05, "negate": True},
            "it did not finish within 0.05 s",
        ),
        ("SELECT length(randomblob(500000000))", {"memory_mb": 100}, "it ran out of memory"),
    ],
)
def test_what_passes(observe, output, keys, fault):
    seen = observe(output, **keys)
    assert seen.passed if fault is None else (not seen.passed and seen.observed.startswith(fault))


@pytest.mark.parametrize("is_script", [False, True])
@pytest.mark.parametrize(("dialect", "file"), [("sqlite", "sqlite"), ("duckdb", "../shop.duckdb")])
def test_a_query_cannot_write_attach_or_read_a_file(folder, tmp_path, dialect, file, is_script):
    (secret := tmp_path / "secret.csv").write_text("word\nplanted\n")
    path = (folder / ("script.sql" if is_script else file)).resolve()
    before, database = path.read_bytes(), sql_runner.connect(dialect, path, is_script)
    with closing(database.connection):
        for query in (
            "DELETE FROM plants RETURNING *",
            "SELECT 1; DROP TABLE plants",
            "CREATE TEMP TABLE t AS SELECT 1",
            "PRAGMA query_only = OFF",
            "SET enable_external_access = true",
            "UPDATE sqlite_master SET name = 'x' RETURNING name",
            f"ATTACH '{tmp_path}/new.db' AS other",
            f"VACUUM INTO '{tmp_path}/copy.db'",
            f"COPY plants TO '{tmp_path}/copy.csv'",
            f"SELECT * FROM '{secret}'",
            f"SELECT * FROM read_text('{secret}')",
            f"SELECT * FROM read_blob('{path}')",
            f"SELECT * FROM glob('{tmp_path}/*')",
            f"SELECT readfile('{secret}')",
            f"SELECT load_extension('{secret}')",
        ):
            with pytest.raises((ValueError, duckdb.Error)):
                database.execute(query).fetchall()
        assert database.execute("SELECT count(*) FROM plants").fetchall() == [(10,)]
    assert (path.read_bytes() == before, list(tmp_path.iterdir())) == (True, [secret])


@pytest.mark.parametrize(
    ("keys", "passed"),
    [
        ({"rows": ["shrub", "tree", "tree"]}, True),
        ({"rows": ["shrub", "tree", "tree"], "ordered": True}, False),
        ({"rows": "{{ case.cell }}"}, False),
        ({"rows": "{{ case.cell }}", "distinct": True, "ordered": True}, True),
        ({"reference": "SELECT kind FROM plants WHERE price >= 24"}, True),
    ],
)
def test_rows_are_compared_and_the_reference_is_no_fact(observe, keys, passed):
    query = "SELECT kind FROM plants WHERE price > 20 ORDER BY price DESC"
    seen = observe(query, "sql_rows", case={"cell": '[["tree"], ["shrub"]]'}, **keys)
    assert (seen.passed, seen.facts, seen.fix) == (passed, (), None)


def test_duckdbs_values_compare_with_json(observe):
    query = "SELECT 2.50, 0.1::DOUBLE + 0.2, 3::DOUBLE, DATE '2026-03-01', [1], NULL, TIMESTAMPTZ '2026-03-01 10:00+01'"
    rows = [[2.5, 0.3, 3, "2026-03-01", [1], None, "2026-03-01 09:00:00+00:00"]]
    seen = observe(query, "sql_rows", "script.sql", dialect="duckdb", rows=rows)
    assert seen.passed, seen.observed


def test_a_broken_reference_or_database_is_no_verdict(observe, folder):
    with pytest.raises(TrialFailed, match="the reference query failed: no such table: gone"):
        observe("SELECT 1", "sql_rows", reference="SELECT * FROM gone")
    with pytest.raises(TrialFailed, match="not a list of rows"):
        observe("SELECT 1 WHERE 0", "sql_rows", rows="{{ case.cell }}", case={"cell": ""})
    (folder / "notes.txt").write_text("plants")
    (folder / "bad.sql").write_text("CREATE TABEL t (a)")
    for name, message in (("gone.db", "cannot be read"), ("notes.txt", "is not a SQLite"), ("bad.sql", "TABEL")):
        with pytest.raises(BadInput, match=message):
            observe("SELECT 1", database=name)
