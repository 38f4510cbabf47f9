"""Small files that would take much memory are refused before they take it."""

import json
import zipfile

import duckdb
import openpyxl
import pytest

from redraft.contracts.errors import BadInput
from redraft.readers import files, records
from redraft.readers.rows import read_rows


def test_a_stray_cell_far_from_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["AU1048576"] = "question", "why?", "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(BadInput, match="column AU and row 1,048,576"):
        read_rows(tmp_path / "a.xlsx")


def test_a_long_text_that_many_cells_share(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        book.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 2**20}</t></si></sst>")
        book.writestr("xl/worksheets/sheet1.xml", "".join(f'<c r="A{n}" t="s"><v>0</v></c>' for n in range(1, 600)))
    with pytest.raises(BadInput, match="more than 512 MB"):
        read_rows(tmp_path / "a.xlsx")


@pytest.mark.parametrize("opening", ["[", '{"name": "x", "cases": ['])
def test_rows_are_counted_before_they_are_built(tmp_path, monkeypatch, opening):
    for module in (files, records):
        monkeypatch.setattr(module, "MAX_ROWS", 10)
    (tmp_path / "a.json").write_text(opening + '{"q": 1},' * 11 + "never reached")
    with pytest.raises(BadInput, match="more than 10 rows"):
        read_rows(tmp_path / "a.json")
    (tmp_path / "a.json").write_text(json.dumps([{"q": list(range(20))}] * 10))
    assert len(read_rows(tmp_path / "a.json")) == 10


@pytest.mark.parametrize("value", ["text", "[text]", "{'a': 1, 'b': [text]}", "MAP {'a': text}"])
def test_a_text_that_parquet_stores_once(tmp_path, monkeypatch, value):
    monkeypatch.setattr(files.require_size, "__defaults__", (2**20, ""))
    monkeypatch.setattr("redraft.readers.parquet.json_rows", None)  # no row may be built
    rows = f"SELECT {value} AS v FROM (SELECT repeat('x', 2000) AS text FROM range(1000))"
    duckdb.connect().execute(f"COPY ({rows}) TO '{tmp_path / 'a.parquet'}'")
    with pytest.raises(BadInput, match="more than 1 MB"):
        read_rows(tmp_path / "a.parquet")
