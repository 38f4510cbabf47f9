"""Prefect answers 503 at once when SQLite is being written, and its clients then sleep for seconds. The writer needs
only milliseconds, so the embedded server tries such a request again itself."""

import asyncio
import time

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RETRY_SECONDS, _PAUSE_SECONDS = 3, 0.03


class BusyRetry:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            if await self._answer(dict(scope), body, receive, send, time.monotonic() > deadline):
                return
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send, is_last_try: bool) -> bool:
        unread, is_busy = [{"type": "http.request", "body": body}], False

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def forward(message: Message) -> None:
            nonlocal is_busy
            is_busy = is_busy or (message.get("status") == 503 and not is_last_try)
            if not is_busy:
                await send(message)

        try:
            await self._app(scope, replay, forward)
        except Exception:
            if not is_busy:  # Starlette raises again what its handler has answered
                raise
        return not is_busy
