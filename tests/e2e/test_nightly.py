"""A scheduled run regresses, and by morning there is one report and one notification."""

import re

import pytest

from tests.e2e.test_schedules import ALERTS, hook  # noqa: F401
from tests.improving import BETTER, PROMPT, RULE, fenced, gold, number, write_suite
from tests.stand_in import fault


@pytest.fixture
def regress(project, named_prefect, hook):  # noqa: F811
    """Runs a tick with a good prompt, and then one whose prompt has lost its rule."""
    from redraft.deployments.entrypoints import batch

    def ticks(coach, **keys):
        write_suite(project, prompt=BETTER, alerts=ALERTS, **keys)
        assert batch("suite.yaml", return_state=True).is_completed()
        assert not project.provider.asked("coach")
        write_suite(project, prompt=PROMPT, coach=coach, alerts=ALERTS, **keys)
        state = batch("suite.yaml", return_state=True)
        assert state.name == "Regression"
        (body,) = hook()
        return state, body, body["alerts"][0]["details"]

    return ticks


def coach(seen):
    return fenced(BETTER) if "prompt to improve" in seen.text else "I cannot tell."


def test_a_planted_regression_is_explained_and_mended_and_nothing_is_applied(project, provider, regress, api, visitor):
    state, body, details = regress(coach, on_regression={"model": "coach", "budget": 0.5, "generations": 1})

    assert [(each["count"], each["change"]) for each in details["causes"]] == [(36, "grown")]
    proof = details["improvement"]
    assert (proof["conclusion"], proof["confirmation"]["gain"]["low"] > 0) == ("better", True)
    assert f"+{RULE}" in proof["diff"] and f"+{RULE}" in body["text"] and "are better" in body["text"]
    assert not re.search(r"code\d+x|item \d", str(body))
    assert len(provider.requests) - 2 * 48 <= 500
    assert RULE not in (project.folder / "suite.yaml").read_text()

    assert details["report"].endswith(f"/improvements/{proof['id']}")
    page = visitor.page(f"/improvements/{proof['id']}")
    assert all(words in page for words in ("The regression", "36 of 48 trials failed", RULE, "cases mended"))
    parent = {"flow_runs": {"parent_flow_run_id": {"any_": [str(state.state_details.flow_run_id)]}}}
    subflows = api.post("/flow_runs/filter", json=parent).json()
    names = {api.get(f"/flows/{each['flow_id']}").json()["name"]: each["state_type"] for each in subflows}
    assert names == dict.fromkeys(("redraft run", "redraft explain", "redraft improve"), "COMPLETED")

    (command,) = re.findall(r"redraft (improve --resume \S+ --write)", body["text"])
    assert project.type(*command.split(), "--inline").status == 0
    assert RULE in (project.folder / "suite.yaml").read_text()


def test_a_loss_that_repairs_hide_is_explained_without_a_model(provider, regress):
    def mended_by_a_repair(seen):
        return gold(number(seen)) if RULE in seen.text or seen.is_repair else "Some."

    checks = [{"id": "full", "kind": "regex", "pattern": r"code\d+x"}]
    _, body, details = regress(coach, writes=mended_by_a_repair, checks=checks, on_regression={})
    assert details["causes"] == [{"name": "Fails `full`", "count": 48, "change": "new"}]
    assert "at first pass" in body["text"] and "stage=first-pass" in details["report"]
    assert "improvement" not in details and not provider.asked("coach")


def test_the_alert_is_sent_though_the_model_breaks_and_does_not_repeat_its_error(regress):
    _, body, details = regress(lambda seen: fault(400, seen.text), on_regression={"model": "coach", "budget": 0.5})
    assert "`improve` did not finish" in body["text"] and details["causes"][0]["count"] == 36
    assert not re.search(r"code\d+x|item \d", str(body))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model": "coach"}, "needs a `budget`"),
        ({"model": "coch", "budget": 1}, "Did you mean 'coach'"),
        ({"budget": 1}, "no effect without a `model`"),
        ({"model": "coach", "budget": 1, "prompts": "steps.reply.system"}, "no prompt 'steps.reply.system'"),
    ],
)
def test_serve_refuses_what_would_fail_only_after_a_regression(project, settings, said):
    write_suite(project, schedule={"interval": "1d"}, on_regression=settings)
    typed = project.type("serve", "suite.yaml")
    assert (typed.status, said in " ".join(typed.err.split())) == (2, True), typed.err
