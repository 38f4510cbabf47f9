"""Runs through the providers' batch APIs."""

import asyncio
import json
import threading

import anthropic.types.messages
import openai.types
import pytest
from pydantic import TypeAdapter

from redraft.gateway import batches
from tests.project import SIGNED, judge, wait_until
from tests.stand_in import fault, in_turn
from tests.unit.test_protocols import ANTHROPIC, CHAT, RESPONSES, consumed

both = pytest.mark.parametrize("settings", [CHAT, ANTHROPIC], ids=["openai", "anthropic"])


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(batches, "QUIET_SECONDS", 0.2)


def echo(project, provider, settings, cases=4, **keys):
    provider.scripts["writer"] = lambda seen: seen.messages[0]["content"] + " Regards"
    project.suite(cases, writer=settings, grader=settings, checks=[SIGNED], **keys)


def assert_each_paid_once_at_half_price(project, provider, summary):
    spend = summary["spend"]
    assert len({seen.text for seen in provider.billed}) == len(provider.billed) == spend["calls"]
    assert spend["usd"] == pytest.approx(provider.billed_usd / 2, abs=1e-9)
    assert spend["held_usd"] == spend["uncertain_usd"] == 0
    for trial in project.trials():
        assert trial["outcome"] != "accepted" or f"question {trial['case'][1:]}?" in trial["output"]


@pytest.mark.parametrize("settings", [CHAT, RESPONSES, ANTHROPIC], ids=["chat", "responses", "anthropic"])
def test_steps_judges_and_repairs_go_in_batches_that_fit_the_sdks_types(project, provider, settings):
    echo(project, provider, settings, judges=[judge()])
    provider.scripts["writer"] = lambda s: s.messages[0]["content"] + " Regards" * (s.is_repair or "1?" not in s.text)
    summary = project.run("--batch")
    assert (summary["outcomes"]["accepted"], summary["repairs"]["regenerate"]) == (4, 1)
    assert_each_paid_once_at_half_price(project, provider, summary)
    made = provider.batches.all
    assert sum(len(batch.rows) for batch in made) == len(provider.requests) == 9
    assert all(len(batch.models) == 1 for batch in made) and len(made) < 9
    for batch in made:
        state = json.dumps(provider.batches.described(batch))
        if batch.is_anthropic:
            sent = anthropic.types.messages.batch_create_params.BatchCreateParams
            anthropic.types.messages.MessageBatch.model_validate_json(state, strict=True, extra="forbid")
            for row in batch.results:
                anthropic.types.messages.MessageBatchIndividualResponse.model_validate(row, extra="forbid")
        else:
            sent = openai.types.BatchCreateParams
            openai.types.Batch.model_validate_json(state, strict=True, extra="forbid")
            assert {row["url"] for row in batch.rows} == {batch.sent["endpoint"]}
        adapter = TypeAdapter(sent)
        assert consumed(adapter.validate_python(batch.sent)) == batch.sent


@both
def test_a_run_that_does_not_wait_keeps_its_holds_and_is_resumed(project, provider, settings):
    echo(project, provider, settings)
    answers, provider.batches.fate = provider.batches.fate, lambda _: None
    waiting = project.run("--batch", "--no-wait", status=3)
    assert "batches, which have 4 calls" in waiting["reason"] and waiting["spend"]["uncertain_usd"] > 0
    assert project.resume("--no-wait", status=3)["spend"] == waiting["spend"]
    provider.batches.fate = answers
    assert_each_paid_once_at_half_price(project, provider, project.resume())
    assert sum(len(batch.rows) for batch in provider.batches.all) == 4


@both
def test_expired_and_failed_rows_are_sent_again_and_a_refused_one_is_an_error(project, provider, settings):
    echo(project, provider, settings, 6)
    provider.scripts["writer"] = in_turn(fault(400), fault(500), provider.scripts["writer"])
    provider.batches.fate = lambda batch: ("completed", 9) if batch.id != "batch_0" else ("expired", 3)
    summary = project.run("--batch", status=3)
    assert (summary["outcomes"]["accepted"], summary["outcomes"]["error"]) == (5, 1)
    assert_each_paid_once_at_half_price(project, provider, summary)


@both
def test_a_cancelled_batch_keeps_its_answers_and_is_sent_again_only_by_a_resume(project, provider, settings):
    echo(project, provider, settings)
    answers, provider.batches.fate = provider.batches.fate, lambda _: ("cancelled", 2)
    summary = project.run("--batch", status=3)
    assert ("cancelled" in summary["reason"], summary["spend"]["calls"], len(provider.batches.all)) == (True, 2, 1)
    provider.batches.fate = answers
    assert_each_paid_once_at_half_price(project, provider, project.resume())


def test_a_batch_that_is_refused_as_a_whole_costs_nothing(project, provider):
    echo(project, provider, CHAT)
    provider.batches.fate = lambda _: ("failed", 0)
    summary = project.run("--batch", status=3)
    assert ("The queue is full." in summary["reason"], summary["spend"]["usd"]) == (True, 0)


@both
def test_a_batch_whose_submission_had_no_answer_is_found_among_others(project, provider, settings):
    echo(project, provider, settings)
    earlier = project.run("--batch")

    async def lost(_):
        return fault(502)

    provider.batches.after_creation = lost
    summary = project.run("--batch")
    assert (len(provider.batches.all), summary["outcomes"], summary["spend"]) == (
        2,
        earlier["outcomes"],
        earlier["spend"],
    )


def test_a_process_killed_before_it_learns_a_batchs_id_does_not_submit_it_again(project, provider, prefect):
    echo(project, provider, ANTHROPIC, 40)
    killed = threading.Event()

    async def held(_):
        await asyncio.to_thread(killed.wait, 90)

    provider.batches.after_creation = held
    child = project.spawn("run", "suite.yaml", "--batch", "--concurrency", 2)
    wait_until(lambda: provider.batches.all or child.poll() is not None)
    child.kill()
    child.communicate()
    killed.set()
    summary = project.resume()
    assert summary["outcomes"]["accepted"] == sum(len(batch.rows) for batch in provider.batches.all) == 40
    assert_each_paid_once_at_half_price(project, provider, summary)


def test_no_batch_holds_more_than_the_budget(project, provider):
    echo(project, provider, CHAT, 12, budget={"run": 0.0012})
    provider.scripts["writer"] = "word " * 200 + "Regards"
    project.run("--batch", status=3)
    assert 0.0006 < provider.billed_usd / 2 <= 0.0012


def test_a_scheduled_matrix_gives_its_worker_back_while_it_waits(project, provider, own_home):
    from redraft.deployments.entrypoints import batch

    echo(project, provider, CHAT, 2, schedule={"interval": "1d", "batch": True}, matrix={"models.writer.seed": [1, 2]})
    answers, provider.batches.fate = provider.batches.fate, lambda _: None
    assert batch("suite.yaml", return_state=True).name == "Waiting"
    provider.batches.fate = answers
    ended = batch("suite.yaml", return_state=True)
    assert (ended.name, "too few to tell" in ended.message, len(provider.requests)) == ("Completed", True, 4)


@pytest.mark.parametrize(
    ("flags", "checks", "words"),
    [
        (["--no-wait"], [], "only a run with `batch`"),
        (["--batch"], [{"id": "quick", "kind": "latency", "max": 1}], "no latency"),
    ],
)
def test_what_a_batch_cannot_do_is_refused(project, flags, checks, words):
    project.suite(checks=checks)
    typed = project.type("run", "suite.yaml", *flags)
    assert typed.status == 2 and words in typed.err
