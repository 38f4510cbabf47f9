from collections import Counter

import pytest

from redraft.cli.views.tuning import print_tuning
from redraft.contracts.candidate import Case
from redraft.contracts.errors import BadInput
from redraft.contracts.routes import Route
from redraft.experiments.suite_edits import edit_suite
from redraft.experiments.tune.plan import confirming_cases, route_of
from redraft.experiments.tune.run import resume_tuning, write_tuning
from tests.integration.test_study import SIGNER

GOLD = {"checks": [{"id": "gold", "kind": "contains", "value": "right"}]}
SIGNED = {"id": "signed", "kind": "python", "function": "signer:signed"}


def tunable(project, provider, writer, kinds, **keys):
    provider.scripts["writer"], provider.scripts["grader"] = writer, lambda _: "right Regards" + ", at length" * 20
    project.write("signer.py", SIGNER)
    rows = [{"id": f"{kind}{n}", "question": f"{kind} {n}"} for kind, count in kinds.items() for n in range(count)]
    project.suite(rows, **{"checks": [SIGNED], "holdout": GOLD, "stop": {"rounds": 3}, **keys})
    path = project.folder / "suite.yaml"
    return project.write("suite.yaml", "# Ours.\n" + path.read_text())


def needs_three_kinds_of_repair(seen):
    """A fix for one kind of case, a fresh start for another, and the other model for the last."""
    kind = seen.messages[-1]["content"].split()[1] if "Examples" not in seen.text else "easy"
    afresh = seen.is_repair and "Unsigned" not in seen.text
    if kind == "easy" or (kind == "stuck" and afresh):
        return "right Regards"
    return "right regards" if kind == "lower" else "Unsigned"


def assert_a_slight_saving_is_not_recommended(tuning, path, capsys):
    """Had the suite's own routes done as well as the proposal, for 1% more."""
    proposed, before = tuning.arms["proposed"], path.read_text()
    current = proposed.model_copy(update={"cost": proposed.cost * 1.01})
    level = tuning.model_copy(update={"arms": tuning.arms | {"current": current}})
    write_tuning(level)
    print_tuning(level)
    said = " ".join(capsys.readouterr().out.split())
    assert (path.read_text(), "The proposal" in said, "not recommended" in said) == (before, False, True)


def test_it_finds_the_fix_and_the_ladder_confirms_them_elsewhere_and_writes_when_asked(
    project, provider, visitor, capsys
):
    kinds = {"easy": 4, "lower": 10, "stuck": 14, "hard": 12}
    path = tunable(project, provider, needs_three_kinds_of_repair, kinds)
    before = path.read_text()
    typed = project.type("tune", "suite.yaml", "--budget", 5, "--json")
    assert typed.status == 0, typed.err
    tuning, route = typed.json, {"scope": "step", "attempts": 1}
    assert {edit["name"]: edit["value"] for edit in tuning["recommended"]} == {
        "checks.signed.fix": True,
        "routes.wrong_result": route | {"then": route | {"model": "grader", "feedback": False}},
    }
    assert (tuning["conclusion"], tuning["arms"]["proposed"]["accepted"], path.read_text()) == (
        "beats_blind_retry",
        20,
        before,
    )
    assert tuning["usd"] == pytest.approx(provider.billed_usd)
    stages = project.sql(
        "SELECT DISTINCT case_id, split_part(spec ->> '$.group.name', ' ', 1) AS stage FROM trials JOIN runs "
        f"ON runs.id = trials.run WHERE parent = '{tuning['tuning']}' AND kind = 'tune'"
    )
    assert Counter(row["stage"] for row in stages) == {"try": 20, "confirm": 20}
    assert len({row["case_id"] for row in stages}) == 40
    # The other model's one call for a case is shared by every ladder that has it at that attempt.
    assert max(Counter(seen.text for seen in provider.asked("grader")).values()) <= 2
    assert "part of a tuning" in visitor.page(f"/runs/{tuning['tuning']}")

    calls = len(provider.requests)
    assert_a_slight_saving_is_not_recommended(resume_tuning(tuning["tuning"]), path, capsys)
    written = project.type("tune", "--resume", "last", "--write")
    assert (written.status, len(provider.requests)) == (0, calls)
    assert "The proposal beats blind retry at the same spend: +" in written.out
    assert path.read_text().startswith("# Ours.\n")
    assert project.run()["pass_rate"]["k"] == 40
    again = project.type("tune", "--resume", tuning["tuning"], "--write")
    assert (again.status, "has changed since it was tested" in again.err) == (2, True)


def test_examples_are_confirmed_with_first_attempts_of_their_own(project, provider):
    path = tunable(project, provider, needs_three_kinds_of_repair, {"lower": 6, "hard": 18}, stop={"rounds": 1})
    tuning = project.type("tune", "suite.yaml", "--budget", 5, "--examples", 1, "--write", "--json").json
    assert (tuning["arms"]["with_examples"]["accepted"], tuning["recommended"][-1]["name"]) == (
        12,
        "steps.reply.system",
    )
    (case,) = tuning["example_cases"]
    assert f"Answer: lower {case.removeprefix('lower')}\n" in path.read_text()
    assert not any(
        f"lower {case.removeprefix('lower')}" in seen.messages[-1]["content"] for seen in provider.requests[-12:]
    )


def test_it_says_when_the_cases_are_too_few(project, provider):
    tunable(project, provider, needs_three_kinds_of_repair, {"easy": 17, "hard": 3}, stop={"rounds": 2})
    typed = project.type("tune", "suite.yaml", "--budget", 5)
    assert (typed.status, "too few to choose by" in typed.out, "too few to tell" in typed.out) == (0, True, True)


def test_a_search_that_runs_out_leaves_enough_to_confirm_and_is_not_reopened(project, provider):
    tunable(project, provider, lambda seen: "word " * 30 + str(len(provider.requests)), {"x": 20}, stop={"rounds": 2})
    flags = ["--budget-tokens", 6000, "--models", "grader", "--concurrency", 1]
    typed = project.type("tune", "suite.yaml", *flags)
    assert "The budget ended the search early" in typed.out
    assert "Nothing was shown to beat blind retry" in typed.out
    spent = provider.billed_tokens
    again = project.type("tune", "--resume", "last", "--budget-tokens", 10**6, "--json").json
    assert (again["conclusion"], again["tokens"], provider.billed_tokens) == ("no_gain_shown", spent, spent)
    assert spent <= 6000


@pytest.mark.parametrize(
    ("cases", "keys", "flags", "said"),
    [
        (20, {}, [], "needs a budget"),
        (19, {}, ["--budget", 1], "too few to tune"),
        (20, {"holdout": {}}, ["--budget", 1], "held-out"),
        (20, {"mode": "grade"}, ["--budget", 1], "no routes to tune"),
        (20, {}, ["--budget", 1, "--models", "gradr"], "'grader'"),
        (20, {}, ["--budget", 1, "--confirm", 1], "between 0 and 1"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_call(project, provider, cases, keys, flags, said):
    tunable(project, provider, "x", {"hard": cases}, **keys)
    typed = project.type("tune", "suite.yaml", *flags)
    assert (typed.status, said in typed.err, provider.requests) == (2, True, [])


def test_a_cluster_is_all_on_one_side():
    cases = [Case(id=str(n), fields={"form": n // 3}) for n in range(60)]
    chosen = confirming_cases(cases, "form", 0.5, seed=1)
    assert set(Counter(int(case) // 3 for case in chosen).values()) == {3}
    assert len(chosen) == 30


def test_like_rungs_become_one_and_the_routes_ending_stays():
    again, other = Route(scope="step"), Route(scope="step", model="big")
    assert route_of([again, again, other], "abstain").model_dump(exclude_unset=True) == {
        "scope": "step",
        "attempts": 2,
        "then": {"scope": "step", "model": "big", "attempts": 1, "then": "abstain"},
    }


def test_an_edit_keeps_the_rest_of_the_file_or_is_not_made(tmp_path):
    path = tmp_path / "suite.yaml"
    text = 'name: s   # ours\nchecks:\n  - {id: a, value: "{{ case.x }}"}\n  - {id: b, value: 0042}\n'
    path.write_text(text)
    edit_suite(path, [(("checks", 1, "fix"), True), (("routes", "x"), {"attempts": 1})])
    assert path.read_text() == text.replace("0042", "0042, fix: true") + "routes:\n  x: {attempts: 1}\n"
    path.write_text(text := "checks: [&a {id: a}]\nholdout: {checks: [*a]}\n")
    with pytest.raises(BadInput, match="by hand"):
        edit_suite(path, [(("checks", 0, "fix"), True)])
    assert path.read_text() == text
