"""Trials, rounds and calls as OpenTelemetry spans, where the environment or the application has set tracing up."""

import json
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from pydantic import ValidationError

from redraft.contracts.models import Message, Reply, Request
from redraft.contracts.money import NANO
from redraft.gateway.calls import Call

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@cache
def _own_tracer() -> Any:
    """Its provider is not made the global one, so that the application and Prefect stay as they are."""
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none")
    if exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    except ImportError:
        logging.getLogger("redraft").warning("OTEL_* is set, and no spans are sent without Redraft's extra `otel`.")
        return None
    provider = TracerProvider()
    sink = ConsoleSpanExporter(out=sys.stderr) if exporter == "console" else OTLPSpanExporter()
    provider.add_span_processor(BatchSpanProcessor(sink))
    return provider.get_tracer("redraft")


def _tracer() -> Any:
    # An application that traces has imported the SDK. For any other, this costs no import.
    if sdk := sys.modules.get("opentelemetry.sdk.trace"):
        from opentelemetry.trace import get_tracer_provider

        if isinstance(provider := get_tracer_provider(), sdk.TracerProvider):
            return provider.get_tracer("redraft")
    return _own_tracer()


class Span:
    """False, and does nothing, while tracing is off."""

    def __init__(self, span: Any = None) -> None:
        self._span = span

    def __bool__(self) -> bool:
        return self._span is not None

    @property
    def takes_content(self) -> bool:
        return bool(self) and os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")

    def note(self, attributes: Mapping[str, Any], error: str | None = None) -> None:
        """`error` is its class. Its message could quote a prompt."""
        if self._span is not None:
            from opentelemetry.trace import StatusCode

            given = {**attributes, "error.type": error}
            self._span.set_attributes({name: value for name, value in given.items() if value is not None})
            self._span.set_status(StatusCode.ERROR if error else StatusCode.UNSET)

    def note_call(self, call: Call[Any], facts: Mapping[str, Any], fault: Exception | None) -> None:
        """`facts` are those of its settlement."""
        if not self:
            return
        described = {"redraft.role": call.role, "redraft.state": facts["state"]}
        # A model with no known price is billed nothing, which is not what it cost.
        usd = facts.get("nanousd", 0) / NANO or None
        self.note(described | {"redraft.usd": usd}, type(fault).__name__ if fault else None)
        if call.role in ("code", "tool"):
            return
        reply = Reply.model_validate_json(facts["reply"]) if "reply" in facts else None
        usage = reply and reply.usage
        described = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": call.endpoint.name,
            "gen_ai.response.model": reply and reply.model,
            "gen_ai.usage.input_tokens": usage and usage.input,
            "gen_ai.usage.output_tokens": usage and usage.output,
        }
        self.note(described)
        if self.takes_content and call.role != "holdout":  # which may be shown hidden fields
            with suppress(ValidationError):  # a request that a user's own client made is in its provider's form
                request = Request.model_validate_json(call.request)
                self.note_messages(request.system, list(request.messages), reply)

    def note_messages(self, system: str | None, asked: list[Message], reply: Reply | None) -> None:
        answered = reply and Message(role="assistant", content=reply.text, tool_calls=reply.tool_calls)
        endings = {"refusal": "content_filter", "unfinished": "error"}
        ending = reply and {"finish_reason": endings.get(reply.finish, reply.finish)}
        content = {
            "system_instructions": system and [{"type": "text", "content": system}],
            "input.messages": list(map(_with_parts, asked)),
            "output.messages": answered and ending and [_with_parts(answered) | ending],
        }
        self.note({f"gen_ai.{name}": json.dumps(value, ensure_ascii=False) for name, value in content.items() if value})


def _with_parts(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        result = {"type": "tool_call_response", "id": message.tool_call_id, "response": message.content}
        return {"role": "tool", "parts": [result]}
    calls = [{"type": "tool_call", **call.model_dump()} for call in message.tool_calls]
    return {"role": message.role, "parts": [{"type": "text", "content": message.content}, *calls]}


_OFF = Span()


@contextmanager
def span(name: str) -> Iterator[Span]:
    """Under the current span."""
    if (tracer := _tracer()) is None:
        yield _OFF
        return
    with tracer.start_as_current_span(name, record_exception=False, set_status_on_exception=False) as started:
        yield Span(started)


def under_current_span(work: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
    """For work that will run in another context."""
    if _tracer() is None:
        return work
    from opentelemetry import context

    here = context.get_current()

    async def attached() -> None:
        token = context.attach(here)
        try:
            await work()
        finally:
            context.detach(token)

    return attached
