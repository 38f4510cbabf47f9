"""Which steps' calls count as metered."""

import pytest

from redraft.contracts.candidate import StepOutput
from redraft.contracts.checks import Subject
from redraft.contracts.errors import TrialFailed
from redraft.contracts.money import FREE, Amount
from redraft.engine.metering import measured
from redraft.engine.steps.http import HttpStep
from redraft.engine.steps.model import ModelStep
from redraft.ledger.recall import StoredCall
from tests.checks import check
from tests.engine import run_alone

MODEL = ModelStep(id="s", kind="model", model="m", prompt="Hi")
HTTP = {"id": "s", "kind": "http", "url": "http://localhost/"}


def call(state="settled", tokens=0):
    return StoredCall("key", "step:s", 1, state, '{"text": "x"}', Amount(0, tokens), 2)


@pytest.mark.parametrize(
    ("step", "calls", "price", "why"),
    [
        (HttpStep(**HTTP), [call()], None, "declares no `cost`"),
        (MODEL, [call(tokens=9)], None, "'m' has no known `price`"),
        (MODEL, [call("uncertain", 9)], FREE, "did not say what it used"),
        (MODEL, [call("cached")], FREE, "kept no figures"),
    ],
)
def test_an_unknown_cost_is_an_error_that_says_why(step, calls, price, why):
    subject = Subject(StepOutput(text="x"), {}, unmetered=measured(step, calls, {"m": price}).unmetered)
    with pytest.raises(TrialFailed, match=f"not metered: .*{why}"):
        check("cost", max=1).evaluate(subject)


def test_what_is_declared_free_is_metered():
    assert measured(HttpStep(**HTTP, cost=0), [call()], {}).unmetered is None
    assert measured(MODEL, [call(tokens=9)], {"m": FREE}).unmetered is None


@pytest.mark.parametrize(("kind", "why"), [("latency", "not timed"), ("cost", "was recorded")])
def test_a_recorded_output_has_no_latency_and_no_cost(tmp_path, kind, why):
    steps, checks = [{"id": "s", "kind": "recorded", "field": "question"}], [{"id": "c", "kind": kind, "max": 1}]
    finish = run_alone(tmp_path, steps=steps, checks=checks).trial.finish
    assert (finish.outcome, why in finish.detail) == ("error", True)
