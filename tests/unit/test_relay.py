"""The holds of requests that other programs wrote, and reading their streams."""

import json

import pytest

from redraft.contracts.money import Budget, Price
from redraft.contracts.pricing import Pricing
from redraft.contracts.secrets import Redactor
from redraft.gateway.models import ModelClient
from redraft.gateway.relay import Refused, Relay
from redraft.providers.raw_replies import StreamReader
from tests.engine import ENVIRONMENT, model_of

CAPPED = Budget(run=1)
URL = "http://127.0.0.1:9/v1"


def exchange(api="chat", budget=CAPPED, raw=None, name="m", **fields):
    model = model_of(provider="anthropic" if api == "messages" else "openai", model=name, base_url=URL)
    models = {"own": ModelClient.open(Pricing(model, Price(input=0, output=1), budget), 1, ENVIRONMENT)}
    body = {"model": "own", "messages": [], "max_output_tokens" if api == "responses" else "max_tokens": 100, **fields}
    return Relay(models, budget, ENVIRONMENT).to_own_model(api, raw or json.dumps(body).encode())


def showing(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("fields", "output_tokens"),
    [
        ({}, 100),
        ({"n": 3}, 300),
        ({"max_completion_tokens": 500}, 500),
        ({"service_tier": "priority"}, 200),
        ({"service_tier": "flex"}, 100),
        ({"name": "gpt-6-luna"}, 200),
        ({"name": "gpt-6-luna", "service_tier": "default"}, 100),
        ({"api": "messages", "inference_geo": "global", "speed": "fast"}, 200),
    ],
)
def test_a_hold_covers_every_choice_at_the_highest_rate_that_may_apply(fields, output_tokens):
    assert exchange(**fields).hold.nanousd == output_tokens * 1000


def test_an_image_is_held_by_its_most_tokens_and_not_its_bytes():
    urls = ("https://example.com/a.png", "data:image/png;base64," + "A" * 500_000)
    small, large = (exchange(**showing({"type": "image_url", "image_url": {"url": url}})).hold.tokens for url in urls)
    assert 36_000 < small == large < 37_000


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"api": "responses", "previous_response_id": "r"}, "previous_response_id"),
        ({"api": "responses", "tools": [{"type": "web_search"}]}, "web_search"),
        (showing({"type": "file", "file": {"file_id": "f"}}), "`file`"),
        ({"name": "gpt-6-luna", "service_tier": "new"}, "service_tier"),
    ],
)
def test_a_cost_with_no_bound_is_refused_only_under_a_budget(fields, why):
    with pytest.raises(Refused, match=why):
        exchange(**fields)
    assert exchange(budget=Budget(), **fields).hold.tokens


@pytest.mark.parametrize(
    ("fields", "status", "why"),
    [
        ({"raw": b"{"}, 400, "not JSON"),
        ({"raw": b"[]"}, 400, "names a `model`"),
        ({"max_tokens": -1}, 400, "`max_tokens` must be"),
        ({"n": "2"}, 400, "`n` must be"),
        ({"model": "owm"}, 404, "Did you mean 'own'"),
    ],
)
def test_a_bad_request_is_told_why(fields, status, why):
    with pytest.raises(Refused, match=why) as refused:
        exchange(**fields)
    assert refused.value.status == status


def test_a_reply_that_names_no_tier_is_billed_for_the_one_that_was_asked_for():
    sent = exchange(service_tier="priority")
    sent.begin(200, {}, Redactor([]))
    sent.feed(b'{"usage": {"prompt_tokens": 1, "completion_tokens": 5}}')
    assert sent.target.pricing.bill(sent.reply(replayable=False).usage).nanousd == 10_000


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_stream_is_read_wherever_it_is_cut_and_passed_on_unchanged(ending):
    pieces = [{"index": 0, "id": "c", "function": {"name": "f"}}, {"index": 0, "function": {"arguments": '"é\u2028"'}}]
    chunks = [{"choices": [{"index": 0, "delta": {"tool_calls": [piece]}}]} for piece in pieces]
    lines = [": ping", *(f"data: {json.dumps(chunk, ensure_ascii=False)}" for chunk in chunks), "data: [DONE]"]
    raw, reader = "".join(line + 2 * ending for line in lines).encode(), StreamReader("chat", hides_usage=True)
    assert b"".join(reader.feed(raw[at : at + 1]) for at in range(len(raw))) == raw
    (call,) = reader.answer["choices"][0]["message"]["tool_calls"]
    assert (reader.has_ended, call["function"]) == (True, {"name": "f", "arguments": '"é\u2028"'})
