"""OpenAI's Chat Completions, and the servers that copy it."""

import json
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from redraft.contracts.base import digest
from redraft.contracts.models import Message, Reply, Request, ToolCall
from redraft.contracts.money import Usage
from redraft.contracts.trajectories import parsed_arguments
from redraft.tasks.providers.base import NOT_TAKEN, WebProvider, counts
from redraft.tasks.providers.faults import Unusable
from redraft.tasks.providers.schemas import is_strict
from redraft.tasks.providers.web import joined

_CAP_NAMES = ("max_tokens", "max_completion_tokens")
FINISHES: Mapping[str | None, Literal["length", "refusal"]] = {"length": "length", "content_filter": "refusal"}


def _message(message: Message) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_call_id:
        sent["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        sent["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return sent


def messages_of(request: Request) -> list[dict[str, Any]]:
    system = [{"role": "system", "content": request.system}] if request.system else []
    return [*system, *map(_message, request.messages)]


def tools_of(request: Request) -> list[dict[str, Any]]:
    return [{"type": "function", "function": tool.model_dump()} for tool in request.tools]


def tool_call(id: str, name: str, arguments: Any) -> ToolCall:
    return ToolCall(id=id, name=name, arguments=parsed_arguments(arguments))


class OpenAI(WebProvider):
    dispensable = ("temperature", "response_format", "seed", "prompt_cache_key")
    _refused_cap_name: str | None = None
    _last_schema: tuple[dict[str, Any], bool] | None = None

    def _is_strict(self, schema: dict[str, Any]) -> bool:
        """Calls in a row nearly always have the same one."""
        if self._last_schema is None or self._last_schema[0] != schema:
            self._last_schema = schema, is_strict(schema)
        return self._last_schema[1]

    @property
    def url(self) -> str:
        return joined(self.model.url, "/chat/completions")

    @property
    def _is_azure(self) -> bool:
        return (urlsplit(self.model.url).hostname or "").endswith(".azure.com")

    @property
    def _cap_name(self) -> str:
        if self._refused_cap_name:
            return next(name for name in _CAP_NAMES if name != self._refused_cap_name)
        # Some servers ignore the newer name without a word, so it goes first only where it is known to work.
        return self.model.max_tokens_field or _CAP_NAMES[self.model.is_official or self._is_azure]

    def headers(self) -> dict[str, str]:
        if not self.key:
            return {}
        return {"api-key": self.key} if self._is_azure else {"authorization": f"Bearer {self.key}"}

    def body(self, request: Request) -> dict[str, Any]:
        model = self.model
        body = {
            "model": model.model,
            "messages": messages_of(request),
            self._cap_name: model.max_tokens,
            "temperature": model.temperature,
            "seed": model.seed,
            "tools": tools_of(request) or None,
        }
        if request.json_schema and model.structured_output:
            described = {"name": "reply", "schema": request.json_schema, "strict": self._is_strict(request.json_schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        if request.shared_system and model.is_official:
            body["prompt_cache_key"] = digest(request.system)
        return body

    def adapt(self, sent: Mapping[str, Any], complaint: str) -> bool:
        used = next(name for name in _CAP_NAMES if name in sent)
        if used not in complaint or not NOT_TAKEN.search(complaint):
            return super().adapt(sent, complaint)
        if self.model.max_tokens_field or self._refused_cap_name not in (None, used):
            raise Unusable(f"{complaint} No call is made without a token cap: check the model's `max_tokens_field`.")
        self._refused_cap_name = used
        return True

    def usage(self, usage: Mapping[str, Any]) -> Usage | None:
        prompt, total = counts(usage, "prompt_tokens"), counts(usage, "total_tokens")
        if not prompt or (usage.get("completion_tokens") is None and not total):
            return None
        read = counts(usage, "prompt_tokens_details", "cached_tokens")
        written = counts(usage, "prompt_tokens_details", "cache_write_tokens")
        completion = counts(usage, "completion_tokens")
        # Some gateways count cached tokens outside the prompt, and some count reasoning only in the total.
        if read + written > prompt or (read + written and total == prompt + read + written + completion):
            prompt += read + written
        return Usage(input=prompt, output=max(completion, total - prompt), cache_read=read, cache_write=written)

    def reply(self, answer: Mapping[str, Any], usage: Usage | None) -> Reply:
        choice = answer["choices"][0]
        message, content = choice["message"], choice["message"].get("content")
        if choice.get("finish_reason") == "error":
            raise ValueError("the provider failed midway")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        return Reply(
            text=content or message.get("refusal") or "",
            finish="refusal" if message.get("refusal") else FINISHES.get(choice.get("finish_reason"), "stop"),
            tool_calls=tuple(
                tool_call(
                    call.get("id") or f"call_{index}", call["function"]["name"], call["function"].get("arguments")
                )
                for index, call in enumerate(message.get("tool_calls") or ())
            ),
            usage=usage,
            model=answer.get("model"),
        )
