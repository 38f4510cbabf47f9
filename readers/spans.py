"""Recorded cases from OpenTelemetry GenAI spans: one for each trace."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from redraft.contracts.errors import BadInput
from redraft.contracts.templates import as_text
from redraft.contracts.trajectories import calls_in, is_conversation
from redraft.readers.conversations import Message, objects, recorded_fields, tool_call
from redraft.readers.names import SourceRow
from redraft.readers.records import embedded_json

_NUMBERED = re.compile(r"gen_ai\.(prompt|completion)\.(\d{1,6})\.(role|content)")


@dataclass(frozen=True)
class _Span:
    place: str
    trace: str
    ended: float
    attributes: dict[str, Any]

    def get(self, name: str) -> Any:
        return embedded_json(self.attributes.get(f"gen_ai.{name}"))


def _unwrapped(value: Any) -> Any:
    if not isinstance(value, dict) or not value:
        return None
    kind, inner = next(iter(value.items()))
    if kind in ("arrayValue", "kvlistValue"):
        values = objects(inner.get("values") if isinstance(inner, dict) else None)
        return list(map(_unwrapped, values)) if kind == "arrayValue" else _attributes(values)
    return int(inner) if kind == "intValue" and re.fullmatch(r"-?[0-9]{1,20}", str(inner)) else inner


def _attributes(given: Any) -> dict[str, Any]:
    """OTLP lists keys and wrapped values. Other exporters write a plain object."""
    if isinstance(given := embedded_json(given), dict):
        return given
    return {str(pair.get("key")): _unwrapped(pair.get("value")) for pair in objects(given)}


def _trace_id(span: dict[str, Any]) -> str:
    context = span.get("context")
    name = span.get("traceId") or span.get("trace_id") or (context.get("trace_id") if isinstance(context, dict) else "")
    return str(name or "").lower().removeprefix("0x")


def _end_time(span: dict[str, Any]) -> float:
    """In nanoseconds. Spans without one keep the order of the file."""
    given = str(span.get("endTimeUnixNano") or span.get("end_time"))
    with suppress(ValueError):
        return int(given) if given.isdigit() else datetime.fromisoformat(given).timestamp() * 1e9
    return 0


def _spans(row: SourceRow) -> Iterator[_Span]:
    resources = objects(row.fields.get("resourceSpans"))
    scopes = [scope for resource in resources for scope in objects(resource.get("scopeSpans"))]
    nested = [span for scope in scopes for span in objects(scope.get("spans"))]
    for span in nested if "resourceSpans" in row.fields else [row.fields]:
        if not (trace := _trace_id(span)):
            raise BadInput(f"{row.place}: this is not an OpenTelemetry span: it has no trace id.")
        attributes: dict[str, Any] = {}
        for holder in (*objects(span.get("events")), span):  # older conventions put the content in events
            attributes |= _attributes(holder.get("attributes"))
        yield _Span(row.place, trace, _end_time(span), attributes)


def holds_spans(row: SourceRow) -> bool:
    if "resourceSpans" in row.fields:
        return True
    is_span = "attributes" in row.fields and _trace_id(row.fields)
    return bool(is_span) and any(name.startswith("gen_ai.") for name in _attributes(row.fields["attributes"]))


def _from_parts(role: Any, parts: list[dict[str, Any]]) -> Iterator[Message]:
    def of(kind: str) -> list[dict[str, Any]]:
        return [part for part in parts if part.get("type") == kind]

    for part in of("tool_call_response"):
        result = as_text(part.get("response", part.get("result")))
        yield {"role": "tool", "tool_call_id": part.get("id"), "content": result}
    text = "".join(as_text(part.get("content", "")) for part in of("text"))
    calls = [tool_call(part.get("id"), part.get("name"), part.get("arguments")) for part in of("tool_call")]
    if text or calls:
        yield {"role": role, "content": text, **({"tool_calls": calls} if calls else {})}


def _messages(span: _Span, name: str, old_name: str, role: str) -> list[Message]:
    """In OpenAI's form. `role` is for content that has none."""
    given = span.get(name) or span.get(old_name)
    if given is None:
        numbered: defaultdict[int, Message] = defaultdict(dict)
        for key, value in span.attributes.items():
            if (match := _NUMBERED.fullmatch(key)) and match[1] == old_name:
                numbered[int(match[2])][match[3]] = value
        given = [{"role": role, **numbered[number]} for number in sorted(numbered)]
    if not isinstance(given, list) or not all(isinstance(item, dict) and "role" in item for item in given):
        if name.endswith("messages") and span.get(name):
            raise BadInput(
                f"{span.place}: gen_ai.{name} of trace {span.trace} is not a list of messages. "
                "Was it cut short by a limit on the length of attributes?"
            )
        return [{"role": role, "content": span.attributes.get(f"gen_ai.{old_name}")}]
    messages: list[Message] = []
    for item in given[:1] if role == "assistant" else given:  # further outputs are other choices
        speaker = "assistant" if item["role"] == "model" else item["role"]
        messages += _from_parts(speaker, objects(item["parts"])) if "parts" in item else [item]
    return [message for message in messages if is_conversation([message])]


def _unlisted_tool_uses(spans: list[_Span], messages: list[Message]) -> Iterator[Message]:
    """An agent's own span often has only the question and the answer."""
    listed = [call for message in messages for call in calls_in(message)]
    for span in spans:
        if span.get("operation.name") != "execute_tool":
            continue
        name, tool = span.get("tool.call.id"), span.get("tool.name")
        if same := next((call for call in listed if (call["id"] == name if name else call["name"] == tool)), None):
            listed.remove(same)
            continue
        call = tool_call(name, tool, span.get("tool.call.arguments"))
        result = span.attributes.get("gen_ai.tool.call.result", span.attributes.get("error.type", ""))
        yield {"role": "assistant", "content": None, "tool_calls": [call]}
        yield {
            "role": "tool",
            "tool_call_id": name,
            "content": as_text(result),
            "is_error": "error.type" in span.attributes,
        }


def _passages(spans: list[_Span]) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for document in (document for span in spans for document in objects(span.get("retrieval.documents"))):
        text = as_text(document.get("text") or document.get("content") or "")
        found.setdefault(as_text(document.get("id", text)), {**document, "text": text})
    return list(found.values())


def _case_of(spans: list[_Span]) -> SourceRow | None:
    """The exchange that ended last is the one that the user saw."""
    for span in reversed(spans):
        asked = _messages(span, "input.messages", "prompt", "user")
        reply = _messages(span, "output.messages", "completion", "assistant")
        if not asked and not reply:
            continue
        if system := span.get("system_instructions"):
            parts = objects(system) or [{"type": "text", "content": system}]
            asked = [*_from_parts("system", parts), *asked]
        asked += _unlisted_tool_uses(spans, asked + reply)
        fields = {"id": span.trace, **recorded_fields(asked, reply), "passages": _passages(spans)}
        fields["model"] = span.get("response.model") or span.get("request.model") or ""
        fields["conversation_id"] = span.get("conversation.id") or span.trace
        return SourceRow(span.place, fields)
    return None


def traces_in(rows: Iterable[SourceRow]) -> list[SourceRow]:
    """A trace's spans may be spread over lines and files. Traces that hold no exchange with a model are left out."""
    traces: defaultdict[str, list[_Span]] = defaultdict(list)
    place = None
    for row in rows:
        place = place or row.place
        for span in _spans(row):
            traces[span.trace].append(span)
    cases = [case for spans in traces.values() if (case := _case_of(sorted(spans, key=lambda span: span.ended)))]
    if place and not cases:
        raise BadInput(
            f"{place}: no span has gen_ai.input.messages or gen_ai.output.messages. "
            "Instrumentation records them only when the capture of message content is switched on."
        )
    return cases
