"""`redraft explain` with no model, on runs with planted causes."""

import random
import time

import pytest
from ruamel.yaml import YAML

import redraft
from tests.explained import answers, cases_of, conversation, explained, ids, run_answers
from tests.project import POLITE, RECORDED, SIGNED, graded, judge, wait_until
from tests.stand_in import fault, verdict_on, verdicts

SOLVED = {"hidden": ["solved"], "holdout": {"checks": [{"id": "solved", "kind": "python", "function": "ok:ok"}]}}


def run_agent(project, checks=()):
    """Twenty trials meet an error in `rebook`, fourteen transfer the user, and six are wrong for no visible reason.

    A third of all trials, good or bad, have a failed search and are not polite.
    """
    cases = []
    for n in range(100):
        calls = [("lookup", "found"), ("rebook", "Error: no seats" if n < 20 else "ok")]
        calls += [("transfer", "ok")] * (20 <= n < 34) + [("search", "Error: timeout")] * (n % 3 == 0)
        messages = conversation(*calls, reply="Done." if n % 3 == 0 else "Done, please check.")
        cases.append({"id": f"c{n}", "messages": messages, "solved": n >= 40, "shard": n % 4})
    project.write("ok.py", "def ok(subject):\n    return subject.case['solved']\n")
    steps = [{"id": "agent", "kind": "recorded", "field": "messages"}]
    project.suite(cases, steps=steps, checks=list(checks), mode="grade", **SOLVED)
    return project.run()["run"]


def test_causes_are_the_failed_checks_largest_first_and_nothing_is_stored_or_called(project):
    graded(project, unsigned=4, rude=11)
    run = project.run()["run"]
    found = explained(project, "last")
    assert [(c["name"], c["count"], c["change"]) for c in found["causes"]] == [
        ("Fails `polite`", 7, None),
        ("Fails `signed`", 4, None),
    ]
    assert [cases_of(cause) for cause in found["causes"]] == [ids(4, 11), ids(4)]
    assert [len(cause["examples"]) for cause in found["causes"]] == [3, 3]
    shown = project.type("explain", run).out
    assert "11 of 20 trials failed" in shown
    assert 'expected text that contains "please", observed text without "please"' in shown
    assert (project.provider.requests, found["tokens"]) == ([], 0)
    assert project.sql(f"SELECT id FROM runs WHERE suite = '{project.name}'") == [{"id": run}]


@pytest.mark.parametrize("soft", [True, False])
def test_an_agents_failures_divide_by_its_calls_and_a_check_that_fails_everywhere_is_no_cause(project, soft):
    found = explained(project, run_agent(project, [POLITE | {"soft": soft}]))
    causes = {cause["name"]: cases_of(cause) for cause in found["causes"]}
    stopped = {} if soft else {"Right answers that `polite` stopped": ids(42, 100, 3)}
    assert causes == {
        "Fails held-out `solved`, where a call to `rebook` went wrong": ids(20),
        "Fails held-out `solved`, where `transfer` was called": ids(20, 34),
        "Fails held-out `solved`, in other ways": ids(34, 40),
        **stopped,
    }
    assert [(each["name"], each["bad"]["k"], each["good"]["k"]) for each in found["not_causes"]] == [("polite", 14, 20)]
    assert "It was the first call to go wrong in 20 of those." in found["causes"][0]["evidence"]
    assert found["fields"] == []


def test_expected_against_observed_divides_a_check_and_a_notification_has_neither(project):
    given = ["billing"] * 9 + ["shipping"] * 5 + ["refund"] * 26
    cases = [{"id": f"c{n}", "answer": answer, "gold": "refund"} for n, answer in enumerate(given)]
    equal = {"id": "intent", "kind": "equals", "value": "{{ case.gold }}"}
    found = redraft.explain(run_answers(project, cases, checks=[], holdout={"checks": [equal]}))
    assert [(cause.count, "refund" in cause.name, "billing" in cause.name) for cause in found.causes] == [
        (9, True, True),
        (5, True, False),
    ]
    assert found.lines()[1] == "Fails held-out `intent`, in one particular way: 9 trials."
    assert not any(word in " ".join(found.lines()) for word in ("refund", "billing", "shipping"))


def test_failures_gather_in_a_visible_field_and_never_in_a_hidden_one(project):
    noise = random.Random(0)
    cases = [
        case | {"meta": {"language": "de" if n < 14 or n == 59 else "en"}, "tier": noise.choice("abc"), "bad": n < 15}
        for n, case in enumerate(answers(unsigned=15))
    ]
    found = explained(project, run_answers(project, cases, hidden=["gold", "bad"]))
    assert [(each["name"], each["bad"]["k"], each["good"]["k"]) for each in found["fields"]] == [
        ('`meta.language` is "de"', 14, 1)
    ]
    assert '`meta.language` is "de" in 93% of these' in found["causes"][0]["evidence"][-1]


def test_errors_and_unsure_judges_are_listed_apart(project):
    def write(seen):
        return (
            fault(400) if "question 0?" in seen.text else "x" if "question 1?" in seen.text else seen.text + " Regards"
        )

    def grade(seen):
        return verdicts(verdict_on("good", "unknown" if "question 2?" in seen.text else "pass"))

    project.provider.scripts |= {"writer": write, "grader": grade}
    project.suite(6, checks=[SIGNED], judges=[judge()], mode="grade")
    found = explained(project, project.run(status=3)["run"])
    assert (found["trials"], found["failed"], [cases_of(cause) for cause in found["causes"]]) == (4, 1, [{"q1"}])
    assert {group["name"]: cases_of(group) for group in found["errors"]} == {
        "An error in step `reply`": {"q0"},
        "A judge could not decide": {"q2"},
    }


def test_a_repaired_failure_is_a_cause_only_of_first_attempts(project):
    project.provider.scripts["writer"] = lambda seen: "Regards" if seen.is_repair else "x"
    project.suite(4, checks=[SIGNED])
    project.run()
    assert redraft.explain("last").lines() == ["None of 4 trials failed."]
    assert [(c["name"], c["count"]) for c in explained(project, "last", "--first-pass")["causes"]] == [
        ("Fails `signed`", 4)
    ]


def test_a_cause_is_new_or_grown_only_beyond_chance(project):
    def run(**failing):
        """Each word is missing from the first answers of its own third of the cases."""
        cases = [{"id": f"c{n}"} for n in range(60)]
        for n, case in enumerate(cases):
            third, place = divmod(n, 20)
            case["answer"] = " ".join(
                w for at, (w, count) in enumerate(failing.items()) if at != third or place >= count
            )
        checks = [{"id": word, "kind": "contains", "value": word} for word in failing]
        project.suite(cases, steps=RECORDED, checks=checks, mode="grade")
        return project.run()["run"]

    before, after = run(alpha=0, beta=3, gamma=15), run(alpha=9, beta=14, gamma=18)
    found = redraft.explain(after, baseline="last")
    assert [(cause.name, cause.before.k, cause.count, cause.change) for cause in found.causes] == [
        ("Fails `gamma`", 15, 18, "no_rise_shown"),
        ("Fails `beta`", 3, 14, "grown"),
        ("Fails `alpha`", 0, 9, "new"),
    ]
    assert found.lines()[1:3] == [
        "Fails `beta`: 14 trials (grown, from 5% to 23% of trials).",
        "Fails `alpha`: 9 trials (new, from 0% to 15% of trials).",
    ]
    assert found.page == f"/explanations/{after}?baseline={before}"


def test_a_baseline_without_its_content_makes_no_cause_seem_new(project):
    given = ["billing"] * 12 + ["shipping"] * 12
    cases = [{"id": f"c{n}", "answer": answer, "gold": "refund"} for n, answer in enumerate(given)]
    keys = {"checks": [], "holdout": {"checks": [{"id": "intent", "kind": "equals", "value": "{{ case.gold }}"}]}}
    before = run_answers(project, cases, store="none", **keys)
    wait_until(lambda: not project.sql(f"FROM trials WHERE run = '{before}' AND removed IS NULL"))
    found = redraft.explain(run_answers(project, cases, **keys), baseline=before)
    assert [(cause.count, cause.change) for cause in found.causes] == [(12, "no_rise_shown")] * 2


def test_a_stretch_of_live_traffic_is_compared_with_the_requests_before_it(project, guard):
    @guard(checks=[SIGNED], shadow=True)
    def answer(question: str) -> str:
        return question

    def ask(questions):
        trials = []
        for question in questions:
            answer(question)
            trials.append(redraft.trial_id())
        redraft.loop_of(answer).flush()
        return trials

    ask(f"{n} Regards" for n in range(30))
    since = time.time()
    trials = ask(f"{n}" if n % 2 else f"{n} Regards" for n in range(24))
    redraft.feedback(trials[0], good=False, note="It is the wrong parcel.")
    redraft.loop_of(answer).close()
    run = trials[0].partition("/")[0]
    stretch, whole = explained(project, run, "--since", since), explained(project, run)
    assert (stretch["trials"], whole["trials"]) == (24, 54)
    assert [(c["name"], c["count"], c["before"]["n"], c["change"]) for c in stretch["causes"]] == [
        ("Fails `signed`", 12, 30, "new"),
        ("Given a thumbs-down", 1, 30, "no_rise_shown"),
    ]
    assert stretch["causes"][1]["examples"][0]["finding"] == "It is the wrong parcel."
    assert (whole["compared_with"], whole["causes"][0]["change"]) == ("the earlier half of these requests", "new")
    assert explained(project, run, "--until", since)["failed"] == 0


@pytest.mark.parametrize("planted", ["tool", "phrase", "soft"])
def test_a_pasted_proposal_stops_the_very_trials_that_were_counted(project, planted):
    if planted == "tool":
        run, name = run_agent(project), "Forbid `transfer`"
    elif planted == "phrase":
        run, name = run_answers(project, answers(sorry=24)), 'Forbid the phrase "system is down"'
    else:
        located = {"id": "located", "kind": "contains", "value": " at ", "soft": True}
        run, name = run_answers(project, answers(sorry=24), checks=[located]), "Make `located` hard"
    proposal = next(each for each in explained(project, run)["proposals"] if each["name"] == name)
    assert (proposal["verdict"], proposal["stopped"]["k"]) == ("holds_up", 0)
    assert 0 < proposal["caught"]["low"] < proposal["caught"]["value"]
    assert proposal["caught"]["n"] + proposal["stopped"]["n"] == pytest.approx(50 if planted == "tool" else 30, abs=5)

    suite = YAML().load(project.folder / "suite.yaml")
    suite["checks"] = YAML().load(proposal["suite_text"])["checks"]
    YAML().dump(suite, project.folder / "suite.yaml")
    query = f"SELECT case_id FROM trials JOIN rounds USING (run, seq) WHERE run = '{project.run()['run']}'"
    stopped = {row["case_id"] for row in project.sql(f"{query} AND NOT valid")}
    assert (
        {trial["case"] for trial in proposal["caught_trials"]}
        < stopped
        == (ids(20, 34) if planted == "tool" else ids(24))
    )


def test_what_only_development_cases_share_does_not_hold_up(project):
    """Their ids and questions fix the split, so the answers can be rewritten around it."""
    run = run_answers(project, answers(guess=30), cluster="question")
    unseen = {trial["case"] for trial in explained(project, run)["proposals"][0]["caught_trials"]}
    cases = answers(guess=30)
    for case in cases[:30]:
        case["answer"] = "It is at home. Regards" if case["id"] in unseen else case["answer"]
    proposals = explained(project, run_answers(project, cases, cluster="question"))["proposals"]
    assert {(each["caught"]["k"], each["verdict"]) for each in proposals} == {(0, "not_shown")}


def test_examples_wear_their_cases_and_forgotten_text_is_gone(project):
    run = run_answers(project, answers(sorry=9))
    shown = {example["case"] for cause in explained(project, run)["causes"] for example in cause["examples"]}
    worn = project.sql(
        f"SELECT unnest(body ->> '$.cases[*]') AS c FROM documents WHERE kind = 'seen' AND key = '{project.name}'"
    )
    assert (len(shown), {row["c"] for row in worn}) == (3, shown)

    cases = [case | {"answer": f"{project.name} \x1b[2J{case['answer']}"} for case in answers(sorry=9)]
    run = run_answers(project, cases[:9] + answers()[9:], name="other-" + project.name[6:])
    assert "\x1b" not in (shown := project.type("explain", run).out)
    assert project.name in shown
    assert project.type("forget", "--matching", f"{project.name} ", "--yes").status == 0
    typed = project.type("explain", run)
    assert (project.name in typed.out, "9 of 60 trials failed" in typed.out) == (False, True)
    assert "The content of 9 trials is not stored" in typed.out


def test_bad_input_names_its_cause_before_anything_is_spent(project):
    run = run_answers(project, answers(sorry=9))
    project.type("export", run, "--output", "old.jsonl")
    for words, message in {
        (): "Give either a run",
        ("nothing",): "There is no run 'nothing'",
        (run, "--baseline", run): "cannot be compared with itself",
        (run, "--baseline", "old.jsonl"): "is an export",
        (run, "--since", "1h"): "is not a service's",
        (run, "--since", "noon"): "'noon' is not a time",
        (run, "--budget", 1): "budget: without a model",
        (run, "--model", "grader"): "so it needs a cap",
        (run, "--model", "grade", "--budget", 1): "Did you mean 'grader'",
        (run, "--model", "grader", "--budget", -1): "greater than or equal to 0",
        (run, "--model", "grader", "--budget", 1, "--transcript-size", 5): "at least 400",
        (run, "--model", "grader", "--budget", 1, "--concurrency", 0): "concurrency",
        ("--resume", run): "is not part of",
        ("--resume", run, "--model", "grader"): "only as it begins",
    }.items():
        typed = project.type("explain", *words)
        assert (typed.status, message in typed.err) == (2, True), (words, typed.err)
    assert project.provider.requests == []
