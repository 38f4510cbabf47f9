"""The `command` step, and the proxy key that it and the `http` step can be given."""

import sys

import aiohttp
import pytest
from aiohttp import web

import redraft
from tests.engine import run_alone

ASKS = """
import json, os, sys, urllib.request
given = json.load(sys.stdin)
body = {"model": "writer", "messages": [{"role": "user", "content": given["case"]["question"]}]}
key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), key)
for _ in range(int(sys.argv[1])):
    reply = json.load(urllib.request.urlopen(request))
print(reply["choices"][0]["message"]["content"])
"""


def program(code, *words, **keys):
    return [{"id": "agent", "kind": "command", "command": [sys.executable, "-S", "-c", code, *words], **keys}]


def test_a_program_gets_the_case_and_the_findings_and_only_the_secrets_that_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN_KEY", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-withheld")
    (tmp_path / "beside.txt").touch()
    code = (
        "import json, os, sys; given = json.load(sys.stdin); print('a log line', file=sys.stderr); "
        "print(json.dumps({'case': given['case'], 'fixed': bool(given['repair']['findings']), 'word': sys.argv[1], "
        "'keys': [name for name in os.environ if 'KEY' in name], 'here': os.path.exists('beside.txt')}))"
    )
    trial = run_alone(
        tmp_path,
        cases=[{"id": "a", "question": "$(a); b", "expected": "hidden"}],
        hidden=["expected"],
        steps=program(code, "{{ case.question }}", secrets=["GIVEN_KEY"]),
        checks=[{"id": "fixed", "kind": "contains", "value": '"fixed": true'}],
    ).trial
    assert (trial.finish.outcome, len(trial.rounds)) == ("accepted", 2), trial.finish
    case = {"id": "a", "question": "$(a); b"}
    assert trial.outputs["agent"].data == {
        "case": case,
        "fixed": True,
        "word": "$(a); b",
        "keys": ["GIVEN_KEY"],
        "here": True,
    }


@pytest.mark.parametrize(
    ("code", "limits", "why"),
    [
        ("import sys; sys.exit('no such order')", {}, "exited with status 1 and printed: no such order"),
        ("import time; time.sleep(30)", {"timeout": 0.1}, "did not finish within 0.1 s"),
        ("import sys; sys.stderr.write('x' * 9999)", {"output_kb": 1}, "printed more than 1 KB"),
    ],
)
def test_a_program_that_fails_or_exceeds_a_limit_ends_its_trial(tmp_path, code, limits, why):
    finish = run_alone(tmp_path, steps=program(code, **limits)).trial.finish
    assert (finish.outcome, why in finish.detail) == ("error", True), finish.detail


@pytest.mark.parametrize(
    ("keys", "why"),
    [({"command": ["./absent"], "cost": 0}, "'./absent' is not found"), ({}, "cannot be kept without `cost`")],
)
def test_a_missing_program_or_cost_is_refused_beforehand(tmp_path, keys, why):
    with pytest.raises(redraft.BadInput, match=why):
        run_alone(tmp_path, steps=program("", **keys), budget={"run": 1})


def test_a_programs_calls_count_against_its_own_trials_cap(tmp_path, provider):
    cases = [{"id": "a", "question": "Why?", "calls": 2}, {"id": "b", "question": "Why?", "calls": 99}]
    steps = program(ASKS, "{{ case.calls }}", proxy=True)
    modest, greedy = run_alone(tmp_path, provider, cases, steps=steps, budget={"trial_tokens": 460}).trials
    assert (modest.outputs["agent"].text, modest.calls.spent.tokens) == ("A fine answer.", 12), modest.finish
    assert (greedy.finish.outcome, greedy.finish.reason) == ("stopped", "budget")
    assert 0 < greedy.calls.spent.tokens == provider.billed_tokens - 12


def test_a_service_is_given_a_key_that_ends_with_its_step_and_is_not_stored(tmp_path, provider):
    given = []

    async def call_proxy(url, key):
        body = {"model": "writer", "messages": [{"role": "user", "content": "Why?"}]}
        async with aiohttp.request("POST", f"{url}/v1/chat/completions", json=body, headers={"x-api-key": key}) as got:
            return got.status

    async def service(seen):
        given.append((seen.headers["redraft-proxy-url"], seen.headers["redraft-proxy-key"]))
        return web.json_response([await call_proxy(*access) for access in given])

    provider.scripts["/ask"] = service
    step = {"kind": "http", "url": provider.url.replace("/v1", "/ask"), "proxy": True}
    steps = [step | {"id": "first"}, step | {"id": "second", "needs": ["first"]}]
    ended = run_alone(tmp_path, provider, steps=steps, budget={"run": 1})
    assert [output.data for output in ended.trial.outputs.values()] == [[200], [401, 200]]
    assert ended.trial.calls.spent.tokens == provider.billed_tokens == 12
    assert given[0][1] not in str(ended.rows("FROM calls"))
