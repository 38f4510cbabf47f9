"""OpenAI's embeddings. Redraft only passes these requests on, and writes none."""

from collections.abc import Mapping
from typing import Any

from redraft.contracts.models import Reply, Request
from redraft.contracts.money import Usage
from redraft.providers.chat import OpenAIBase
from redraft.providers.errors import Rejected
from redraft.providers.web import joined


class Embeddings(OpenAIBase):
    @property
    def url(self) -> str:
        return joined(self.model.url, "/embeddings")

    def body(self, request: Request) -> dict[str, Any]:
        raise Rejected("an embedding model takes no conversation")

    def usage(self, answer: Mapping[str, Any]) -> Usage | None:
        return self.counted({"usage": {**answer["usage"], "output_tokens": 0}}, "prompt_tokens", "output_tokens")

    def reply(self, answer: Mapping[str, Any], usage: Usage | None) -> Reply:
        return Reply(text="(embeddings)", usage=usage, model=answer.get("model"))
