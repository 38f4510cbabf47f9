"""`tune --max-error`: its search, its certificate, and what later runs and services say of it."""

import json
import re
from datetime import datetime

import pytest
from ruamel.yaml import YAML

import redraft
from redraft.analysis.alerts import APPRAISED, appraise
from redraft.analysis.blind_sample import blind_sample
from redraft.analysis.summary import summary
from redraft.contracts.suite import Suite
from redraft.experiments.suite_edits import edit_suite
from redraft.experiments.tune.bound.policies import suite_under, threshold_policies, voting_policies
from redraft.ledger.alert_polls import AlertPoll
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import KeepDocument
from redraft.readers.suite import read_suite
from redraft.tuning import write_tuning
from tests.project import judge
from tests.stand_in import Say, fault

pytestmark = pytest.mark.usefixtures("inline")

GOLD = {"id": "gold", "kind": "exact_match", "value": "{{ case.gold }}"}


def number(seen):
    return int(re.search(r"question (\d+)", seen.text)[1])


def write_suite(project, rows=24, others=(), **keys):
    """The writer is wrong on every third case where there are `others`. The second is wrong there in another way."""
    provider = project.provider
    provider.scripts = {
        "writer": lambda seen: "wrong" if others and number(seen) % 3 == 0 else "right",
        "second": lambda seen: "other" if number(seen) % 3 == 0 else "Right.",
        "strong": lambda _: "right",
    }
    prices = {"strong": {"price": {"input": 100, "output": 400}}}
    models = {name: provider.model(name, temperature=0, **prices.get(name, {})) for name in ("writer", *others)}
    cases = [{"id": f"q{n}", "question": f"question {n}?", "gold": "right", "topic": n // 2} for n in range(rows)]
    project.suite(cases, **{"models": models, "hidden": ["gold"], "holdout": {"checks": [GOLD]}, **keys})


def tuned(project, *flags, rate=0.25, status=0):
    suite = () if "--resume" in flags else ("suite.yaml", "--max-error", rate)
    typed = project.type("tune", *suite, "--budget", 5, *flags, "--json")
    assert typed.status == status, typed.err
    return typed.json


def spent(project):
    return project.sql(f"SELECT sum(nanousd) / 1e9 AS usd FROM charges WHERE suite = '{project.name}'")[0]["usd"]


def review_blind(visitor, run, seq, action):
    visitor.post(f"/review/{run}/{seq}?place=sample.{seq}.{run}", data={"action": action, "reviewer": "Ada"})


def standing(project):
    return project.run("--limit", 1)["trust"]["error_bound"]


def test_it_certifies_the_cheapest_cascade_across_a_resume_and_the_written_suite_does_the_same(
    project, provider, visitor
):
    write_suite(project, others=("second", "strong"))
    path = project.write("suite.yaml", "# Ours.\n" + (project.folder / "suite.yaml").read_text())
    cut = project.type("tune", "suite.yaml", "--max-error", 0.25, "--budget", 0.06)
    assert (cut.status, "--resume" in cut.err, spent(project) <= 0.06) == (3, True, True), cut.err
    tuning = tuned(project, "--resume", "last", "--write")
    policies = {policy["name"]: policy for policy in tuning["policies"]}
    chosen = policies["2 of 2 agree (second), else strong"]
    assert (tuning["conclusion"], chosen["state"], chosen["test"]["accepted"]) == ("certified", "chosen", 12)
    assert policies["the suite as it is"]["development"]["wrong"] > 0
    assert policies["strong alone"]["development"]["cost"] > chosen["development"]["cost"]
    assert (tuning["tokens"], tuning["usd"]) == (provider.billed_tokens, pytest.approx(spent(project)))
    for model in ("writer", "second"):
        firsts = [number(seen) for seen in provider.asked(model)]
        assert len(firsts) == len(set(firsts))
    tried = project.sql(f"SELECT case_id FROM trials WHERE run = '{chosen['development']['run']}'")
    assert len(tried) == 12 and not {row["case_id"] for row in tried} & set(tuning["test_cases"])

    page = visitor.page(f"/tunings/{tuning['tuning']}")
    assert "Error against the share accepted" in page and page.count("<circle") == 2 * len(policies)
    assert f"/tunings/{tuning['tuning']}" in visitor.page(f"/runs/{chosen['test']['run']}")

    run = project.run()
    assert path.read_text().startswith("# Ours.") and run["trust"]["error_bound"]["bound"] == tuning["bound"]
    assert tuning["bound"]["cases"]["source"] == "cases.jsonl"

    def endings(name):
        trials = project.sql(f"SELECT case_id, outcome, output, rounds FROM trials WHERE run = '{name}' ORDER BY 1")
        return [trial for trial in trials if trial["case_id"] in tuning["test_cases"]]

    assert endings(run["run"]) == endings(chosen["test"]["run"])
    assert "at most 25% of accepted answers are wrong" in visitor.page(f"/runs/{run['run']}")

    written = path.read_text()
    edits = {
        "models": (("models", "second", "max_tokens"), 99),
        "steps": (("steps", 0, "prompt"), "Say: {{ case.question }}"),
        "checks": (("checks", 0), {"id": "short", "kind": "word_count", "max": 9}),
        "judges": (("judges", 0, "by"), "equals"),
        "routes": (("routes", "disagreement", "attempts"), 2),
    }
    edit_suite(path, list(edits.values()))
    lapsed = standing(project)
    assert (lapsed["state"], lapsed["changed"], lapsed["bound"]) == ("lapsed", list(edits), None)
    path.write_text(written)
    provider.scripts["writer"] = lambda _: Say("right", model="writer-2")
    assert standing(project)["changed"] == ["the version of writer"]


def test_a_suites_own_agreement_judge_is_changed_or_removed_as_it_was_tested(project):
    agree = {"id": "vote", "kind": "agreement", "models": ["second", "strong"], "need": 2, "fix": True}
    levels = {"id": "clear", "ask": "How clear?", "levels": ["no", "partly", "yes"], "min": 0.5}
    write_suite(project, others=("second", "strong"), judges=[agree, judge(levels, model="second")])
    path = project.folder / "suite.yaml"
    before, suite = path.read_text(), read_suite(path).suite
    policies = voting_policies(suite, [])
    policies += threshold_policies(suite, policies[1])
    names = {policy.name for policy in policies}
    assert names >= {"writer alone", "3 of 3 agree (second, strong)", "strong alone, with quality.clear at 1"}
    assert not any("sample" in name for name in names)  # the writer does not sample
    for policy in policies:
        path.write_text(before)
        edit_suite(path, [(edit.path, edit.value) for edit in policy.edits])
        assert read_suite(path).suite.as_data() == suite_under(suite, policy).as_data()
    data = YAML(typ="safe").load(before) | {"judges": []}
    del data["models"]["writer"]["temperature"]
    assert "3 of 3 agree (2 samples)" in {policy.name for policy in voting_policies(Suite.model_validate(data), [])}


def test_clusters_count_once_and_too_few_of_them_propose_nothing(project):
    write_suite(project, 20, cluster="topic")
    tuning = tuned(project, "--write", rate=0.35)
    assert (tuning["conclusion"], tuning["bound"], tuning["recommended"]) == ("too_few_cases", None, [])
    said = " ".join(project.type("tune", "--resume", tuning["tuning"]).out.split())
    assert f"needs about {tuning['more_cases']} more cases" in said and "none is proposed" in said

    write_suite(project, 20 + tuning["more_cases"] + 2, cluster="topic")
    again = tuned(project, rate=0.35)
    assert (again["conclusion"], again["bound"]["earlier_tunings"]) == ("certified", 1)
    assert again["level"] == pytest.approx(0.1 / 3) and "1 earlier tuning" in again["warnings"][0]


def test_errors_and_answers_without_a_held_out_verdict_count_as_wrong(project, provider):
    write_suite(project, holdout={"checks": [GOLD | {"when": "case.topic < 6"}]})
    provider.scripts["writer"] = lambda seen: fault(400) if number(seen) < 6 else "right"
    tuning = tuned(project, status=3)
    numbers, test = [int(case[1:]) for case in tuning["test_cases"]], tuning["policies"][0]["test"]
    errors, unchecked = sum(n < 6 for n in numbers), sum(n >= 12 for n in numbers)
    assert errors and (test["errors"], test["undecided"], test["wrong"]) == (errors, unchecked, 0)
    assert (test["error"], tuning["conclusion"]) == ((errors + unchecked) / 12, "error_too_high")


def test_the_blind_sample_ends_a_bound_that_traffic_has_moved_from(project, provider, visitor):
    write_suite(project)
    tuning = redraft.tune("suite.yaml", max_error=0.25, budget=5, inline=True)
    assert (tuning.chosen.name, write_tuning(tuning).name) == ("the suite as it is", "suite.yaml")

    def serve():
        with redraft.Loop("suite.yaml") as loop:
            for n in range(4):
                loop.run({"question": f"question {n}?"})
        return project.type("show", "last", "--json").json["run"], visitor.page(f"/services?suite={project.name}")

    def alerts():
        with HomeClient() as client:
            poll = AlertPoll(suite=project.name, run=live, channels=("webhook",), is_last=True)
            return [alert for incident in client.poll_alerts(poll).values() for alert in incident.alerts]

    live, page = serve()
    assert "at most 25% of accepted answers are wrong" in page and not alerts()
    for seq in range(4):
        review_blind(visitor, live, seq, "reject")
    (alert,) = alerts()
    assert (alert.kind, alert.details["wrong"], alerts()) == ("drift", 4, [])
    page = visitor.page(f"/services?suite={project.name}")
    assert "Traffic has moved away" in page and "at most 25%" not in page

    assert tuned(project, "--cache")["conclusion"] == "certified"
    assert standing(project)["state"] == "contradicted"

    run = project.run("--limit", 2)["run"]
    with HomeClient() as client:
        assert [alert.kind for alert in appraise(client, summary(client, run)).alerts] == ["drift"]
        client.perform(KeepDocument(id=f"sent {run}", kind=APPRAISED, key=project.name, body=json.dumps({"run": run})))
        assert not appraise(client, summary(client, run)).alerts


def test_held_out_failures_end_a_bound_and_so_do_another_address_and_clusters(project, provider):
    write_suite(project)
    assert tuned(project)["conclusion"] == "certified"
    path = project.folder / "suite.yaml"
    written = path.read_text()
    moved = provider.model("writer")["base_url"].replace("127.0.0.1", "localhost")
    edit_suite(path, [(("models", "writer", "base_url"), moved), (("cluster",), "topic")])
    assert standing(project)["changed"] == ["models' addresses", "cluster"]
    path.write_text(written)
    provider.scripts["writer"] = "wrong"
    assert standing(project)["state"] == "holds"  # one wrong answer shows nothing
    project.write("cases.jsonl", re.sub(r'"q(\d)', r'"x\1', (project.folder / "cases.jsonl").read_text()))
    again = tuned(project)
    assert (again["conclusion"], again["level"]) == ("error_too_high", pytest.approx(0.1 / 3))
    found = standing(project)
    assert (found["state"], found["bound"], found["held_out"]["wrong"]) == ("contradicted", None, 12)


def test_the_blind_sample_weights_a_rare_kind_of_answer_by_its_share(project, provider, visitor):
    """The queue draws as many of the few repaired answers as of all the others."""
    write_suite(project, 30, checks=[{"id": "said", "kind": "contains", "value": "right"}])
    provider.scripts["writer"] = lambda seen: "right" if number(seen) >= 3 or seen.is_repair else "hm"
    run = project.run()["run"]
    for trial in project.sql(f"SELECT seq, rounds FROM trials WHERE run = '{run}' ORDER BY rounds DESC LIMIT 5"):
        review_blind(visitor, run, trial["seq"], "reject" if trial["rounds"] > 1 else "accept")
    with HomeClient() as client:
        assert blind_sample(client, [run], datetime.max) == (5, 3, pytest.approx(3 / 30 * 0.005 ** (1 / 3)))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--max-error", 5), "max_error: give a share between 0 and 1"),
        (("--max-error", 0.1, "--confidence", 1), "confidence: give a share"),
        (("--confidence", 0.9), "give `max_error` too"),
        (("--max-error", 0.1, "--cap", 1), "put that in the suite's `budget`"),
        (("--max-error", 0.1, "--models", "secnd"), "no model called 'secnd'"),
        (("--max-error", 0.1), "NO_SUCH_KEY is not set"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(project, provider, flags, said):
    write_suite(project, others=("second",))
    edit_suite(project.folder / "suite.yaml", [(("models", "second", "api_key_env"), "NO_SUCH_KEY")])
    typed = project.type("tune", "suite.yaml", "--budget", 5, *flags)
    assert (typed.status, said in " ".join(typed.err.split()), provider.requests) == (2, True, []), typed.err
