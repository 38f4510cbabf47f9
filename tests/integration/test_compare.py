"""`compare`, `drift`, and a baseline at the end of a run."""

import pytest
from junitparser import JUnitXml

from tests.project import graded, judge
from tests.stand_in import all_pass, fault


def exported(project, name, outcomes, prefix="c"):
    project.write(name, [{"case": f"{prefix}{n}", "trial": 1, "outcome": each} for n, each in enumerate(outcomes)])
    return name


def test_a_regression_fails_the_run_the_comparison_and_the_drift_check(project, visitor):
    graded(project, unsigned=1, rude=1)
    good = project.run()["run"]
    project.type("export", good, "--output", "good.jsonl")
    first = project.type("drift", "suite.yaml")
    assert (first.status, "nothing to compare" in first.out) == (0, True)

    graded(project, unsigned=10, rude=2)
    bad = project.run("--baseline", "last", "--junit", "ci/out.xml", "--markdown", "ci/out.md", status=1)
    found = bad["comparison"]
    assert (found["before"]["run"], found["verdict"], found["paired"]) == (good, "regression", True)
    assert (found["difference"]["value"], found["difference"]["p_value"]) == pytest.approx((-0.45, 2 / 2**9))
    assert [flip["case"] for flip in found["worse"]] == [f"c{n}" for n in range(1, 10)]
    assert (found["better"], found["contracts_differ"]) == ([], False)
    assert found["notes"][0] == "The fields of 9 cases differ between the runs, under the same id."
    trials, required = JUnitXml.fromfile("ci/out.xml")
    assert (trials.tests, trials.failures, required.failures) == (20, 10, 1)
    assert "**Missed:** Regression against" in (project.folder / "ci/out.md").read_text()

    typed = project.type("compare", good, "last", "--json")
    assert (typed.status, typed.json) == (1, found)
    assert project.type("compare", "good.jsonl", "last", "--json").json["difference"] == found["difference"]
    back = project.type("compare", "last", good)
    assert (back.status, "Improvement" in back.out, "9 cases got better" in back.out) == (0, True, True)
    assert project.type("resume", "last", "--baseline", "good.jsonl").status == 1

    drift = project.type("drift", "suite.yaml", "--json")
    assert (drift.status, drift.json["baseline_runs"]) == (1, [good])
    assert [(f["failure"], f["ratio"], f["flagged"]) for f in drift.json["failures"]] == [
        ("incomplete_answer", 10, True),
        ("tone_mismatch", 2, False),
    ]
    assert "Drift: incomplete_answer is" in project.type("drift", project.name).out
    assert "Drift in incomplete_answer" in visitor.page(f"/drift?suite={project.name}")
    assert project.type("drift", project.name, "--factor", 11).status == 0
    assert f"Did you mean '{project.name}'" in project.type("drift", project.name + "x").err


def test_an_outage_is_incomplete_and_no_regression_and_other_judges_are_named(project, provider):
    graded(project, judges=[judge()])
    before = project.run()["run"]
    provider.scripts["grader"] = lambda seen: fault(400) if len(provider.requests) <= 30 else all_pass(seen)
    graded(project, judges=[judge()], grader={"max_tokens": 99})
    project.run("--concurrency", 1, "--baseline", before, "--junit", "out.xml", status=3)
    assert JUnitXml.fromfile("out.xml").errors == 10
    typed = project.type("compare", before, "last", "--json")
    assert (typed.status, typed.json["verdict"], typed.json["difference"]["n"]) == (3, "no_significant_change", 10)
    assert (typed.json["contracts_differ"], typed.json["judges_differ"]) == (True, True)
    assert "The judges differ" in project.type("compare", before, "last").out
    drift = project.type("drift", project.name, "--json")
    assert (drift.status, drift.json["failures"]) == (3, [])


def test_runs_that_share_no_case_get_an_unpaired_test(project):
    before = exported(project, "a.jsonl", ["accepted"] * 18 + ["rejected"] * 2)
    after = exported(project, "b.jsonl", ["accepted"] * 8 + ["rejected"] * 12, prefix="other")
    typed = project.type("compare", before, after, "--json")
    assert (typed.status, typed.json["paired"], typed.json["difference"]["value"]) == (1, False, -0.5)


def test_three_cases_are_too_few_to_tell(project):
    names = exported(project, "a.jsonl", ["accepted"] * 3), exported(project, "b.jsonl", ["rejected"] * 3)
    typed = project.type("compare", *names)
    assert (typed.status, "too few to detect any change" in typed.out) == (0, True)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--baseline", "gone.jsonl"], "--baseline: gone.jsonl cannot be read"),
        (["--baseline", "cases.jsonl"], "cases.jsonl:1: `case`"),
        (["--baseline", "suite.yaml"], "suite.yaml:1: this line is not JSON"),
        (["--baseline", "errors.jsonl"], "no trial of errors.jsonl has a result"),
        (["--baseline", "nothing"], "--baseline: There"),
        (["--junit", "."], "--junit: . cannot be written"),
        (["--markdown", "suite.yaml/out.md"], "--markdown: suite.yaml/out.md cannot be written"),
        (["--junit", "out", "--markdown", "./out"], "both name out"),
        (["--require", "signed"], "--require takes a check's id and a rate"),
        (["--require", "signed=95"], "a rate from 0 to 1"),
        (["--require", "signed=1"], "the suite has no check or criterion 'signed'"),
        (["--max-regressions", "0"], "give --baseline too"),
        (["--gate", "both"], "give one of them too"),
        (["--baseline", "last-passed"], "No earlier run of the suite"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_is_spent(project, provider, flags, said):
    project.suite()
    exported(project, "errors.jsonl", ["error"])
    typed = project.type("run", "suite.yaml", *flags)
    assert (typed.status, provider.requests) == (2, [])
    assert said in typed.err
    assert not (project.folder / "out").exists()


def test_a_note_on_one_runs_judge_names_that_run(project):
    graded(project, judges=[judge()])
    judged = project.run("--limit", 1)["run"]
    graded(project)
    notes = project.type("compare", judged, project.run("--limit", 1)["run"], "--json").json["notes"]
    assert any(note.startswith(f"In {judged}: Judge 'quality' is uncalibrated") for note in notes)
