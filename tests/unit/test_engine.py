"""What runs at once within a trial, and what must wait."""

import asyncio
import subprocess
import sys

import pytest

from tests.engine import run_alone
from tests.project import judge
from tests.stand_in import all_pass


def step(name, *needs, **keys):
    return {"id": name, "kind": "model", "model": "writer", "prompt": name, "needs": list(needs), **keys}


def says(name, word, **keys):
    return {"id": f"{name}_ok", "kind": "contains", "step": name, "value": word, **keys}


def held_until(provider, slow, other, reply="fine"):
    """Answers a request that starts with `slow` only once `other` has been asked."""

    async def script(seen):
        async with asyncio.timeout(10):
            while slow in seen.text and not any(other in each.text for each in provider.requests):  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        return reply(seen) if callable(reply) else reply

    return script


def test_a_step_waits_only_for_what_it_needs(tmp_path, provider):
    provider.scripts["writer"] = held_until(provider, "slow", "third")
    steps = [step("slow"), step("second"), step("third", "second"), step("last", "slow", "third")]
    trial = run_alone(tmp_path, provider, steps=steps, settings={"retries": 0}).trial
    assert (trial.finish.outcome, trial.rounds[1].ran) == ("accepted", ("slow", "second", "third", "last"))
    assert provider.requests[-1].text == "last"


def test_no_call_is_paid_for_that_a_gate_would_have_saved(tmp_path, provider):
    steps = [step("first"), step("second")]
    trial = run_alone(tmp_path, provider, steps=steps, checks=[says("first", "never")], mode="grade").trial
    assert (trial.finish.outcome, [seen.text for seen in provider.requests]) == ("rejected", ["first"])


def test_a_soft_check_saves_nothing_so_nothing_waits_for_it(tmp_path, provider):
    provider.scripts["writer"] = held_until(provider, "first", "second")
    steps, checks = [step("first"), step("second")], [says("first", "never", soft=True), says("second", "fine")]
    trial = run_alone(tmp_path, provider, steps=steps, checks=checks, settings={"retries": 0}).trial
    assert [verdict.check for verdict in trial.rounds[1].evaluation.verdicts] == ["first_ok", "second_ok"]


@pytest.mark.parametrize("place", [0, 1])
def test_a_step_with_side_effects_keeps_its_place(tmp_path, provider, place):
    steps = [step(name, repeatable=number != place) for number, name in enumerate(("first", "second"))]
    run_alone(tmp_path, provider, steps=steps)
    assert (provider.most_in_flight, [seen.text for seen in provider.requests]) == (1, ["first", "second"])


def test_judges_are_asked_at_once_and_their_verdicts_keep_the_suites_order(tmp_path, provider):
    provider.scripts["grader"] = held_until(provider, "- early:", "- late:", all_pass)
    judges = [judge({"id": name, "ask": "Is it?"}, id=name) for name in ("early", "late")]
    trial = run_alone(tmp_path, provider, judges=judges, settings={"retries": 0}).trial
    assert [verdict.check for verdict in trial.rounds[1].evaluation.verdicts] == ["early.early", "late.late"]


def test_the_engine_imports_no_prefect():
    code = "import sys, redraft.engine.trial, redraft.kinds; sys.exit('prefect' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
