"""Passing on a request that another program wrote: its hold beforehand, and its bill from the reply's bytes."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from redraft.contracts.base import digest, shorten, storable
from redraft.contracts.errors import suggest
from redraft.contracts.models import NativeTurn, Reply
from redraft.contracts.money import FREE, Amount, Budget, Usage
from redraft.contracts.pricing import Pricing, reported_factor, unbounded_setting
from redraft.contracts.secrets import Redactor, public_url
from redraft.gateway.endpoints import Endpoint
from redraft.gateway.models import ModelClient
from redraft.ledger.operations import UNPRICED, Lane
from redraft.providers.anthropic import Anthropic, AnthropicModel
from redraft.providers.base import MALFORMED, Environment, ProviderKind, WebProvider
from redraft.providers.chat import Chat
from redraft.providers.embeddings import Embeddings
from redraft.providers.errors import CallError, Rejected
from redraft.providers.openai import OpenAIModel
from redraft.providers.raw_replies import StreamReader
from redraft.providers.raw_requests import CAP_FIELDS, Api, cap_field, input_bound, output_bound, provider_of
from redraft.providers.responses import Responses
from redraft.providers.web import MAX_REPLY_BYTES, fault_of
from redraft.readers.prices import price_of

EVENT_STREAM = "text/event-stream"
MAX_BODY_BYTES = 64 * 2**20

_PROVIDERS: Mapping[Api, type[WebProvider]] = {
    "chat": Chat,
    "responses": Responses,
    "messages": Anthropic,
    "embeddings": Embeddings,
}
# The caller decides how many calls it makes at once, and whether to try one again.
_ANY_NUMBER = 2**20


class Refused(Exception):
    """Redraft's own answer, in a form that both SDKs read. They would try a raised exception again."""

    def __init__(self, status: int, code: str, message: str, transient: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {"content-type": "application/json", "x-should-retry": "true" if transient else "false"}
        self.body = to_json({"type": "error", "error": {"type": code, "code": code, "message": f"Redraft: {message}"}})


def _invalid(message: str) -> Refused:
    return Refused(400, "invalid_request_error", message)


def _parsed(raw: bytes) -> dict[str, Any]:
    try:
        body = from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        raise _invalid(f"the request is not JSON: {error}.") from None
    if not isinstance(body, dict) or not isinstance(body.get("model"), str):
        raise _invalid("the request must be a JSON object that names a `model`.")
    return body


@dataclass(frozen=True)
class Target:
    """One model, through one API."""

    api: Api
    pricing: Pricing
    provider: WebProvider
    endpoint: Endpoint


class Exchange:
    """One request, ready to send, and what has come of its reply."""

    def __init__(self, target: Target, body: bytes, hold: Amount, asked: Mapping[str, Any], hides_usage: bool) -> None:
        self.target, self.body, self.hold = target, body, hold
        self.status: int | None = None
        self.stream: StreamReader | None = None
        self._asked, self._hides_usage = asked, hides_usage
        self._redact = Redactor(())
        self._received = bytearray()

    def begin(self, status: int, headers: Mapping[str, str], redact: Redactor) -> None:
        self.status, self._redact = status, redact
        if status < 300 and headers.get("content-type", "").lower().startswith(EVENT_STREAM):
            self.stream = StreamReader(self.target.api, self._hides_usage)

    def feed(self, chunk: bytes) -> bytes:
        """What may be passed on at once: a stream's whole events."""
        chunk = self.stream.feed(chunk) if self.stream else chunk
        self._received += chunk
        if len(self._received) > MAX_BODY_BYTES:
            raise Rejected(f"the reply is larger than {MAX_BODY_BYTES // 2**20} MB", maybe_billed=True)
        return self._redact(chunk.decode(errors="replace")).encode() if self.stream else b""

    @property
    def stream_has_ended(self) -> bool:
        return bool(self.stream and self.stream.has_ended)

    @property
    def text(self) -> str:
        """The reply, without any key."""
        text = self._received.decode(errors="replace")
        return str(self._redact(text)) if self.status and self.status < 300 else self._redact.error(text)

    def reply(self, replayable: bool) -> Reply:
        """Raises Rejected, whatever the fault: trying again is left to the caller."""
        assert self.status
        if self.status >= 300:
            fault = fault_of(self.status, {}, self.text)
            raise Rejected(str(fault), maybe_billed=fault.maybe_billed)
        answer = self._answer()
        usage = self._usage(answer)
        if answer.get("error"):
            raise Rejected(f"the reply holds an error: {shorten(str(answer['error']))}", maybe_billed=True, usage=usage)
        try:
            reply = self.target.provider.reply(answer, usage)
        except CallError as fault:
            raise Rejected(str(fault), maybe_billed=True, usage=usage) from None
        except MALFORMED:  # the caller may make more of it
            reply = Reply(text=shorten(self.text, 2000), usage=usage)
        native = None
        if replayable and len(self._received) <= MAX_REPLY_BYTES:
            native = NativeTurn(
                protocol=EVENT_STREAM if self.stream else "application/json", content=self.text, tokens=0
            )
        return reply.model_copy(update={"native": native})

    def _answer(self) -> dict[str, Any]:
        if self.stream and not self.stream.has_ended:
            cause = f": {shorten(str(self.stream.answer['error']))}" if "error" in self.stream.answer else ""
            raise Rejected(f"the stream ended before its last event{cause}", maybe_billed=True)
        try:
            answer = self._redact(self.stream.answer) if self.stream else json.loads(self.text)
            return dict(storable({key: value for key, value in answer.items() if key != "data"}))
        except (*MALFORMED, RecursionError):
            raise Rejected(f"the reply is not a JSON object: {shorten(self.text)}", maybe_billed=True) from None

    def _usage(self, answer: dict[str, Any]) -> Usage | None:
        if not isinstance(usage := answer.get("usage"), dict):
            return None
        # Where the reply does not say which service it got, it got what was asked for.
        return self.target.provider.usage({**self._asked, **answer, "usage": {**self._asked, **usage}})


class Relay:
    """Finds the model that a request names, and bounds its cost. Raises Refused."""

    def __init__(self, models: Mapping[str, ModelClient], budget: Budget, environment: Environment) -> None:
        self.models, self.redact = models, environment.redact
        self._budget, self._environment = budget, environment
        self._targets: dict[tuple[Api, str, str | None], Target] = {}
        self._warned: set[str] = set()

    def to_own_model(self, api: Api, raw: bytes) -> Exchange:
        """One of the suite's, under the suite's name for it or the provider's."""
        body = _parsed(raw)
        if (key := (api, body["model"], None)) not in self._targets:
            self._targets[key] = self._own(api, body["model"])
        target = self._targets[key]
        return self._exchange(target, body | {"model": target.pricing.model.model})

    def to_address(self, api: Api, base_url: str, raw: bytes) -> Exchange:
        """For a client that has an address and a key of its own, and may name any model."""
        body = _parsed(raw)
        if (key := (api, body["model"], base_url)) not in self._targets:
            self._targets[key] = self._at(api, body["model"], base_url)
        return self._exchange(self._targets[key], body)

    async def close(self) -> None:
        for target in self._targets.values():
            await target.provider.close()

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._environment.watcher.warning(message)

    def _target(self, api: Api, pricing: Pricing, lane: Lane) -> Target:
        assert isinstance(pricing.model, ProviderKind)
        provider = _PROVIDERS[api](pricing.model, self._environment)
        return Target(api, pricing, provider, Endpoint(pricing.model.model, lane, 0, _ANY_NUMBER))

    def _own(self, api: Api, name: str) -> Target:
        named = [self.models[name]] if name in self.models else []
        named += [client for client in self.models.values() if client.model.model == name]
        if not named:
            hint = suggest(name, {*self.models, *(client.model.model for client in self.models.values())})
            raise Refused(404, "model_not_found", f"the suite has no model '{shorten(name, 80)}'. {hint}")
        for client in named:
            if client.model.provider == provider_of(api):
                return self._target(api, client.pricing, client.endpoint.lane)
        raise _invalid(f"'{name}' has `provider: {named[0].model.provider}`, and this API needs `{provider_of(api)}`.")

    def _at(self, api: Api, name: str, base_url: str) -> Target:
        named = [client for client in self.models.values() if client.model.model == name]
        for client in sorted(named, key=lambda client: not client.model.url.startswith(base_url)):
            return self._target(api, client.pricing, client.endpoint.lane)
        kind = AnthropicModel if api == "messages" else OpenAIModel
        model = kind(provider=provider_of(api), model=name, base_url=base_url)
        if price := price_of(model):
            lane = Lane(name=digest([public_url(model.url), name])[:12])
            return self._target(api, Pricing(model, price, self._budget), lane)
        if self._budget.caps_money:
            raise _invalid(
                f"the price of '{name}' is not known, so the budget cannot be kept. Add it to the suite's `models`, "
                "with `price: {input: …, output: …}` in USD per million tokens."
            )
        self._warn(f"The price of {name} is not known, so spend leaves it out.")
        return self._target(api, Pricing(model, FREE, self._budget), Lane(name=UNPRICED))

    def _exchange(self, target: Target, body: dict[str, Any]) -> Exchange:
        api, pricing, model = target.api, target.pricing, target.pricing.model
        try:
            if output_bound(api, body) is None:
                body[cap_field(api, model)] = pricing.max_tokens
                self._warn(
                    f"A call to {model.model} sets no cap on its output, so it is given one of "
                    f"{pricing.max_tokens:,} tokens. Set one in the call, or as the model's `max_tokens` in the suite."
                )
            most_output = output_bound(api, body)
        except ValueError as error:
            raise _invalid(f"{error}.") from None
        options = body["stream_options"] if isinstance(body.get("stream_options"), dict) else {}
        if hides_usage := bool(api == "chat" and body.get("stream") and not options.get("include_usage")):
            body["stream_options"] = options | {"include_usage": True}
        sent = to_json(body)
        most_input, unbounded = input_bound(body, len(sent))

        params = {name: value for name, value in body.items() if value is not None and name not in CAP_FIELDS[api]}
        asked = {name: params[name] for name in (model.service_setting, "inference_geo") if name in params}
        if model.is_openais and api != "embeddings":
            params.setdefault("service_tier", "auto")  # the account's setting, which may cost more
        as_asked = model.model_copy(update={"max_tokens": most_output, "params": params})
        factor = reported_factor(model, asked.get(model.service_setting, "default"), asked.get("inference_geo"))
        if (
            setting := unbounded
            or unbounded_setting(as_asked)
            or (factor is None and f"this `{model.service_setting}`")
        ):
            if self._budget != Budget():
                raise _invalid(f"with {setting}, the call's cost has no upper bound, so the budget cannot be kept.")
            self._warn(f"With {setting}, {model.model} may charge fees that spend leaves out.")
        hold = Pricing(as_asked, pricing.price, self._budget).hold(most_input)
        # A request for a cheaper service may be given the standard one.
        factor = max(factor or 1, reported_factor(model, "default") or 1)
        return Exchange(target, sent, Amount(math.ceil(hold.nanousd * factor), hold.tokens), asked, hides_usage)
