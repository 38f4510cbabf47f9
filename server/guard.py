"""Keeps out web pages, and callers without the secret."""

import hmac
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from redraft.server.doorway import turned_back

_LOOPBACK = frozenset({"127.0.0.1", "localhost", "::1"})


def _is_loopback(host: str) -> bool:
    try:
        return "@" not in host and urlsplit(f"//{host}").hostname in _LOOPBACK
    except ValueError:
        return False


class Guard:
    """`secret` is None for an app that asks for its own."""

    def __init__(self, app: ASGIApp, secret: str | None, on_request: Callable[[], None]) -> None:
        self._app = app
        self._secret = secret
        self._on_request = on_request

    def _refusal(self, visit: HTTPConnection) -> Response | None:
        headers = visit.headers
        host = headers.get("host", "")
        # A page can point its own name at 127.0.0.1, but its requests then carry that name.
        if not _is_loopback(host):
            return PlainTextResponse("This server answers only as 127.0.0.1 or localhost.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Requests from other web origins are refused.", 403)
        offered = headers.get("authorization", "").encode()
        if self._secret is None or hmac.compare_digest(offered, f"Bearer {self._secret}".encode()):
            return None
        if visit.scope["path"].startswith("/api/"):
            return PlainTextResponse("The token is missing or wrong.", 401)
        return turned_back(visit, self._secret)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            if refusal := self._refusal(HTTPConnection(scope)):
                await (refusal(scope, receive, send) if scope["type"] == "http" else send({"type": "websocket.close"}))
                return
            self._on_request()
        await self._app(scope, receive, send)
