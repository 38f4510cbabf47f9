"""Streamed replies on their way to another program, put together as the whole reply would have been."""

import json
import re
from contextlib import suppress
from typing import Any

from redraft.providers.base import MALFORMED
from redraft.providers.raw_requests import Api

_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\n|\r\r)", re.DOTALL)


class StreamReader:
    def __init__(self, api: Api, hides_usage: bool) -> None:
        """With `hides_usage`, Chat's last chunk is not passed on: a caller that did not ask for it may fail on it."""
        self.answer: dict[str, Any] = {}
        self.has_ended = False
        self._take = {"chat": self._chat, "messages": self._messages}.get(api, self._responses)
        self._hides_usage = hides_usage
        self._unread = b""

    def feed(self, chunk: bytes) -> bytes:
        """The events that are now whole."""
        self._unread += chunk
        events, end = [], 0
        while found := _EVENT.match(self._unread, end):
            events.append(found[0])
            end = found.end()
        self._unread = self._unread[end:]
        return b"".join([event for event in events if self._read(event)])

    def _read(self, event: bytes) -> bool:
        """Whether to pass it on."""
        data = b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
        self.has_ended |= data == b"[DONE]"
        with suppress(*MALFORMED):
            value = json.loads(data)
            if value.get("error") or value.get("type") == "error":
                self.answer["error"] = value.get("error") or value
                return True
            self._take(value)
            return not (self._hides_usage and value.get("usage") and not value.get("choices"))
        return True

    def _chat(self, chunk: dict[str, Any]) -> None:
        self.answer |= {key: chunk[key] for key in ("model", "service_tier", "usage") if chunk.get(key)}
        whole = self.answer.setdefault("choices", [{"message": {"content": "", "tool_calls": []}}])[0]
        for choice in chunk["choices"]:
            if choice.get("index"):
                continue
            whole["finish_reason"] = choice.get("finish_reason") or whole.get("finish_reason")
            whole["message"]["content"] += choice["delta"].get("content") or ""
            calls = whole["message"]["tool_calls"]
            for piece in choice["delta"].get("tool_calls") or ():
                if piece["function"].get("name"):
                    calls.append({"id": piece.get("id"), "function": {**piece["function"], "arguments": ""}})
                calls[piece.get("index", -1)]["function"]["arguments"] += piece["function"].get("arguments") or ""

    def _responses(self, event: dict[str, Any]) -> None:
        if event["type"] in ("response.completed", "response.incomplete", "response.failed"):
            self.answer, self.has_ended = event["response"], True

    def _messages(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "message_start":
                self.answer = {**event["message"], "content": []}
                # It is only the count so far.
                self.answer["usage"]["output_tokens"] = None
            case "content_block_start":
                self.answer["content"].append(event["content_block"])
            case "content_block_delta":
                block, delta = self.answer["content"][event["index"]], event["delta"]
                key, piece = ("text", delta["text"]) if "text" in delta else ("partial", delta["partial_json"])
                block[key] = block.get(key, "") + piece
            case "content_block_stop":
                block = self.answer["content"][event["index"]]
                block["input"] = json.loads(block.pop("partial"))
            case "message_delta":
                counts = {name: count for name, count in event["usage"].items() if count is not None}
                self.answer |= {**event["delta"], "usage": (self.answer.get("usage") or {}) | counts}
            case "message_stop":
                self.has_ended = True
