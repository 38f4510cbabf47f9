"""What reviewers decide, and what follows from it."""

import io
import json
import re

import pytest

from redraft.analysis.reviewing import docket
from redraft.contracts.controller import Policy, decide
from redraft.contracts.errors import BadInput
from redraft.contracts.findings import Evaluation
from redraft.contracts.review import Ruling, editable_step, repair_choices
from redraft.contracts.suite import Suite
from redraft.contracts.trial import Drafted, Evaluated, Order, Reviewed, TrialState
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import RecordDecision
from tests.desk import seq_of, write_suite


def test_decisions_go_on_are_counted_apart_and_become_labels(project, provider, visitor, monkeypatch):
    write_suite(project)
    before = project.run()
    run = before["run"]
    queue = project.type("review", run, "--json").json
    assert {item["case"]: item["source"] for item in queue["items"]} == {
        **dict.fromkeys(("rude", "curt", "markup"), "escalation"),
        **dict.fromkeys(("fine", "mended", "wrong"), "sample"),
    }
    assert [item["detail"] for item in queue["items"][3:]] == [None] * 3

    keys = {
        "rude": "1\nPlease apologise.",
        "curt": "e\nNo signature",
        "markup": "x\ne\n\ne\nWelcome. Regards",
        "fine": "a",
        "mended": "s",
        "wrong": "a",
    }
    monkeypatch.setattr("sys.stdin", io.StringIO("".join(keys[item["case"]] + "\n" for item in queue["items"])))
    sent = len(provider.requests)
    typed = project.type("review", run, "--reviewer", "Ada")
    assert (typed.status, "gold" in typed.out, typed.out.count("the verdict is hidden")) == (0, False, 3)
    assert "The loop had rejected it, so you disagree." in typed.err
    assert "The edited output is empty" in typed.err
    # One revision, and a verdict on it and on the edit that passed its check. No old verdict is bought again.
    assert sorted(seen.model for seen in provider.requests[sent:]) == ["grader", "grader", "writer"]
    reviews = {trial["case"]: trial["review"] for trial in project.trials(run)}
    assert {case: review and (review["state"], review["output"]) for case, review in reviews.items()} == {
        "rude": ("accepted", "Sorry. Regards"),
        "curt": ("returned", None),
        "markup": ("accepted", "Welcome. Regards"),
        "fine": ("accepted", "All is well. Regards"),
        "mended": None,
        "wrong": ("accepted", "Bye. Regards"),
    }
    assert (reviews["fine"]["reviewer"], reviews["fine"]["at"] > before["ended_at"]) == ("Ada", True)
    after = project.type("show", "last", "--json").json
    assert after == before | {"review": {"open": 1, "waiting": 0, "accepted": 4, "rejected": 0}}
    assert [item["case"] for item in project.type("review", run, "--json").json["items"]] == ["curt", "mended"]

    calibration = project.type("calibrate", "suite.yaml", "--judge", "quality", "--json").json["all"]["judge"]
    assert [calibration[cell] for cell in ("tp", "tn", "fp", "fn")] == [2, 3, 0, 0]
    assert re.findall(r"<b>(\d+)</b><small>", visitor.page("/judges"))[-4:] == ["2", "0", "0", "3"]
    assert "agreed with <b>1 of 1</b> accepted trials and <b>0 of 1</b> rejected" in visitor.page(f"/review?run={run}")
    project.type("review", run, "--export-labels", "labels.jsonl")
    rows = [json.loads(line) for line in (project.folder / "labels.jsonl").read_text().splitlines()]
    assert {(row["question"], row["label"], row["passages"][0]["id"]) for row in rows} >= {("rude", "fail", "a")}


def test_a_decision_that_cannot_stand_is_refused_and_one_that_waits_is_not_lost(project, provider):
    write_suite(project, ["rude"])
    run = project.run()["run"]
    for flags, cause in (
        (["--accept", "--reject"], "two decisions"),
        (["--repair", "plan"], "artifact (reply), step (reply), retrieval (passages)"),
        (["--edit", "Go away. Regards"], "changes nothing"),
        (["--reject", "--failure", "wrong"], "no failure class"),
        (["--accept", "--trial", 2], "no trial 2"),
    ):
        typed = project.type("review", run, "rude", *flags)
        assert (typed.status, cause in typed.err) == (2, True), typed.err
    with HomeClient() as client:
        item = docket(client, run, seq_of(project, run, "rude"))
        first, second = (item.decision(Ruling(reviewer=name, action="reject")) for name in ("Ada", "Bo"))
        for _ in range(2):
            client.perform(RecordDecision(decision=first))
        with pytest.raises(BadInput, match="Ada has just decided"):
            client.perform(RecordDecision(decision=second))

    corpus = (project.folder / "corpus.jsonl").read_text()
    project.write("corpus.jsonl", corpus + "\n")
    typed = project.type("review", run, "rude", "--edit", "Hello. Regards")
    assert (typed.status, "Your decisions are stored" in typed.err, len(provider.requests)) == (2, True, 2)
    project.write("corpus.jsonl", corpus)
    assert project.resume()["review"] == {"open": 0, "waiting": 0, "accepted": 1, "rejected": 0}


def suite_of(*steps):
    return Suite.model_validate({"name": "s", "steps": [{"kind": "python", "function": "m:f", **s} for s in steps]})


def test_a_repair_that_brings_nothing_new_does_not_accept_what_the_reviewer_refused():
    policy = Policy.of(suite_of({"id": "reply"}), "v")
    state, _ = decide(policy, TrialState(), Reviewed(outputs={}, order=Order(scope="step", step="reply")))
    state, _ = decide(policy, state, Drafted(candidate="c", steps=("reply",)))
    state, repair = decide(policy, state, Evaluated(evaluation=Evaluation(candidate="c", contract="v")))
    _, ending = decide(policy, state, Drafted(candidate="c", steps=("reply",)))
    assert (repair.repair, ending.outcome) == ("rerun_step", "escalated")


def test_no_decision_runs_an_unrepeatable_step_again():
    graph = suite_of({"id": "plan", "role": "plan"}, {"id": "pay", "repeatable": False}, {"id": "reply"}).graph
    assert {choice.step for choice in repair_choices(graph, {"plan", "pay", "reply"}, {"pay"})} == {"reply"}
    assert (repair_choices(graph, {"plan"}, {"pay"}), editable_step(graph, {"plan"}, {"pay"})) == ([], None)
    assert (repair_choices(graph, {"plan"}, ()), editable_step(graph, {"plan"}, ())) == ([("plan", "plan")], "plan")
