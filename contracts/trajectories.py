"""An agent's output from a conversation in OpenAI's or Anthropic's message form."""

from collections.abc import Mapping
from typing import Any

from redraft.contracts.candidate import StepOutput, ToolUse
from redraft.contracts.logged_calls import calls_in, id_of, results_in, unread
from redraft.contracts.templates import as_text

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_UNFINISHED = frozenset(
    {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "pause_turn"}
    | {"content_filter", "content_filtered", "content-filter", "refusal", "safety", "recitation", "prohibited_content"}
    | {"guardrail_intervened", "error", "abort", "incomplete", "failed", "cancelled", "in_progress"}
)
_ENDINGS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def _is_item(value: Any) -> bool:
    """OpenAI's Responses API lists calls, results and reasoning beside the messages."""
    return isinstance(value, dict) and "role" not in value and isinstance(value.get("type"), str)


def is_conversation(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    items = [each for each in value if not (isinstance(each, dict) and each.get("role") in _ROLES)]
    return all(map(_is_item, items)) and (
        len(items) < len(value) or any(item.keys() & {"call_id", "server_label"} for item in items)
    )


def unfinished(logged: Mapping[str, Any]) -> str | None:
    """The log's word for a reply that was cut off or filtered. `logged` is a message, a choice, a response or a row."""
    words = [logged.get(key) for key in _ENDINGS]
    if isinstance(details := logged.get("incomplete_details"), dict):
        words += [details.get("reason"), "incomplete"]
    if logged.get("object") == "response" or logged.get("type") == "message":
        words.append(logged.get("status"))
    return next((word for word in words if isinstance(word, str) and word.strip().lower() in _UNFINISHED), None)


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


def trajectory_of(messages: list[dict[str, Any]]) -> StepOutput:
    """Every tool call with its result, and the assistant's last words as the text."""
    calls: list[dict[str, Any]] = []
    answer, ending = "", None
    approved = [message.get("approval_request_id") for message in messages if message.get("type") == "mcp_call"]
    for message in messages:
        # A request that was approved is listed again as the call.
        if message.get("role", "assistant") == "assistant" and (message.get("id") or "") not in approved:
            calls += calls_in(message)
        if message.get("role") == "assistant":
            answer, ending = text_of(message) or answer, unfinished(message)
        for result in results_in(message):
            named = id_of(result)
            # Logs reuse ids and leave them out, so a result goes to the first call that still waits for one.
            made = [call for call in calls if named is None or call["id"] in (None, named)]
            if call := next((call for call in made if "result" not in call), None):
                call.update(result=_result_text(result), failed=bool(result.get("is_error")))
            elif not made:  # it answers a call that was not seen
                calls.append(unread(result) | {"id": named, "result": _result_text(result)})
    uses = [ToolUse(**{**call, "id": str(call["id"] or f"call_{number}")}) for number, call in enumerate(calls)]
    return StepOutput(text=answer, calls=tuple(uses), truncated=ending is not None)
