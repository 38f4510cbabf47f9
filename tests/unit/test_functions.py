"""A user's own functions as steps and checks, with no adapter."""

import re
import sys
from functools import partial

import pytest

import redraft
from redraft.contracts.suite import Suite
from redraft.planning.job import prepare_again
from tests.engine import run_alone

APP = """
from pydantic import BaseModel
from redraft import StepContext

class Order(BaseModel):
    items: int

def answer(question, model, feedback=None):
    return f"{model} {question} {feedback}"

def typed(question: str): ...

async def total(order: Order, price: float, context: StepContext):
    return {"total": order.items * price, "case": context.case["id"]}
"""
SIGNED = [{"id": "signed", "kind": "contains", "value": "signed"}]


def python(function, **keys):
    return [{"id": "reply", "kind": "python", "function": function, **keys}]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


def outputs(trial):
    return [list(round_.candidate.outputs.values())[-1] for round_ in trial.rounds.values()]


def test_arguments_come_from_templates_and_constants_and_feedback_from_the_findings(folder):
    steps = python("app:answer", arguments={"question": "{{ case.question }}", "model": "small"})
    first, second = outputs(run_alone(folder, steps=steps, checks=SIGNED).trial)
    assert first.text == "small question 0? None"
    assert (second.text.startswith("small question 0? - signed: expected"), second.blind) == (True, False)


def test_arguments_get_their_annotated_types_or_end_the_trial(folder):
    steps = python("app:total", arguments={"order": {"items": "{{ case.n }}"}, "price": "{{ case.price }}"})
    cases = [{"id": "a", "n": "3", "price": "1.5"}, {"id": "b", "n": "few", "price": "1"}]
    fine, broken = run_alone(folder, steps=steps, cases=cases).trials
    assert outputs(fine)[0].data == {"total": 4.5, "case": "a"}
    assert (broken.finish.outcome, "`order.items` of app:total" in broken.finish.detail) == ("error", True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"steps": python("app:answer")}, "missing a required argument: 'model'. Give its arguments"),
        ({"steps": python("app:typed")}, "takes text, and would be given a StepContext"),
        ({"steps": python("app:answer", arguments={"question": "?"})}, "missing a required argument: 'model'"),
        (
            {"steps": python("app:answer", arguments={"qestion": "?"})},
            "no parameter 'qestion'. Did you mean 'question'",
        ),
        ({"checks": [{"id": "c", "kind": "python", "function": "app:answer"}]}, "checks[0].function: app:answer("),
    ],
)
def test_a_signature_that_does_not_fit_is_refused_before_the_run(folder, provider, keys, message):
    with pytest.raises(redraft.BadInput, match=re.escape(message)):
        run_alone(folder, provider, **keys)


def test_steps_and_checks_may_be_callables(tmp_path):
    def outline(question):
        return question.upper()

    async def write(outline, tone="calm", feedback=""):
        return f"{outline} {tone}{'!' * bool(feedback)}"

    def is_loud(text: str):
        return text.endswith("!")

    checks = [is_loud, lambda subject: "QUESTION" in subject.steps["outline"]]
    trial = run_alone(tmp_path, steps=[outline, partial(write, tone="glad")], checks=checks).trial
    assert (trial.finish.outcome, outputs(trial)[-1].text) == ("accepted", "QUESTION 0? glad!")
    assert [verdict.check for verdict in trial.rounds[2].evaluation.verdicts] == ["is_loud", "check_2"]
    assert Suite.stored(trial.run.spec.suite).graph.inputs["step_2"] == {"outline"}
    with pytest.raises(redraft.BadInput, match="was given as a callable"):
        prepare_again(trial.run.spec, [trial.case], None)


@pytest.mark.parametrize("marker", ["pyproject.toml", None])
def test_a_module_is_found_in_the_project_and_counts_in_the_version(tmp_path, monkeypatch, marker):
    package = f"shop_{bool(marker)}"
    (source := tmp_path / "src" / package).mkdir(parents=True)
    (evals := tmp_path / "evals").mkdir()
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / marker).touch() if marker else monkeypatch.chdir(tmp_path)
    versions = set()
    for word in ("one", "two"):
        (source / "core.py").write_text(f"def answer():\n    return '{word}'\n")
        trial = run_alone(evals, steps=python(f"{package}.core:answer", arguments={})).trial
        assert outputs(trial)[0].text == word
        versions.add(trial.run.spec.steps_version)
    assert len(versions) == 2


SERVICE = """
import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from fastapi import FastAPI

state = {}

async def opened():
    state["loop"] = asyncio.get_running_loop()
    yield
    Path(__file__).with_name("closed").touch()

@asynccontextmanager
async def lifespan(app):
    async with asynccontextmanager(opened)():
        yield

def broken():
    raise OSError("no database")
    yield

app = FastAPI(lifespan=lifespan)

async def answer():
    return str(state.pop("loop") is asyncio.get_running_loop())
"""


@pytest.mark.parametrize("name", ["app", "lifespan", "opened"])
def test_a_lifespan_is_entered_on_the_steps_loop_and_left_at_the_end(tmp_path, name):
    (tmp_path / "service.py").write_text(SERVICE)
    trial = run_alone(tmp_path, steps=python("service:answer", arguments={}), lifespan=f"service:{name}").trial
    assert (outputs(trial)[0].text, (tmp_path / "closed").exists()) == ("True", True)


def test_a_lifespan_that_fails_spends_nothing(tmp_path, provider):
    (tmp_path / "service.py").write_text(SERVICE)
    with pytest.raises(redraft.BadInput, match=r"OSError: no database \(service.py:\d+\)"):
        run_alone(tmp_path, provider, lifespan="service:broken")
    assert provider.requests == []


def test_the_package_lists_its_public_names():
    assert all(getattr(redraft, name) for name in dir(redraft))
    assert {"run", "Suite", "kinds"} <= set(dir(redraft))
