"""`validate --call`, and budgets that a call's hold does not fit."""

import os

import pytest

from tests.project import REPLY, judge
from tests.stand_in import Say, fault

HOSTED = {
    "OPENAI_API_KEY": {"provider": "openai", "model": "gpt-6-luna"},
    "ANTHROPIC_API_KEY": {"provider": "anthropic", "model": "claude-haiku-5-5"},
}


def test_each_model_is_called_once_in_the_form_that_the_suite_uses(project, provider):
    project.suite(judges=[judge()])
    earlier = project.run()["run"]
    provider.scripts = {"writer": lambda _: fault(404, "no such model"), "grader": "Yes."}
    typed = project.type("validate", "suite.yaml", "--call")
    assert (typed.status, len(provider.requests)) == (1, 4)
    assert all(words in " ".join(typed.out.split()) for words in ("no such model", "does not enforce schemas"))
    assert project.type("show", "last", "--json").json["run"] == earlier


def test_a_step_that_gives_a_folder_is_tried_with_text(project, provider):
    project.suite(steps=[REPLY | {"folder": True}])
    project.type("validate", "suite.yaml", "--call")
    assert ["response_format" in seen.body for seen in provider.asked("writer")] == [False]


def test_a_hold_that_does_not_fit_is_named_before_the_run_and_when_it_stops(project, provider):
    provider.scripts["writer"] = Say("word " * 20_000)
    project.suite(5, writer={"max_tokens": 230_000}, budget={"run": 1})
    assert "One call of 'reply' can hold $0.92" in " ".join(project.type("validate", "suite.yaml").out.split())
    reason = project.run(status=3)["reason"]
    assert reason.startswith("the next call cannot be held, with 4 trials to go: a call reserves up to $0.92")


@pytest.mark.parametrize("variable", HOSTED)
def test_a_hosted_service_takes_text_schemas_and_tools(project, variable):
    if not (os.environ.get(variable) and os.environ.get("TEST_HOSTED_MODELS")):
        pytest.skip(f"set {variable} and TEST_HOSTED_MODELS=1; it costs under a cent")
    project.write("shop.py", "def look_up(order: int):\n    return 1\n")
    agent = {"id": "clerk", "kind": "agent", "model": "clerk", "prompt": "Hi", "tools": ["shop:look_up"]}
    models = dict.fromkeys(("writer", "grader", "clerk"), HOSTED[variable])
    project.suite(models=models, steps=[agent, REPLY], judges=[judge()], budget={"run": 0.05})
    typed = project.type("validate", "suite.yaml", "--call")
    assert typed.status == 0, typed.out
