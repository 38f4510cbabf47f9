"""A suite's models, ready to be called through the ledger."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from redraft.contracts.base import digest
from redraft.contracts.models import Model, Reply, Request
from redraft.contracts.pricing import Pricing
from redraft.contracts.secrets import Redactor, public_url
from redraft.ledger.operations import CallRole, Lane
from redraft.tasks.calls import Call, Unreadable
from redraft.tasks.endpoints import Endpoint
from redraft.tasks.providers.anthropic import Anthropic
from redraft.tasks.providers.base import Provider, WebProvider
from redraft.tasks.providers.faults import Adjusted
from redraft.tasks.providers.local import Local
from redraft.tasks.providers.nli import Entailment
from redraft.tasks.providers.openai import OpenAI
from redraft.tasks.providers.responses import Responses
from redraft.tasks.providers.web import Web
from redraft.tasks.replies import answer_in, was_cut
from redraft.tasks.watching import Watcher

T = TypeVar("T")

_PROTOCOLS: dict[str, type[WebProvider]] = {"chat": OpenAI, "responses": Responses, "anthropic": Anthropic}


@dataclass(frozen=True)
class ModelClient:
    model: Model
    """With the `max_tokens` that is sent."""
    pricing: Pricing
    provider: Provider
    endpoint: Endpoint
    warn: Callable[[str], None]

    @classmethod
    def open(
        cls, pricing: Pricing, folder: Path, concurrency: int, watcher: Watcher, redact: Redactor
    ) -> "ModelClient":
        model = pricing.model.model_copy(update={"max_tokens": pricing.max_tokens})
        provider: Provider
        if model.in_process:
            runner = Local if model.provider == "local" else Entailment
            provider, address, concurrency = runner(model, folder, watcher.preparing), "local", 1
        else:
            key = os.environ[model.key_variable].strip() if model.key_variable else None
            provider = _PROTOCOLS[model.protocol](model, key, Web(model.url, model.deadline, redact), watcher.warning)
            address = public_url(model.url)
        lane = Lane(
            name=digest([address, model.model])[:12],
            requests_per_minute=model.requests_per_minute,
            tokens_per_minute=model.tokens_per_minute,
        )
        endpoint = Endpoint(model.model, lane, model.retries, concurrency, retries_timeouts=False)
        return cls(model, pricing, provider, endpoint, watcher.warning)

    def call(
        self, request: Request, purpose: str, role: CallRole, read: Callable[[Reply], T], first: Request | None = None
    ) -> Call[T]:
        """`first` is the request that this one asks again, whose place it takes in a resume."""
        model, judging, sent = self.model, role in ("judge", "holdout"), request
        recorded = request.recorded()
        input_bound = request.input_bound(recorded) + len(str(model.params or ""))
        marked = input_bound - sum(len(message.content) for message in request.messages) if request.shared_system else 0

        async def send() -> Reply:
            nonlocal sent
            try:
                return await self.provider.complete(sent)
            except Adjusted as fault:
                sent = fault.request
                raise

        def checked(reply: Reply) -> T:
            if model.provider != "nli" and was_cut(request, reply.usage, model):
                self.warn(f"{model.model}'s server seems to have cut a prompt short. Raise its context size.")
                if judging:
                    raise Unreadable("the server cut the prompt short, so the verdict does not count", final=True)
            return read(answer_in(reply, request, model))

        # The declared cap, and `api` only where it is given, so that the keys of stored replies stay the same.
        shaping = [self.endpoint.lane.name, self.pricing.model.max_tokens, model.temperature, model.seed, model.params]
        if model.api == "responses":
            shaping.append(model.api)
        return Call(
            endpoint=self.endpoint,
            purpose=purpose,
            role=role,
            request=recorded,
            fingerprint=[shaping, first.recorded() if first and first is not request else recorded],
            hold=self.pricing.hold(input_bound, marked),
            send=send,
            bill=self.pricing.bill,
            read=checked,
            # A verdict on what a repair left unchanged still stands.
            any_round=judging,
        )
