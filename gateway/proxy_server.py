"""The providers' APIs over HTTP, for a suite's own models. A caller's key says which trial pays."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress

import httpx
from aiohttp import web

from redraft.gateway.accounts import Account
from redraft.gateway.relay import EVENT_STREAM, MAX_BODY_BYTES, Exchange, Refused, Relay
from redraft.providers.errors import Rejected
from redraft.providers.raw_requests import PATHS, api_at

Payer = Callable[[Exchange], AbstractAsyncContextManager[Account]]
"""Gives the account for one request. It may raise Refused."""

_CALLERS_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_PROVIDERS_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "x-request-id", "request-id")
# Passed on, these would seem to be about the caller's key or the budget, and their text may quote the provider's key.
_ACCOUNT_STATUSES = (401, 402, 407)


def _response(refusal: Refused) -> web.Response:
    return web.Response(status=refusal.status, headers=refusal.headers, body=refusal.body)


class _Forwarding:
    """One request, from the caller to the provider and back."""

    def __init__(self, request: web.BaseRequest, exchange: Exchange, relay: Relay) -> None:
        self._request, self._exchange, self._redact = request, exchange, relay.redact
        self._headers: dict[str, str] = {}
        self._stream: web.StreamResponse | None = None
        self._is_whole = False

    async def answer(self, account: Account) -> web.StreamResponse:
        try:
            reply = await account.pay(self._exchange, self._send)
        except Refused as refusal:
            if self._stream is not None:  # the SDKs raise nothing for a stream that only ends early
                with suppress(ConnectionError):
                    await self._stream.write(b"event: error\ndata: " + refusal.body + b"\n\n")
            elif not self._is_whole:
                return _response(refusal)
        else:
            if self._exchange.status is None and reply.native:
                return web.Response(text=reply.native.content, content_type=reply.native.protocol)
        if self._stream is not None:
            return self._stream
        status = self._exchange.status or 502
        if status in _ACCOUNT_STATUSES or 300 <= status < 400:
            message = f"the provider answered HTTP {status}. Check the model's key, address and credit."
            return _response(Refused(502, "provider_error", message))
        return web.Response(status=status, headers=self._headers, body=self._exchange.text.encode())

    async def _send(self) -> None:
        provider, given = self._exchange.target.provider, self._request.headers
        if self._request.transport is None:
            raise Rejected("the caller left before it was sent")
        headers = provider.headers() | {name: given[name] for name in _CALLERS_HEADERS if name in given}
        await provider.web.pass_on(provider.url, headers, self._exchange.body, self._begin, self._take)
        self._is_whole = True

    def _begin(self, status: int, headers: httpx.Headers) -> None:
        self._exchange.begin(status, headers, self._redact)
        self._headers = {
            name: self._redact.error(value) for name, value in headers.items() if name in _PROVIDERS_HEADERS
        }

    async def _take(self, chunk: bytes) -> None:
        if events := self._exchange.feed(chunk):
            try:
                if self._stream is None:
                    headers = self._headers | {"content-type": EVENT_STREAM, "cache-control": "no-cache"}
                    self._stream = web.StreamResponse(headers=headers)
                    await self._stream.prepare(self._request)
                await self._stream.write(events)
            except ConnectionError:
                raise Rejected("the caller left before the stream ended", maybe_billed=True) from None


class ProxyServer:
    def __init__(self, relay: Relay) -> None:
        self.url = ""
        """Without `/v1`."""
        self._relay = relay
        self._payers: dict[str, Payer] = {}
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)

    async def listen(self, host: str, port: int = 0) -> None:
        """Raises OSError."""
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port, backlog=1024).start()
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._runner.addresses[0][1]}"

    async def close(self) -> None:
        await self._runner.cleanup()

    def admit(self, key: str, payer: Payer) -> None:
        self._payers[key] = payer

    @contextmanager
    def key_for(self, account: Account) -> Iterator[str]:
        """It works until the block ends."""
        self.admit(key := f"rd-{secrets.token_hex(24)}", lambda _: nullcontext(account))
        try:
            yield key
        finally:
            del self._payers[key]

    def _payer(self, request: web.BaseRequest) -> Payer:
        # A dictionary compares hashes first, so the time that this takes does not give a key away.
        for name in ("authorization", "x-api-key", "api-key"):
            if payer := self._payers.get(request.headers.get(name, "").removeprefix("Bearer ").strip()):
                return payer
        raise Refused(
            401, "authentication_error", "the key is missing or wrong. Give REDRAFT_PROXY_KEY as the API key."
        )

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        try:
            payer = self._payer(request)
            if request.method == "GET" and request.path in ("/models", "/v1/models"):
                models = [{"id": name, "object": "model", "type": "model"} for name in self._relay.models]
                return web.json_response({"object": "list", "data": models, "has_more": False})
            if request.method != "POST" or not (api := api_at(request.path)):
                paths = ", ".join("/v1" + path.removeprefix("/v1") for path in PATHS.values())
                raise Refused(404, "not_found_error", f"the proxy takes POST to {paths}.")
            exchange = self._relay.to_own_model(api, await request.read())
            async with payer(exchange) as account:
                return await _Forwarding(request, exchange, self._relay).answer(account)
        except Refused as refusal:
            return _response(refusal)
