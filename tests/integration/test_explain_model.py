"""`redraft explain --model`, with a scripted model."""

import json
import re

import pytest
from ruamel.yaml import YAML

import redraft
from redraft.contracts.candidate import Case
from redraft.experiments.development import split_cases
from redraft.ledger.client import HomeClient
from redraft.readers.suite import load_suite
from tests.explained import GUESS, SORRY, analyst, answers, cases_of, explained, ids, run_answers
from tests.stand_in import fault

ASK = ("--model", "grader", "--budget", 1)


@pytest.fixture(autouse=True)
def scripted(project):
    project.provider.scripts["grader"] = analyst


def split(cases, reader=None):
    given = [Case(id=case["id"], fields=case) for case in cases]
    return split_cases(reader, load_suite("suite.yaml").suite, given)


def test_a_model_names_the_causes_and_sees_held_out_results_only_of_development_cases(project):
    cases = answers(sorry=18, guess=10, unsigned=2)
    found = explained(project, run_answers(project, cases), *ASK)
    assert [(cause["name"], cases_of(cause)) for cause in found["causes"]] == [
        ("Gives up", ids(18)),
        ("Guesses", ids(18, 28)),
    ]
    assert {trial["quote"] for trial in found["causes"][0]["trials"]} == {SORRY}
    assert (cases_of(found["unexplained"]), found["unread"]["count"]) == (ids(28, 30), 0)
    assert (found["tokens"], found["usd"]) == (
        project.provider.billed_tokens,
        pytest.approx(project.provider.billed_usd),
    )

    asked = [seen.text for seen in project.provider.requests]
    told = {f"c{n}" for text in asked for n in re.findall(r"Reference gold: depot-(\d+)x", text)}
    development, unseen = ({case.id for case in part} for part in split(cases)[:2])
    assert told == development & ids(30)
    of_unseen = [text for text in asked if (n := re.search(r"parcel (\d+)", text)) and f"c{n[1]}" in unseen]
    assert len(of_unseen) == len(unseen)
    assert not any(
        "held-out" in text or "got wrong" in text or ("depot" in text and SORRY in text) for text in of_unseen
    )
    assert len({text.partition("<transcript>")[0] for text in of_unseen}) == 1
    with HomeClient() as client:
        (marks,) = client.rows(
            "SELECT count(DISTINCT mark) AS n FROM (SELECT unnest(body ->> '$.marks[*]') AS mark FROM documents "
            f"WHERE kind = 'shown_to_a_model' AND key = '{project.name}')"
        )
        assert (marks["n"], split(cases, client).moved) == (2 * len(told), 0)

    criterion = next(each for each in found["proposals"] if each["name"] == "Ask a judge: Gives up")
    assert {trial["case"] for trial in criterion["caught_trials"]} == unseen & ids(18)
    assert (criterion["stopped"]["k"], criterion["stopped"]["n"]) == (0, len(unseen & ids(30, 60)))
    assert explained(project, found["group"]) == found
    assert len(project.provider.requests) == len(asked)


def test_a_false_quote_fits_no_cause_and_a_providers_error_leaves_a_trial_unread_until_a_resume(project):
    def careless(seen):
        if "Which of these" not in seen.text:
            return analyst(seen)
        replies = {"parcel 0?": "I cannot tell.", "parcel 3?": fault(400), GUESS: f"Fault: 2\nQuote: {SORRY}"}
        return next((reply for words, reply in replies.items() if words in seen.text), analyst(seen))

    project.provider.scripts["grader"] = careless
    run = run_answers(project, answers(sorry=8, guess=4, count=12))
    (project.folder / "suite.yaml").unlink()  # The run stored the model.
    found = explained(project, run, *ASK, status=3)
    assert ([cases_of(cause) for cause in found["causes"]], found["unexplained"]["count"]) == ([ids(1, 8) - {"c3"}], 5)
    assert "For 4 failed trials, the quote was not in the transcript. Such a trial fits no cause." in found["warnings"]
    assert cases_of(found["unread"]) == {"c3"}
    project.provider.scripts["grader"] = analyst
    assert cases_of(project.type("resume", found["group"], "--json").json["causes"][0]) == ids(1, 8)


def test_trials_beyond_the_budget_are_unread_and_a_resume_pays_for_none_twice(project):
    run = run_answers(project, answers(sorry=40, count=40), grader={"max_tokens": 50})
    first = explained(project, run, "--model", "grader", "--budget-tokens", 8000, "--concurrency", 2, status=3)
    assert 0 < first["unread"]["count"] == 40 - first["causes"][0]["count"] < 40
    assert project.provider.billed_tokens <= 8000
    assert f"redraft explain --resume {first['group']} --budget-tokens 16000" in first["warnings"][0]
    later = explained(project, "--resume", "last", "--budget-tokens", 50_000)
    assert (later["causes"][0]["count"], later["unread"]["count"]) == (40, 0)
    asked = [seen.text for seen in project.provider.requests]
    assert len(asked) == len(set(asked))


def test_a_model_that_names_no_causes_leaves_those_of_the_ledger(project):
    project.provider.scripts["grader"] = "Things went badly."
    found = explained(project, run_answers(project, answers(sorry=8, count=10)), *ASK)
    assert (found["model"], found["unread"]["count"], found["causes"][0]["name"]) == (None, 8, "Fails held-out `right`")
    assert "list of causes cannot be read" in found["warnings"][0]


def test_both_sides_of_a_comparison_are_read_alike(project):
    before = run_answers(project, answers(guess=8, count=30))
    cases = answers(guess=8, count=30)[:8] + answers(sorry=20, count=30)[8:]
    found = redraft.explain(run_answers(project, cases), baseline=before, model="grader", budget=1)
    assert [(cause.name, cause.count, cause.before.k, cause.change) for cause in found.causes] == [
        ("Gives up", 12, 0, "new"),
        ("Guesses", 8, 8, "no_rise_shown"),
    ]
    assert found.lines()[1] == "Gives up: 12 trials (new, from 0% to 40% of trials)."
    assert not any("Reference" in seen.text for seen in project.provider.requests if "Which of these" in seen.text)


def test_a_models_words_are_no_template_and_take_no_case_to_a_notification(project):
    named = "1. Loses depot {{ case.gold }} Okonkwo 4711: {% include 'x' %} it says {{ 7 * 7 }}"
    project.provider.scripts["grader"] = lambda seen: named if "<notes>" in seen.text else analyst(seen)
    cases = answers(sorry=12, count=24)
    for n, case in enumerate(cases):
        case["question"] += " It is for Okonkwo." * (n < 4)
    found = redraft.explain(run_answers(project, cases), model="grader", budget=1)
    assert found.causes[0].name == "Loses depot case.gold Okonkwo 4711"
    assert found.lines()[1] == "Loses … case.gold …: 12 trials."
    (criterion,) = (each for each in found.proposals if each.kind == "criterion")
    suite = YAML(typ="safe").load(project.folder / "suite.yaml") | YAML(typ="safe").load(criterion.suite_text)
    (judge,) = load_suite(suite).suite.judges
    assert (judge.criteria[0].ask.mentions.names, judge.sees) == (frozenset(), ("case.question",))

    assert project.type("forget", "--matching", "It is for Okonkwo", "--yes").status == 0
    again = explained(project, found.group)
    assert (cases_of(again["unread"]), again["causes"][0]["count"]) == (ids(4), 8)


def test_another_file_supplies_the_model_and_long_transcripts_are_shortened(project):
    cases = [case | {"question": case["question"] + " Please hurry." * 500} for case in answers(sorry=6, count=6)]
    run = run_answers(project, cases)
    project.provider.scripts["reader"] = analyst
    other = YAML(typ="safe").load(project.folder / "suite.yaml")
    other |= {"name": "other", "models": {"reader": project.provider.model("reader")}, "budget": {"run": 1}}
    project.write("other.yaml", json.dumps(other))
    found = explained(project, run, "--model", "reader", "--suite", "other.yaml", "--transcript-size", 600)
    assert found["causes"][0]["count"] == 6
    assert max(len(seen.text) for seen in project.provider.requests) < 600 + 150 + 500
    assert "6 had to be shortened to 600 characters" in found["warnings"][0]
    assert project.sql(f"SELECT suite FROM runs WHERE id = '{found['group']}'") == [{"suite": project.name}]
