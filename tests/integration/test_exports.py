"""Every format keeps what users and models wrote as text."""

import csv
import io
import json

import duckdb
import pytest
from defusedxml import ElementTree
from markdown_it import MarkdownIt

from redraft.cli.views.markdown import escaped
from tests.project import RECORDED, SIGNED

TEXTS = [
    "=1+1",
    " @SUM(A1)",
    "-2, Regards",
    '<script>alert("x")</script> ]]> &amp;',
    "a | b\n# c\r\n[d](http://e.example) `f` *g* _h_ ~~i~~ \\",
    "\x1b[31m\x00\uffff[/bold]",
]
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_every_format_holds_every_trial_as_text(project):
    cases = [{"id": f"+{n}<b>|", "answer": text} for n, text in enumerate(TEXTS)]
    project.suite(cases, steps=RECORDED, checks=[SIGNED], mode="grade", name="<i>|suite")
    project.run()

    def export(format):
        typed = project.type("export", "last", "--format", format)
        assert typed.status == 0, typed.err
        assert not set(typed.out) & set("\x1b\x00")
        return typed.out

    lines = [json.loads(line) for line in export("jsonl").split("\n") if line]
    assert [line["output"] for line in lines] == TEXTS

    rows = list(csv.DictReader(io.StringIO(export("csv"), newline="")))
    assert [row["output"] for row in rows[:4]] == ["'=1+1", "' @SUM(A1)", "'-2, Regards", TEXTS[3]]
    assert [row["case"] for row in rows] == [f"'{case['id']}" for case in cases]
    assert json.loads(rows[0]["findings"]) == lines[0]["findings"]

    assert project.type("export", "last", "--output", "it's.parquet").status == 0
    table = duckdb.read_parquet("it's.parquet")
    stored = [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
    assert [row | {"findings": json.loads(row["findings"])} for row in stored] == lines

    (suite,) = ElementTree.fromstring(export("junit"))
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == ("<i>|suite", "6", "5")
    shown = [test.findtext("system-out") for test in suite.iter("testcase")]
    assert (shown[3], shown[5]) == (TEXTS[3], "\\x1b[31m\\x00\\uffff[/bold]")

    html = MARKDOWN.render(export("markdown"))
    assert not [tag for tag in ("<script", "<b>", "<i>", "<a ", "<em>", "<s>", "<h1") if tag in html]
    assert "<td>a | b # c [d](http://e.example) `f` *g* _h_ ~~i~~ \\</td>" in html


@pytest.mark.parametrize("text", ["- item", "1. item", "12) item", "---", "> quote", "![x](y)", "a__b__ c_d", "&lt;"])
def test_a_line_of_markdown_renders_as_itself(text):
    _, inline, _ = MARKDOWN.parse(escaped(text))
    assert [(token.type, token.content) for token in inline.children] == [("text", text)]


def test_markdown_notifies_nobody():
    assert MARKDOWN.render(escaped("ask @someone about pass@k")) == "<p>ask @\u2060someone about pass@k</p>\n"
