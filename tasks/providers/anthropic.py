"""Anthropic's Messages."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from redraft.contracts.models import Message, Reply, Request, ToolCall
from redraft.contracts.money import Usage
from redraft.tasks.providers.base import WebProvider, counts
from redraft.tasks.providers.schemas import for_anthropic
from redraft.tasks.providers.web import joined

_FINISHES: Mapping[str | None, Literal["length", "refusal"]] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "refusal",
}


def _turns(messages: Sequence[Message]) -> list[dict[str, Any]]:
    turns: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}
            # The results of one turn's calls must share a message.
            if turns[-1]["role"] == "assistant":
                turns.append({"role": "user", "content": []})
            turns[-1]["content"].append(result)
        elif message.tool_calls:
            said = [{"type": "text", "text": message.content}] if message.content else []
            uses = [
                {
                    "type": "tool_use",
                    "id": c.id,
                    "name": c.name,
                    "input": c.arguments if isinstance(c.arguments, dict) else {},
                }
                for c in message.tool_calls
            ]
            turns.append({"role": "assistant", "content": [*said, *uses]})
        else:
            turns.append({"role": message.role, "content": message.content or "(empty)"})  # empty text is refused
    return turns


class Anthropic(WebProvider):
    dispensable = ("temperature", "output_config")

    @property
    def url(self) -> str:
        return joined(joined(self.model.url, "/v1"), "/messages")

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": self.key} if self.key else {})}

    def body(self, request: Request) -> dict[str, Any]:
        model = self.model
        body: dict[str, Any] = {
            "model": model.model,
            "max_tokens": model.max_tokens,
            "system": request.system,
            "messages": _turns(request.messages),
            "temperature": model.temperature,
        }
        if request.shared_system:
            body["system"] = [{"type": "text", "text": request.system, "cache_control": {"type": "ephemeral"}}]
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        if request.json_schema and model.structured_output:
            schema = for_anthropic(copy.deepcopy(request.json_schema))
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return body

    def usage(self, usage: Mapping[str, Any]) -> Usage | None:
        read, written = counts(usage, "cache_read_input_tokens"), counts(usage, "cache_creation_input_tokens")
        prompt = counts(usage, "input_tokens") + read + written
        if not prompt or usage.get("output_tokens") is None:
            return None
        return Usage(input=prompt, output=counts(usage, "output_tokens"), cache_read=read, cache_write=written)

    def reply(self, answer: Mapping[str, Any], usage: Usage | None) -> Reply:
        blocks = answer["content"]
        return Reply(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            finish=_FINISHES.get(answer.get("stop_reason"), "stop"),
            tool_calls=tuple(
                ToolCall(id=block["id"], name=block["name"], arguments=block["input"])
                for block in blocks
                if block["type"] == "tool_use"
            ),
            usage=usage,
            model=answer.get("model"),
        )
