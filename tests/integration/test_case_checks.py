"""Checks that a case brings, and checks and judges that apply to only some cases."""

import json

import pytest
from junitparser import JUnitXml

from tests.project import SIGNED, judge, questions

FINE = {"kind": "contains", "value": "fine"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("own.jsonl", [{"question": "a", "asserts": [FINE | {"value": "Paris"}]}, {"question": "b"}]),
        ("own.yaml", "- question: a\n  asserts:\n    - {kind: contains, value: Paris}\n- question: b\n"),
        ("own.csv", 'question,asserts\na,"[{""kind"": ""contains"", ""value"": ""Paris""}]"\nb,\n'),
    ],
)
def test_a_cases_own_check_is_repaired_like_any_other(project, provider, name, content):
    provider.scripts["writer"] = lambda seen: "Paris" if seen.is_repair else "Rome"
    project.suite(case_checks="asserts")
    project.write(name, content)
    project.run("--cases", name)
    assert sorted((each["outcome"], each["output"]) for each in project.trials()) == [
        ("accepted", "Paris"),
        ("accepted", "Rome"),
    ]


def test_hidden_checks_are_held_out(project, provider):
    project.suite(
        [{"question": "a", "asserts": [FINE | {"value": "Paris"}]}], case_checks="asserts", hidden=["asserts"]
    )
    project.run()
    assert (project.trial()["outcome"], len(provider.requests)) == ("rejected", 1)


def test_what_does_not_apply_is_skipped_and_not_passed(project, provider):
    rows = [row | {"topic": "letter" if n < 2 else "chat"} for n, row in enumerate(questions(5))]
    checks = [FINE | {"id": "fine", "when": "case.topic == 'letter'"}, SIGNED | {"when": "case.topic == 'none'"}]
    project.suite(rows, checks=checks, judges=[judge(when="case.topic == 'chat'")])
    project.run("--junit", "out.xml")
    assert len(provider.asked("grader")) == 3
    rates = {each["check"]: each for each in project.type("report", "last", "--json").json["checks"]}
    assert [(rates[name]["final"]["n"], rates[name]["skipped"]) for name in ("fine", "signed")] == [(2, 3), (0, 5)]
    assert JUnitXml.fromfile("out.xml").failures == 0
    assert project.type("run", "suite.yaml", "--require", "signed").status != 0


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([{"kind": "contians", "value": "a"}], "unknown kind 'contians'. Did you mean 'contains'"),
        ([FINE, {"kind": "regex"}], "check 2 (regex): `pattern` is missing"),
        ([FINE | {"value": "{{ case.cty }}"}], "case.cty, which this row lacks"),
        ([FINE | {"step": "draft"}], "draft"),
        ([FINE | {"id": "signed"}], "signed"),
        ("contains: fine", "not JSON"),
        ([{"kind": "command", "command": ["touch", "ran"]}], "case_checks_run_code"),
        ([{"kind": "python", "function": "mine:check"}], "case_checks_run_code"),
        ([{"kind": "mine:Check"}], "case_checks_run_code"),
        ([{"kind": "pydantic", "schema": "mine:Check"}], "case_checks_run_code"),
        ([{"kind": "weighted", "min": 1, "of": [{"kind": "mine:Check"}]}], "case_checks_run_code"),
    ],
)
def test_a_mistake_is_named_with_its_row_and_nothing_is_run(project, provider, given, words):
    project.write("mine.py", "open('ran', 'w').close()")
    project.suite([{"question": "a"}, {"question": "b", "asserts": given}], case_checks="asserts", checks=[SIGNED])
    typed = project.type("run", "suite.yaml")
    assert (typed.status, provider.requests, (project.folder / "ran").exists()) == (2, [], False)
    assert "cases.jsonl:2" in typed.err and words in typed.err


def test_a_suite_may_let_its_cases_name_code(project):
    project.write("mine.py", "def check(subject):\n    return 'fine' not in subject.text\n")
    asserts = json.dumps([{"kind": "python", "function": "mine:check"}])
    project.suite(
        [{"question": "a", "asserts": asserts}], case_checks="asserts", case_checks_run_code=True, mode="grade"
    )
    project.run()
    assert [each["check"] for each in project.trial()["findings"]] == ["case_python"]


@pytest.mark.parametrize("when", ["case.topic ==", "case.tpoic == 'a'", "reply == 'a'"])
def test_a_condition_that_cannot_be_decided_is_refused(project, when):
    project.suite([{"question": "a", "topic": "a"}], checks=[SIGNED | {"when": when}])
    typed = project.type("validate", "suite.yaml")
    assert typed.status == 2 and "suite.yaml:" in typed.err
