"""From a logged row to the output that checks see."""

import base64
import json

import pytest

from redraft.contracts.errors import TrialFailed
from redraft.engine.steps.recorded import RecordedStep
from redraft.readers.cases import read_cases
from tests.checks import check, faults

ASK = {"role": "user", "content": "Clean the disk."}
DONE = {"role": "assistant", "content": "Cleaned."}
CALL = {"id": "c", "type": "function", "function": {"name": "erase", "arguments": "{}"}}
FORBIDDEN = check("tools_forbidden", tools=["erase"])


@pytest.fixture
def output(tmp_path):
    def of(row, field="output", **step):
        (tmp_path / "log.json").write_text(json.dumps(row))
        (case,) = read_cases(tmp_path / "log.json", wanted=[field])
        return RecordedStep(id="reply", kind="recorded", field=field, **step).recorded_output(case.fields, True)

    return of


def says(**keys):
    return {"role": "assistant", "content": None, **keys}


@pytest.mark.parametrize(
    "message",
    [
        says(content=[{"type": "mcp_tool_use", "id": "c", "name": "erase", "input": {}}]),
        says(content=[{"type": "server_tool_use", "id": "c", "name": "erase", "input": {}}]),
        says(content=[{"type": "tool-call", "toolCallId": "c", "toolName": "erase", "args": {}}]),
        says(content=[{"toolUse": {"toolUseId": "c", "name": "erase", "input": {}}}]),
        says(content=json.dumps([{"type": "tool_use", "id": "c", "name": "erase", "input": {}}])),
        says(parts=[{"functionCall": {"name": "erase", "args": {}}}]),
        says(tool_calls=json.dumps([CALL])),
        says(tool_calls=CALL),
        says(toolCalls=[CALL]),
        says(additional_kwargs={"tool_calls": [CALL]}),
        says(tool_calls=[{"id": "c", "type": "custom", "custom": {"name": "erase", "input": "all"}}]),
        {"type": "mcp_call", "id": "c", "name": "erase", "server_label": "s", "arguments": "{}", "output": "ok"},
        {"type": "custom_tool_call", "call_id": "c", "name": "erase", "input": "all"},
    ],
)
def test_a_call_is_seen_in_every_form(output, message):
    exchange = {"request": {"input": "Clean the disk."}, "response": {"output": [message, DONE]}}
    for row in ({"messages": [ASK, message, DONE]}, exchange):
        assert [fault.observed for fault in faults(FORBIDDEN, output(row, "messages"))] == ["a call to erase"]


@pytest.mark.parametrize(
    "message",
    [
        says(tool_calls='[{"function": {"name": "era'),
        says(tool_calls=["erase"]),
        says(content='<tool_call>{"name": "erase"}</tool_call>'),
        says(parts=[{"type": "tool-erase", "input": {}}]),
        {"type": "item_reference", "id": "fc_1"},
        {"role": "tool", "tool_call_id": "c", "content": "erased"},
    ],
)
def test_what_may_be_a_call_is_an_error(output, message):
    with pytest.raises(TrialFailed, match="may be a tool call"):
        faults(FORBIDDEN, output({"messages": [ASK, message, DONE]}, "messages"))


def test_what_is_no_call_passes(output):
    empty = says(tool_calls=None, function_call=None, toolCalls="[]", content=[{"type": "thinking", "thinking": "Hm"}])
    listing = {"type": "mcp_list_tools", "server_label": "s", "tools": [{"name": "erase"}]}
    assert output({"messages": [ASK, listing, {"type": "reasoning"}, empty, DONE]}, "messages").calls == ()


@pytest.mark.parametrize("field", ["output", "messages"])
def test_a_list_of_responses_items_is_a_conversation(output, field):
    items = [
        ASK,
        {"type": "function_call", "call_id": "c", "name": "list", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "two files"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Cleaned."}]},
    ]
    assert output({"messages": items}, field).text == output({"output": items[1:]}).text == "Cleaned."
    assert [(call.name, call.result) for call in output({"messages": items}, "messages").calls] == [
        ("list", "two files")
    ]


def span(name, attributes=None, **keys):
    listed = {f"gen_ai.{key}": value for key, value in (attributes or {}).items()}
    return {"traceId": "ab" * 16, "spanId": name, "endTimeUnixNano": name, "attributes": listed, **keys}


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


QUESTION = {"input.messages": [ASK]}
CHAT = QUESTION | {"output.messages": [DONE]}


def events(**choice):
    asked = {"name": "gen_ai.user.message", "attributes": {"content": ASK["content"]}}
    return otlp(span("1", events=[asked, {"name": "gen_ai.choice", "attributes": choice}]))


@pytest.mark.parametrize(
    "row",
    [
        events(message=json.dumps(DONE), finish_reason="stop"),
        events(message="Cleaned."),
        events(**{"message.content": "Cleaned."}),
        events(**{"gen_ai.event.content": json.dumps({"message": DONE})}),
        otlp(span("1", CHAT, parentSpanId="2"), span("2", parentSpanId="3"), span("3", QUESTION)),
        {"batches": otlp(span("1", CHAT))["resourceSpans"]},
        {"batches": [{"instrumentationLibrarySpans": [{"spans": [span("1", CHAT)]}]}]},
        {"trace": otlp(span("1", CHAT, traceId=base64.b64encode(b"\xab" * 16).decode()))},
    ],
)
def test_a_traces_reply_is_found(output, row):
    assert (output(row).text, output(row).truncated) == ("Cleaned.", False)
    assert (output(row, "input").text, output(row, "id").text) == (ASK["content"], "ab" * 16)


def test_a_failed_span_does_not_take_an_earlier_reply(output):
    with pytest.raises(TrialFailed, match="its span failed"):
        output(otlp(span("1", CHAT, parentSpanId="2"), span("2", QUESTION, status={"code": 2})))
    assert output(otlp(span("1", CHAT), span("2", QUESTION))).text == ""


@pytest.mark.parametrize(
    "row",
    [
        events(message=json.dumps(says(tool_calls=[CALL]))),
        otlp(span("1", {"prompt.0.content": "Clean.", "completion.0.tool_calls.0.name": "erase"})),
        otlp(span("1", {"output.messages": [says(parts=[{"type": "server_tool_call", "name": "erase"}])]})),
        otlp(span("1", QUESTION | {"output.messages": [says(tool_calls=[CALL])]}), span("2", CHAT)),
    ],
)
def test_a_traces_calls_are_found(output, row):
    assert [call.name for call in output(row, "messages").calls] == ["erase"]


def exchange(response):
    return {"request": {"messages": [ASK]}, "response": response}


@pytest.mark.parametrize("field", ["output", "messages"])
@pytest.mark.parametrize(
    "row",
    [
        exchange({"choices": [{"message": DONE, "finish_reason": "length"}]}),
        exchange({"choices": [{"message": DONE, "finish_reason": "content_filter"}]}),
        exchange(DONE | {"stop_reason": "max_tokens"}),
        exchange(DONE | {"stop_reason": "refusal"}),
        exchange({"message": DONE, "done_reason": "length"}),
        exchange({"object": "response", "status": "incomplete", "output": [DONE]}),
        {"messages": [ASK, DONE | {"finish_reason": "length"}]},
        {"messages": [ASK, DONE], "finish_reason": "length"},
        events(message="Cleaned.", finish_reason="length"),
        otlp(span("1", CHAT | {"response.finish_reasons": ["length"]})),
        otlp(
            span(
                "1",
                {"output.messages": [says(parts=[{"type": "text", "content": "Cleaned."}], finish_reason="length")]},
            )
        ),
    ],
)
def test_a_reply_that_is_not_whole_is_marked(output, row, field):
    assert (output(row, field).text, output(row, field).truncated) == ("Cleaned.", True)


def test_an_earlier_turn_that_was_cut_off_does_not_count(output):
    assert not output({"messages": [ASK, DONE | {"finish_reason": "length"}, ASK, DONE]}).truncated


def test_logged_reasoning_is_not_the_answer(output):
    assert output({"output": "<think>Erase?</think>Cleaned."}).text == "Cleaned."
    with pytest.raises(TrialFailed, match="only reasoning"):
        output({"messages": [ASK, says(content="<think>Erase?</think>")]}, "messages")


@pytest.mark.parametrize(("asker", "answerer"), [("User ", "assistant"), ("human", "ai"), ("user", "Model")])
def test_a_role_may_have_capitals_spaces_or_another_name(output, asker, answerer):
    assert output({"messages": [ASK | {"role": asker}, DONE | {"role": answerer}]}, "messages").text == "Cleaned."


def test_passages_and_messages_may_be_cells(output):
    passages = json.dumps([{"id": "a", "text": "One."}, {"id": "b", "text": "Two."}])
    assert [each.id for each in output({"context": passages}, "context", role="retrieval").passages] == ["a", "b"]
    assert output({"context": "[1]"}, "context", role="retrieval").passages[0].text == "[1]"
    assert output({"messages": json.dumps([ASK, DONE])}, "messages").text == "Cleaned."
    with pytest.raises(TrialFailed, match="cut short"):
        output({"messages": json.dumps([ASK, DONE])[:-9]}, "messages")
    with pytest.raises(TrialFailed, match="cut short"):
        output({"context": passages[:-9]}, "context", role="retrieval")
