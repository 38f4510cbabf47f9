import re

import pytest

from tests.project import REPLY, SIGNED, judge
from tests.stand_in import fault

GOLD = {"checks": [{"id": "gold", "kind": "contains", "value": "right"}]}
# For each kind of case: its blind draws in order, and what a repair makes of it.
KINDS = {
    "easy": (["right Regards", "wrong Regards 2", "wrong Regards 3"], None),
    "lucky": (["wrong", "right Regards", "wrong 3"], "right Regards"),
    "stubborn": (["wrong", "wrong 2", "wrong 3"], "right Regards"),
    "harmed": (["right", "right 2", "right 3"], "wrong Regards"),
}
COUNTS = {"easy": 4, "lucky": 2, "stubborn": 12, "harmed": 1}


def scripted(project, provider, **keys):
    def writer(seen):
        draws, repaired = KINDS[seen.text.split()[1]]
        return repaired if seen.is_repair else draws[sum(other.text == seen.text for other in provider.billed)]

    provider.scripts["writer"] = writer
    rows = [{"question": f"{kind} {number}"} for kind, count in COUNTS.items() for number in range(count)]
    project.suite(rows, **{"checks": [SIGNED], "judges": [judge()], "holdout": GOLD, "stop": {"rounds": 3}, **keys})
    return writer


def test_four_arms_go_on_from_the_same_first_attempts_and_survive_a_stop(project, provider, visitor, prefect):
    writer = scripted(project, provider)
    provider.scripts["writer"] = lambda seen: fault(401) if seen.is_repair else writer(seen)
    stopped = project.type("study", "suite.yaml", "--cap-tokens", 5000)
    assert (stopped.status, "--resume" in stopped.err) == (3, True)
    assert "redraft study --resume" in visitor.page("/studies")
    provider.scripts["writer"] = writer
    typed = project.type("study", "--resume", "last", "--plot", "plot.svg", "--json")
    assert typed.status == 0, typed.err
    arms = {arm["name"]: arm for arm in typed.json["arms"]}
    assert {name: (arm["accepted"], arm["mended"], arm["harmed"]) for name, arm in arms.items()} == {
        "no_repair": (5, 0, 0),
        "blind_retry": (7, 2, 0),
        "best_of_n": (7, 2, 0),
        "targeted": (18, 14, 1),
    }
    assert sum(not seen.is_repair for seen in provider.asked("writer")) == 19 * 3
    paid = arms["best_of_n"]["cost"] + arms["targeted"]["cost"] - arms["no_repair"]["cost"]
    # Two arms came to the same answer for each lucky case. Both count its verdict, which was paid for once.
    (shared,) = project.sql(
        f"SELECT count(*) AS n, sum(tokens) AS tokens FROM calls WHERE run = '{typed.json['runs']['best_of']}' AND "
        f"round > 1 AND key IN (SELECT key FROM calls WHERE run = '{typed.json['runs']['targeted']}')"
    )
    assert (shared["n"], 19 * paid) == (2, pytest.approx(provider.billed_tokens + shared["tokens"]))
    assert arms["no_repair"]["cost"] < arms["blind_retry"]["cost"] < arms["best_of_n"]["cost"]
    assert typed.json["usd"] == pytest.approx(provider.billed_usd)
    duel = typed.json["targeted"][0]
    assert (duel["against"], duel["same_cap"]["value"]) == ("blind_retry", pytest.approx(11 / 19))
    assert duel["same_cap"]["low"] > 0
    assert duel["same_spend"]["value"] < duel["same_cap"]["value"]
    plot = (project.folder / "plot.svg").read_text()
    assert ("targeted repair" in plot, "kozea.github.io" in plot) == (True, False)
    assert "ahead" in project.type("study", "--resume", typed.json["study"]).out
    assert "targeted repair: 95% at" in visitor.page("/studies")


def test_the_first_attempt_counts_against_each_arms_cap(project, provider):
    scripted(project, provider, judges=[])
    first = project.run("--limit", 1)
    (hold,) = project.sql(f"SELECT tokens FROM holds WHERE run = '{first['run']}'")
    provider.requests.clear()
    typed = project.type("study", "suite.yaml", "--cap-tokens", hold["tokens"] + 1, "--limit", 2, "--json")
    assert typed.status == 0, typed.err
    assert len(provider.requests) == 2
    assert "no room for a second attempt" in typed.json["warnings"][0]


@pytest.mark.parametrize(
    ("keys", "flags", "said"),
    [
        ({"writer": {"temperature": 0}}, ["--cap", 1], "does not sample"),
        ({"writer": {"seed": 7}}, ["--cap", 1], "does not sample"),
        ({"holdout": {}}, ["--cap", 1], "held-out"),
        ({}, [], "--cap"),
        ({}, ["--cap", 1, "--arms", "fixes"], "no check has `fix: true`"),
        ({}, ["--cap", 1, "--arms", "blind_rety"], "blind_retry"),
    ],
)
def test_a_suite_that_cannot_be_studied_is_refused(project, provider, keys, flags, said):
    scripted(project, provider, **keys)
    typed = project.type("study", "suite.yaml", *flags)
    assert (typed.status, said in typed.err, provider.requests) == (2, True, [])


def test_the_runs_budget_is_for_the_whole_study(project, provider):
    scripted(project, provider, judges=[])
    assert project.type("study", "suite.yaml", "--cap", 1, "--limit", 4, "--budget", 0.00088).status == 3
    assert 4 <= len(provider.requests) < 12
    assert project.type("study", "--resume", "last", "--budget", 1).status == 0
    assert len(provider.requests) == 12


def test_a_first_attempt_whose_judge_breaks_is_an_error_in_every_arm(project, provider, visitor):
    scripted(project, provider)
    provider.scripts["grader"] = lambda _: fault(400)
    study = project.type("study", "suite.yaml", "--cap-tokens", 5000, "--limit", 1, "--json").json
    assert [arm["errors"] for arm in study["arms"]] == [1, 1, 1, 1]
    assert "part of a study, which calls it <code>targeted</code>" in visitor.page(f"/runs/{study['runs']['targeted']}")


SIGNER = """
from redraft import kinds

def signed(subject):
    output = subject.text
    fix = output.replace("regards", "Regards") if "regards" in output else None
    return kinds.Observation(passed="Regards" in output, expected="Regards", observed="none", fix=fix)
"""
# Blind draws in order. Only the stronger model gets `hard` right, and only the other prompt `unclear`.
DRAWS = {
    "easy": ["right Regards"],
    "lower": ["right regards", "wrong Regards"],
    "late": ["wrong", "right regards", "wrong Regards"],
    "hard": ["wrong", "wrong 2", "wrong 3"],
    "unclear": ["wrong Regards"],
}


def with_every_arm(project, provider):
    def writer(seen):
        kind = seen.text.split()[1]
        if seen.text.startswith("Carefully"):
            return "right Regards" if kind == "unclear" else f"wrong {len(provider.billed)}"
        return DRAWS[kind][sum(other.text == seen.text for other in provider.asked("writer") if other is not seen)]

    provider.scripts["writer"], provider.scripts["grader"] = writer, lambda _: "right Regards, at length"
    project.write("signer.py", SIGNER)
    keys = {
        "checks": [{"id": "signed", "kind": "python", "function": "signer:signed", "fix": True}],
        "holdout": {"checks": [{"id": "gold", "kind": "contains", "value": "right Regards"}]},
        "routes": {"wrong_result": {"feedback": False, "attempts": 1, "then": {"scope": "step", "model": "grader"}}},
        "stop": {"rounds": 3},
    }
    rows = [{"question": kind} for kind in DRAWS]
    project.suite(rows, steps=[REPLY | {"prompt": "Carefully: {{ case.question }}"}], **keys)
    (project.folder / "suite.yaml").rename(project.folder / "better.yaml")
    project.suite(rows, **keys)


def test_each_arm_says_where_a_gain_comes_from_and_no_draw_is_paid_twice(project, provider, visitor):
    with_every_arm(project, provider)
    flags = ("--cap", 1, "--other-prompt", "better.yaml", "--arms", "blind_retry,fixes", "--json")
    assert [arm["name"] for arm in project.type("study", "suite.yaml", *flags).json["arms"]] == [
        *("no_repair", "fixes", "blind_retry")
    ]
    drawn = len(provider.requests)
    assert drawn == sum(map(len, DRAWS.values()))
    more = ("blind_retry_fixes", "stronger_model", "other_prompt_retry", "targeted")
    study = project.type("study", "--resume", "last", "--arms", *more, "--json").json
    arms = {arm["name"]: arm for arm in study["arms"]}
    assert {name: (arm["accepted"], arm["passed_wrong"]) for name, arm in arms.items()} == {
        "no_repair": (1, 1),
        "fixes": (2, 1),
        "blind_retry": (1, 3),
        "blind_retry_fixes": (3, 1),
        "stronger_model": (5, 0),
        "other_prompt": (1, 0),
        "other_prompt_retry": (1, 0),
        "targeted": (4, 1),
    }
    assert sum(seen.text.startswith("Answer") for seen in provider.asked("writer")) == drawn
    assert (arms["fixes"]["tokens_per_extra"], study["tokens"]) == (0, provider.billed_tokens)
    assert arms["no_repair"]["usd"] < arms["blind_retry_fixes"]["usd"] < arms["blind_retry"]["usd"]
    assert study["targeted"][0]["in_tokens"]["spend"] == pytest.approx(arms["blind_retry"]["tokens"])
    out = project.type("study", "--resume", "last").out
    assert re.search(r"blind retry +the same spend, \d+ tokens per trial +[+-][\d.]+ \(", out), out
    assert "Passed but wrong" in visitor.page("/studies")


def test_a_shared_draw_counts_against_the_cap_of_the_arm_that_takes_it(project, provider):
    with_every_arm(project, provider)
    project.write("cases.jsonl", [{"question": "hard"}])
    project.run("--no-repair")
    (call,) = project.sql(
        f"SELECT tokens, held_tokens FROM calls WHERE suite = '{project.name}' AND role = 'generator'"
    )
    provider.requests.clear()
    cap = call["held_tokens"] + call["tokens"] + 1  # for two draws
    flags = ("--cap-tokens", cap, "--arms", "blind_retry", "blind_retry_fixes", "--json")
    _, blind, with_fixes = project.type("study", "suite.yaml", *flags).json["arms"]
    assert (len(provider.requests), with_fixes["tokens"]) == (2, blind["tokens"])


@pytest.mark.usefixtures("inline")
def test_an_answer_whose_held_out_checks_were_all_skipped_is_not_right(project, provider):
    scripted(project, provider, holdout={"checks": [GOLD["checks"][0] | {"when": "'stubborn' not in case.question"}]})
    arms = project.type("study", "suite.yaml", "--arms", "targeted", "--cap-tokens", 5000, "--json").json["arms"]
    assert [arm["accepted"] for arm in arms] == [5, 6]
