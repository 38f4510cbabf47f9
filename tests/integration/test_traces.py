"""Logged conversations and OpenTelemetry spans, as recorded cases."""

import csv
import json

import pytest

from redraft.contracts.errors import BadInput
from redraft.contracts.trajectories import trajectory_of
from redraft.readers.cases import read_cases

ASK = {"role": "user", "content": "When is the boat?"}
SYSTEM = {"role": "system", "content": "Be brief."}
ANSWER = {"role": "assistant", "content": "At nine."}
OPENAI_TOOLS = [
    {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "times", "arguments": '{"day": 1}'}}]},
    {"role": "tool", "tool_call_id": "c1", "content": "9:00"},
]
ANTHROPIC_TOOLS = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "times", "input": {"day": 1}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "9:00"}]},
]
ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": ASK["content"]}]},
    {"type": "function_call", "call_id": "c1", "name": "times", "arguments": '{"day": 1}'},
    {"type": "function_call_output", "call_id": "c1", "output": "9:00"},
]
WHOLE = [SYSTEM, ASK, *OPENAI_TOOLS, ANSWER]


@pytest.fixture
def read(tmp_path):
    def cases(*files, **options):
        paths = [tmp_path / f"{number}.jsonl" for number in range(len(files))]
        for path, rows in zip(paths, files, strict=True):
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return read_cases(*paths, **{"wanted": ["conversation"], **options})

    return cases


def wrapped(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": wrapped(item)} for key, item in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(wrapped, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def otlp(attributes, trace="AB12", ended=5):
    listed = wrapped({f"gen_ai.{key}": value for key, value in attributes.items()})["kvlistValue"]["values"]
    span = {"traceId": trace, "endTimeUnixNano": str(ended), "attributes": listed}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


CHAT = {
    "system_instructions": [{"type": "text", "content": "Be brief."}],
    "input.messages": [said("user", ASK["content"])],
    "output.messages": [said("assistant", "At nine.")],
}
PARTS = [
    said("user", ASK["content"]),
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "times", "arguments": {"day": 1}}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "9:00"}]},
]
TOOL = {
    "operation.name": "execute_tool",
    "tool.name": "times",
    "tool.call.id": "c1",
    "tool.call.arguments": '{"day": 1}',
    "tool.call.result": "9:00",
}
LOGS = {
    "openai messages": [{"messages": WHOLE}],
    "a bare list": [WHOLE],
    "openai exchange": [{"request": {"messages": WHOLE[:-1]}, "response": {"choices": [{"message": ANSWER}]}}],
    "openai batch": [{"body": {"messages": WHOLE[:-1]}, "response": {"body": {"choices": [{"message": ANSWER}]}}}],
    "openai responses": [
        {
            "request": {"instructions": "Be brief.", "input": ITEMS},
            "response": {"output": [{"role": "assistant", "content": [{"type": "output_text", "text": "At nine."}]}]},
        }
    ],
    "anthropic messages": [{"system": "Be brief.", "messages": [ASK, *ANTHROPIC_TOOLS, ANSWER]}],
    "anthropic exchange": [
        {
            "request": {"system": [{"type": "text", "text": "Be brief."}], "messages": [ASK, *ANTHROPIC_TOOLS]},
            "response": {"role": "assistant", "content": [{"type": "text", "text": "At nine."}]},
        }
    ],
    "otel": [otlp(CHAT | {"input.messages": PARTS}), otlp(TOOL, ended=1)],
    "otel as text": [otlp({key: json.dumps(value) for key, value in (CHAT | {"input.messages": PARTS}).items()})],
    "otel with tool spans": [otlp(CHAT), otlp(TOOL, trace="ab12", ended=1)],
    "otel, old names": [otlp({"prompt": json.dumps(WHOLE[:-1]), "completion": "At nine."})],
    "otel, numbered": [
        otlp(
            {f"prompt.{n}.{key}": value for n, message in enumerate([SYSTEM, ASK]) for key, value in message.items()}
            | {"completion.0.content": "At nine."}
        ),
        otlp(TOOL),
    ],
    "otel from the console": [
        {"context": {"trace_id": "0xab12"}, "attributes": {f"gen_ai.{key}": value for key, value in span.items()}}
        for span in (TOOL, CHAT)
    ],
}


@pytest.mark.parametrize("form", LOGS)
def test_each_form_of_one_conversation_gives_the_same_fields(read, form):
    (case,) = read(LOGS[form])
    assert [case.fields[name] for name in ("system", "input", "output")] == ["Be brief.", ASK["content"], "At nine."]
    trajectory = trajectory_of(case.fields["conversation"])
    assert trajectory.text == "At nine."
    assert [(call.name, call.arguments, call.result) for call in trajectory.calls] == [("times", {"day": 1}, "9:00")]


def test_a_rows_own_fields_are_kept(read):
    (case,) = read([{"id": "r", "Input": "mine", "messages": [ASK], "response": "At nine."}])
    assert (case.id, case.fields["Input"], case.fields["messages"]) == ("r", "mine", [ASK])
    assert "input" not in case.fields
    assert case.fields["conversation"] == [ASK, ANSWER]


def test_the_input_is_the_question_that_the_output_answers(read):
    (case,) = read([{"messages": [{"role": "user", "content": "Hi"}, ANSWER, ASK, ANSWER, ASK | {"content": "Bye"}]}])
    assert case.fields["input"] == ASK["content"]


def test_a_failed_request_has_no_answer_though_an_earlier_turn_has(read):
    (case,) = read([{"request": {"messages": [ASK, ANSWER, ASK]}, "response": {"error": "overloaded"}}])
    assert case.fields["output"] == ""


def test_nothing_is_made_from_a_hidden_field(read):
    (case,) = read([{"messages": [ASK], "Response": "zebra"}], hidden=["response"])
    assert "zebra" not in json.dumps({name: value for name, value in case.fields.items() if name != "response"})
    (case,) = read([{"messages": WHOLE}], hidden=["messages"])
    assert list(case.fields) == ["messages"]


def test_a_format_finds_messages_under_any_name_and_plain_finds_none(read):
    assert "output" not in read([{"chat": WHOLE}])[0].fields
    assert read([{"chat": WHOLE}], trace_format="openai")[0].fields["output"] == "At nine."
    assert list(read([{"messages": WHOLE}], trace_format="plain")[0].fields) == ["messages"]


def test_messages_may_be_json_in_a_cell(tmp_path):
    with (tmp_path / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["ID", "Messages"], ["1", json.dumps(WHOLE)]])
    (case,) = read_cases(tmp_path / "log.csv", wanted=["conversation"])
    assert (case.fields["output"], case.fields["conversation"]) == ("At nine.", WHOLE)


def test_anthropics_sources_become_passages(read):
    result = {"type": "search_result", "source": "kb/7", "title": "Boats", "content": [{"type": "text", "text": "9"}]}
    document = {"type": "document", "title": "Dogs", "source": {"type": "text", "data": "Free."}}
    (case,) = read([{"messages": [{"role": "user", "content": [result, document]}, ANSWER]}])
    assert [(passage["id"], passage["text"]) for passage in case.fields["passages"]] == [
        ("kb/7", "9"),
        ("Dogs", "Free."),
    ]


def test_a_trace_is_gathered_across_files_and_ends_with_its_last_exchange(read):
    retrieval = otlp({"retrieval.documents": [{"id": "d1", "content": "Boats leave at 9."}, {"id": "d2"}]}, ended=1)
    earlier = otlp(CHAT | {"output.messages": [said("assistant", "A draft.")]}, ended=2)
    (case,) = read([otlp(CHAT), otlp({"operation.name": "embeddings"}, trace="ff")], [retrieval, earlier])
    assert (case.id, case.fields["output"]) == ("ab12", "At nine.")
    assert [(each["id"], each["text"]) for each in case.fields["passages"]] == [("d1", "Boats leave at 9."), ("d2", "")]


@pytest.mark.parametrize(
    ("row", "trace_format", "message"),
    [
        (otlp({"operation.name": "chat"}), None, "capture of message content"),
        (otlp(CHAT | {"input.messages": '[{"role": "us'}), None, "cut short"),
        ({"question": "why?"}, "otel", "it has no trace id"),
        ({"question": "why?"}, "anthropic", "needs one list of messages"),
    ],
)
def test_a_log_without_a_conversation_is_refused_with_its_line(read, row, trace_format, message):
    with pytest.raises(BadInput, match=rf"0.jsonl:1: .*{message}"):
        read([row], trace_format=trace_format)


def test_odd_tool_calls_and_results_are_kept_for_checks_to_find():
    messages = [
        {"role": "assistant", "tool_calls": [{"function": {"arguments": "{oops"}}]},
        {"role": "tool", "content": [{"flight": 7}]},
        {"role": "assistant", "function_call": {"name": "old", "arguments": "{}"}},
        {"role": "function", "content": "done"},
        {"role": "assistant", "content": None, "refusal": "No."},
    ]
    trajectory = trajectory_of(messages)
    calls = [(call.name, call.arguments, call.result) for call in trajectory.calls]
    assert (trajectory.text, calls) == ("No.", [("", "{oops", '[{"flight": 7}]'), ("old", {}, "done")])


def test_a_trace_is_graded_without_a_model_call(project, provider):
    retrieval = otlp({"retrieval.documents": [{"id": "d1", "content": "nine"}]}, ended=1)
    steps = [
        {"id": "passages", "kind": "recorded", "field": "passages", "role": "retrieval"},
        {"id": "agent", "kind": "recorded", "field": "messages"},
    ]
    checks = [
        {"id": "grounded", "kind": "contains", "value": "{{ passages[0].text }}"},
        {"id": "asked", "kind": "contains", "field": "calls[0].name", "value": "times"},
    ]
    late = otlp(CHAT | {"output.messages": [said("assistant", "At ten.")]}, trace="cd34")
    retrieved_late = otlp({"retrieval.documents": [{"id": "d1", "content": "nine"}]}, trace="cd34")
    project.suite([retrieval, otlp(TOOL), otlp(CHAT), late, retrieved_late], steps=steps, checks=checks, mode="grade")
    project.run()
    assert {trial["case"]: trial["outcome"] for trial in project.trials()} == {"ab12": "accepted", "cd34": "rejected"}
    assert not provider.requests
