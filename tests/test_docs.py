"""The manual's examples run, and its references lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text(encoding="utf-8")
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("*.py"))
    links = re.findall(r"\]\((?!http)([\w./-]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in sources] == []


@pytest.mark.parametrize("page", ["README.md", "docs/suite.md"])
def test_the_example_suite_is_valid(project, monkeypatch, page):
    monkeypatch.setenv("OPENAI_API_KEY", "never-used")
    project.write("suite.yaml", blocks(page, "yaml")[0])
    project.write("cases.jsonl", [{"question": "Refund?", "expected": "yes"}])
    project.write("policy.jsonl", [{"id": "a", "text": "Refunds are given."}])
    typed = project.type("validate", "suite.yaml")
    assert typed.status == 0, typed.err


def test_the_python_examples_run(project, capsys):
    project.type("init", "logs")
    names = {}
    exec("".join(blocks("docs/python.md", "python")), names)
    names["test_the_answer_holds"]()
    assert "3 of 6" in capsys.readouterr().out
