"""Regressions and false conclusions, from the command to the files and pages."""

import pytest
from junitparser import JUnitXml

from tests.project import REPLY, SIGNED, graded
from tests.stand_in import fault

LUCKY = """
tries = []

def reply(context):
    tries.append(context.case["question"])
    return "Regards" if tries.count(context.case["question"]) > 1 else "no"
"""


def test_a_loss_at_first_pass_fails_its_gate_and_is_no_passed_baseline(project, provider, visitor):
    provider.scripts["writer"] = lambda seen: "Hello" if "Curt" in seen.text and not seen.is_repair else "Regards"
    project.suite(8, checks=[SIGNED])
    good = project.run("--min-pass", 1)["run"]
    project.suite(8, checks=[SIGNED], steps=[REPLY | {"prompt": "Curt: {{ case.question }}"}])
    bad = project.run("--baseline", "last", "--gate", "both", "--junit", "j.xml", "--markdown", "r.md", status=1)
    assert [(gate["name"], gate["met"]) for gate in bad["gates"]] == [
        ("baseline (first-pass)", False),
        ("baseline", True),
    ]
    cost = bad["comparison"]["cost"]
    assert cost["after"] * 8 == pytest.approx(bad["spend"]["usd"])
    _, required = JUnitXml.fromfile("j.xml")
    assert (required.tests, required.failures) == (2, 1)
    typed = project.type("compare", good, "last")
    assert (typed.status, project.type("compare", good, "last", "--gate", "first-pass").status) == (0, 1)
    for text in (typed.out, (project.folder / "r.md").read_text(), visitor.page(f"/compare?after={bad['run']}")):
        for words in ("Regression at first pass", "8 cases got worse at first pass", "The cost of a trial rose"):
            assert words in " ".join(text.split())
    assert "Gate missed" in visitor.page(f"/runs/{bad['run']}")

    again = project.run("--baseline", "last", "--gate", "first-pass")
    assert f"`--baseline last-passed` takes {good}, against which this run fails" in again["comparison"]["notes"][-1]
    strict = project.resume("--baseline", "last-passed", "--min-pass", 0.5, "--gate", "first-pass", status=1)
    assert (strict["comparison"]["before"]["run"], [gate["met"] for gate in strict["gates"]]) == (good, [False] * 2)


def test_a_few_new_failures_miss_require_and_max_regressions(project, visitor):
    graded(project)
    good = project.run()["run"]
    graded(project, rude=3)
    flags = ("--baseline", good, "--require", "signed=1", "--require", "polite=0.9", "--max-regressions", 2)
    bad = project.run(*flags, "--junit", "j.xml", status=1)
    assert {gate["name"]: gate["met"] for gate in bad["gates"]} == {
        "require signed": True,
        "require polite": False,
        "baseline": True,
        "max-regressions": False,
    }
    assert "17 of 20 trials: 85.0%, under the required 90.0%" in bad["gates"][1]["message"]
    assert [(each["check"], each["cases"]) for each in bad["comparison"]["newly_failing"]] == [
        ("polite", ["c0", "c1", "c2"])
    ]
    assert "Check 'polite' newly fails, on 3 cases" in (project.folder / "j.xml").read_text()
    assert "Checks that newly fail" in visitor.page(f"/compare?after={bad['run']}")
    assert project.type("resume", "last", "--require", "polit=1").status == 2


def test_runs_with_no_results_are_no_baseline_and_no_spend_looks_free(project, provider, visitor):
    project.suite(2)
    priced = project.run()["run"]
    cached = project.run("--cache")["run"]
    assert project.type("validate", "suite.yaml", "--call").status == 0
    tried = project.type("list", "--json").json[0]
    assert (tried["kind"], project.type("show", "last", "--json").json["run"]) == ("validate", cached)
    assert tried["spend"]["calls"] == 1
    assert project.type("drift", project.name, "--json").json["run"] == cached
    assert "It has no trials" in " ".join(project.type("show", tried["run"]).out.split())
    assert "It has no trials" in visitor.page(f"/runs/{tried['run']}")

    provider.scripts["writer"] = lambda _: fault(400)
    empty = project.run(status=3)["run"]
    for words in (("compare", priced, empty), ("drift", project.name)):
        typed = project.type(*words)
        assert (typed.status, "cannot be compared" in typed.out, "No " in typed.out) == (3, True, False)
    for path in (f"/compare?before={priced}&after={empty}", f"/drift?suite={project.name}"):
        assert "Cannot be compared" in visitor.page(path)

    provider.scripts["writer"] = lambda _: "Hello"
    project.suite(2, writer={"price": None})
    unpriced = project.run("--baseline", "last")
    found = unpriced["comparison"]
    assert (found["before"]["run"], found["after"]["usd"], found["cost"]) == (cached, None, None)
    assert unpriced["spend"]["unpriced_calls"] == 2
    spends = {line.split()[0]: line.split()[-1] for line in project.type("list").out.splitlines() if line.strip()}
    assert (spends[cached], spends[unpriced["run"]]) == ("cached", "unpriced")
    for run in (cached, unpriced["run"]):
        for text in (
            project.type("report", run).out,
            visitor.page(f"/runs/{run}"),
            visitor.page(f"/runs/{run}/trials/0"),
        ):
            assert "$0.00" not in text


def test_a_repair_that_read_no_feedback_is_called_a_blind_retry(project, visitor):
    project.write("lucky.py", LUCKY)
    project.suite(2, steps=[{"id": "reply", "kind": "python", "function": "lucky:reply"}], checks=[SIGNED])
    typed = project.type("run", "suite.yaml", "--markdown", "r.md")
    assert typed.status == 0, typed.err
    said = " ".join(typed.out.split())
    assert ("2 blind retry" in said, "revised the output" in said) == (True, False)
    assert "'reply' read no feedback in 2 of 2 repairs. The 2 trials that passed" in said
    report = project.type("report", "last", "--json").json
    assert ([each["kind"] for each in report["warnings"]], report["routes"][0]["blind"]) == (["blind_retry"], 2)
    assert "Blind retry" in (project.folder / "r.md").read_text()
    for text in (project.type("show", "last", "q0").out, visitor.page(f"/runs/{report['run']}/trials/0")):
        assert "blind retry of reply, which read no feedback" in text
    assert "2 of them by blind retry" in visitor.page(f"/runs/{report['run']}")
