"""An agent's output from a conversation in OpenAI's or Anthropic's message form."""

from collections.abc import Iterator
from typing import Any

from redraft.contracts.candidate import StepOutput, ToolUse
from redraft.contracts.fields import parse_json
from redraft.contracts.templates import as_text

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


def is_conversation(value: Any) -> bool:
    return (
        bool(value) and isinstance(value, list) and all(isinstance(m, dict) and m.get("role") in _ROLES for m in value)
    )


def blocks_of(message: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    content = message.get("content")
    return [b for b in content if isinstance(b, dict) and b.get("type") == kind] if isinstance(content, list) else []


def _block_text(block: Any) -> str:
    if not isinstance(block, dict):
        return as_text(block)
    if block.get("type") == "refusal":
        return as_text(block.get("refusal", ""))
    return as_text(block.get("text", "")) if block.get("type") in ("text", "input_text", "output_text") else ""


def _result_text(result: dict[str, Any]) -> str:
    """A tool may return a list of records, or blocks other than text. Neither may be lost."""
    content = result.get("content")
    if isinstance(content, list) and len(blocks_of(result, "text")) < len(content):
        return as_text(content)
    return text_of(result)


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(map(_block_text, content))
    return as_text((message.get("refusal") or "") if content is None else content)


def parsed_arguments(arguments: Any) -> Any:
    """Text that is not JSON stays as it is, for a check to find."""
    try:
        return parse_json(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except ValueError:
        return arguments


def _call(name: Any, described: Any, key: str) -> dict[str, Any]:
    """A call that is logged without a name is still a call, for a check to find."""
    described = described if isinstance(described, dict) else {}
    return {"id": name, "name": as_text(described.get("name") or ""), "arguments": parsed_arguments(described.get(key))}


def calls_in(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    listed = message.get("tool_calls")
    for call in listed if isinstance(listed, list) else ():
        if isinstance(call, dict):
            yield _call(call.get("id"), call.get("function", call), "arguments")
    if message.get("function_call"):
        yield _call(None, message["function_call"], "arguments")
    for block in blocks_of(message, "tool_use"):
        yield _call(block.get("id"), block, "input")


def trajectory_of(messages: list[dict[str, Any]]) -> StepOutput:
    """Every tool call with its result, and the assistant's last words as the text."""
    calls: list[dict[str, Any]] = []
    answer = ""
    for message in messages:
        if message["role"] == "assistant":
            calls += calls_in(message)
            answer = text_of(message) or answer
        for result in [message] if message["role"] in ("tool", "function") else blocks_of(message, "tool_result"):
            named = result.get("tool_call_id") or result.get("tool_use_id")
            # Logs reuse ids and leave them out, so a result goes to the first call that still waits for one.
            waiting = (call for call in calls if "result" not in call and named in (None, call["id"]))
            if call := next(waiting, None):
                call.update(result=_result_text(result), failed=bool(result.get("is_error")))
    uses = [ToolUse(**{**call, "id": str(call["id"] or f"call_{number}")}) for number, call in enumerate(calls)]
    return StepOutput(text=answer, calls=tuple(uses))
