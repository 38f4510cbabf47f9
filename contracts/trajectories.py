"""An agent's output from a conversation in OpenAI's or Anthropic's message form."""

from collections.abc import Iterator
from typing import Any

from redraft.contracts.candidate import StepOutput, ToolUse
from redraft.contracts.fields import parse_json
from redraft.contracts.templates import as_text

_ROLES = ("system", "developer", "user", "assistant", "tool")


def is_conversation(value: Any) -> bool:
    return (
        bool(value) and isinstance(value, list) and all(isinstance(m, dict) and m.get("role") in _ROLES for m in value)
    )


def _blocks(message: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    content = message.get("content")
    return [b for b in content if isinstance(b, dict) and b.get("type") == kind] if isinstance(content, list) else []


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(as_text(block.get("text", "")) for block in _blocks(message, "text"))
    return "" if content is None else as_text(content)


def parsed_arguments(arguments: Any) -> Any:
    """Text that is not JSON stays as it is, for a check to find."""
    try:
        return parse_json(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except ValueError:
        return arguments


def _calls(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for call in message.get("tool_calls") or ():
        function = call.get("function", call)
        yield {"id": call.get("id"), "name": function["name"], "arguments": parsed_arguments(function.get("arguments"))}
    for block in _blocks(message, "tool_use"):
        yield {"id": block.get("id"), "name": block["name"], "arguments": block.get("input", {})}


def trajectory_of(messages: list[dict[str, Any]]) -> StepOutput:
    """Every tool call with its result, and the assistant's last words as the text."""
    calls: list[dict[str, Any]] = []
    answer = ""
    for message in messages:
        if message["role"] == "assistant":
            calls += _calls(message)
            answer = text_of(message) or answer
        for result in [message] if message["role"] == "tool" else _blocks(message, "tool_result"):
            named = result.get("tool_call_id") or result.get("tool_use_id")
            # Logs reuse ids and leave them out, so a result goes to the first call that still waits for one.
            waiting = (call for call in calls if "result" not in call and named in (None, call["id"]))
            if call := next(waiting, None):
                call.update(result=text_of(result), failed=bool(result.get("is_error")))
    uses = [ToolUse(**{**call, "id": str(call["id"] or f"call_{number}")}) for number, call in enumerate(calls)]
    return StepOutput(text=answer, calls=tuple(uses))
