"""A suite's models, ready to be called through the ledger."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from redraft.contracts.base import digest
from redraft.contracts.models import Model, Reply, Request
from redraft.contracts.money import FREE, Amount, Price, Usage
from redraft.contracts.secrets import Redactor, public_url
from redraft.ledger.operations import CallRole, Lane
from redraft.tasks.calls import Call, Unreadable
from redraft.tasks.endpoints import Endpoint
from redraft.tasks.providers.anthropic import Anthropic
from redraft.tasks.providers.base import Provider
from redraft.tasks.providers.local import Local
from redraft.tasks.providers.nli import Entailment
from redraft.tasks.providers.openai import OpenAI
from redraft.tasks.providers.web import Web
from redraft.tasks.watching import Watcher

T = TypeVar("T")

# No server's context is smaller than this, so a shorter prompt was not cut, whatever the count says.
_LEAST_CONTEXT = 300


def was_cut(request: Request, usage: Usage | None) -> bool:
    """Whether the server counted far fewer tokens than any tokenizer could make of the prompt."""
    words = " ".join([request.system or "", *(message.content for message in request.messages)]).split()
    fewest = max(0.75 * len(words), len("".join(words)) / 16)
    return usage is not None and fewest >= _LEAST_CONTEXT and usage.input < fewest


@dataclass(frozen=True)
class ModelClient:
    model: Model
    price: Price
    provider: Provider
    endpoint: Endpoint
    warn: Callable[[str], None]

    @classmethod
    def open(
        cls, model: Model, price: Price | None, folder: Path, concurrency: int, watcher: Watcher, redact: Redactor
    ) -> "ModelClient":
        provider: Provider
        if model.in_process:
            runner = Local if model.provider == "local" else Entailment
            provider, address, concurrency = runner(model, folder, watcher.preparing), "local", 1
        else:
            key = os.environ[model.key_variable].strip() if model.key_variable else None
            protocol = OpenAI if model.provider == "openai" else Anthropic
            provider = protocol(model, key, Web(model.url, model.timeout, redact), watcher.warning)
            address = public_url(model.url)
        lane = Lane(
            name=digest([address, model.model])[:12],
            requests_per_minute=model.requests_per_minute,
            tokens_per_minute=model.tokens_per_minute,
        )
        endpoint = Endpoint(model.model, lane, model.retries, concurrency)
        return cls(model, price or FREE, provider, endpoint, watcher.warning)

    def _bill(self, usage: Usage | None) -> Amount | None:
        return Amount(self.price.bill(usage), usage.input + usage.output) if usage else None

    def call(
        self, request: Request, purpose: str, role: CallRole, read: Callable[[Reply], T], first: Request | None = None
    ) -> Call[T]:
        """`first` is the request that this one asks again, whose place it takes in a resume."""
        model, judging = self.model, role in ("judge", "holdout")
        recorded = request.recorded()
        input_bound = request.input_bound(recorded) + len(str(model.params or ""))

        def checked(reply: Reply) -> T:
            if model.provider != "nli" and was_cut(request, reply.usage):
                self.warn(f"{model.model}'s server seems to have cut a prompt short. Raise its context size.")
                if judging:
                    raise Unreadable("the server cut the prompt short, so the verdict does not count", final=True)
            if not (reply.text or reply.tool_calls) and reply.finish == "length":
                raise Unreadable(
                    f"{model.model} used all of `max_tokens` ({model.max_tokens}) before answering", final=True
                )
            return read(reply)

        shaping = (self.endpoint.lane.name, model.max_tokens, model.temperature, model.seed, model.params)
        return Call(
            endpoint=self.endpoint,
            purpose=purpose,
            role=role,
            request=recorded,
            fingerprint=[shaping, first.recorded() if first and first is not request else recorded],
            hold=Amount(self.price.bound(input_bound, model.max_tokens), input_bound + model.max_tokens),
            send=lambda: self.provider.complete(request),
            bill=self._bill,
            read=checked,
            # A verdict on what a repair left unchanged still stands.
            any_round=judging,
        )
