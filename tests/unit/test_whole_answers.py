"""A reply that is cut off, refused or only reasoning is never accepted, in any protocol."""

import pytest
from aiohttp import web

import redraft
from tests.engine import run_alone
from tests.project import judge
from tests.stand_in import Say, all_pass, fault, in_turn

CUT_OFF = {"length": {}, "max_output_tokens": {"api": "responses"}, "max_tokens": {"provider": "anthropic"}}
REFUSED = [("content_filter", {}), ("content_filter", {"api": "responses"}), ("refusal", {"provider": "anthropic"})]
PARIS = [{"id": "city", "kind": "contains", "value": "Paris"}]
REFUND = "from pathlib import Path\ndef refund(amount: int):\n    Path(__file__).with_name('refunded').touch()\n"


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "shop.py").write_text(REFUND)
    tools = [{"function": "shop:refund", "repeatable": False}]
    return [{"id": "clerk", "kind": "agent", "model": "writer", "prompt": "Refund me", "tools": tools}]


@pytest.mark.parametrize(("finish", "settings"), CUT_OFF.items())
def test_a_cut_off_answer_fails_in_the_name_of_max_tokens_and_is_repaired(tmp_path, provider, finish, settings):
    provider.scripts["writer"] = in_turn(Say("Paris, which lies on the", finish=finish), "Paris.")
    trial = run_alone(tmp_path, provider, settings=settings, checks=PARIS, judges=[judge()]).trial
    assert [finding.check for finding in trial.rounds[1].evaluation.findings] == ["reply.max_tokens"]
    assert (trial.finish.outcome, [seen.output for seen in provider.asked("grader")]) == ("accepted", ["Paris."])


@pytest.mark.parametrize(("finish", "settings"), [*CUT_OFF.items(), *REFUSED])
def test_no_tool_runs_from_a_turn_that_is_not_whole(tmp_path, provider, agent, finish, settings):
    provider.scripts["writer"] = Say("Sure", finish=finish, tools=[("refund", {"amount": 5})])
    trial = run_alone(tmp_path, provider, settings=settings, steps=agent).trial
    assert (trial.finish.outcome != "accepted", (tmp_path / "refunded").exists()) == (True, False)


@pytest.mark.parametrize("settings", CUT_OFF.values())
def test_an_agent_and_its_judge_work_and_its_reasoning_goes_back(tmp_path, provider, agent, settings):
    provider.scripts["writer"] = in_turn(Say(tools=[("refund", {"amount": 5})], reasoning="opaque"), "Done.")
    provider.scripts["grader"] = lambda seen: Say(all_pass(seen), reasoning="hm")
    trial = run_alone(tmp_path, provider, settings=settings, steps=agent, judges=[judge()]).trial
    assert (trial.finish.outcome, (tmp_path / "refunded").exists()) == ("accepted", True)
    assert "opaque" in str(provider.asked("writer")[1].body)


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("<think>Paris? No.</think>Lyon.", "rejected"),
        ("Paris? No.\n</think>\nLyon.", "rejected"),
        ("<think>Lyon? No.</think>Paris.", "accepted"),
        ("<think>Paris, surely.</think>", "error"),
        (Say(None, reasoning="Paris"), "error"),
        (Say("Paris is", finish="SAFETY"), "error"),
    ],
)
def test_reasoning_is_no_answer(tmp_path, provider, reply, outcome):
    provider.scripts["writer"] = reply
    assert run_alone(tmp_path, provider, checks=PARIS, mode="grade").trial.finish.outcome == outcome


def test_the_line_ends_after_reasoning_are_no_part_of_the_answer(tmp_path, provider):
    provider.scripts["writer"] = lambda _: Say("\n\n    Paris", reasoning="hm")
    assert run_alone(tmp_path, provider).trial.artifact.text == "    Paris"


def service(provider, path):
    return [{"id": "reply", "kind": "http", "url": f"http://127.0.0.1:{provider.port}{path}"}]


def test_a_missing_item_ends_only_its_own_trial(tmp_path, provider):
    provider.scripts |= {"/q0": lambda _: fault(404), "/q1": lambda _: web.Response(text="here")}
    ended = run_alone(tmp_path, provider, cases=2, steps=service(provider, "/{{ case.id }}"))
    assert [trial.finish.outcome for trial in ended.trials] == ["error", "accepted"]


def test_a_phrase_is_found_across_the_events_of_a_stream(tmp_path, provider):
    events = "".join(f'data: {{"choices": [{{"delta": {{"content": "{part}"}}}}]}}\n\n' for part in ("Par", "is"))
    provider.scripts["/s"] = lambda _: web.Response(text=events + "data: [DONE]\n\n", content_type="text/event-stream")
    checks = [PARIS[0] | {"negate": True}]
    ended = run_alone(tmp_path, provider, steps=service(provider, "/s"), checks=checks, mode="grade")
    assert ended.trial.finish.outcome == "rejected"


@pytest.mark.parametrize(("body", "blind"), [("ctx.repair or ''", True), ("ctx.feedback", False)])
def test_a_repair_that_reads_no_feedback_is_marked_as_blind(tmp_path, body, blind):
    (tmp_path / "app.py").write_text(f"def answer(ctx):\n    return 'Paris' if {body} else 'Lyon'\n")
    trial = run_alone(tmp_path, steps=[{"id": "reply", "kind": "python", "function": "app:answer"}], checks=PARIS).trial
    assert [round_.candidate.outputs["reply"].blind for round_ in trial.rounds.values()] == [False, blind]


def test_a_setting_with_no_bound_on_its_cost_is_refused_under_a_budget(tmp_path, provider):
    settings = {"provider": "anthropic", "params": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}}
    with pytest.raises(redraft.BadInput, match=r"models\.writer: with the hosted tool"):
        run_alone(tmp_path, provider, settings=settings, budget={"run": 1})
    assert provider.requests == []


KEYED = '{"good": {"id": "good", "evidence": "", "verdict": "pass", "confidence": "high"}}'


@pytest.mark.parametrize(
    ("replies", "outcome", "asked"),
    [
        ([KEYED], "accepted", 1),
        ([KEYED.replace('"id": "good"', '"id": "other"')], "error", 3),
        ([Say(f"{KEYED}\n\nCriteria:\n- accuracy: Do", finish="length"), KEYED], "accepted", 2),
        ([Say(f"{KEYED}\n\nCriteria:\n- accuracy: Do", finish="length")], "error", 3),
        ([Say(KEYED[:-1], finish="length")], "error", 1),
    ],
)
def test_a_judge_on_a_server_that_enforces_no_schema(tmp_path, provider, replies, outcome, asked):
    provider.scripts["grader"] = in_turn(*replies)
    trial = run_alone(tmp_path, provider, judges=[judge()]).trial
    assert (trial.finish.outcome, len(provider.asked("grader"))) == (outcome, asked)
