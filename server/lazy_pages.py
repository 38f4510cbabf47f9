"""The pages load at the first visit, so that a server which only keeps the ledger starts sooner and stays smaller."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

from redraft.server.resumer import Resumer
from redraft.server.writer import Writer


class LazyPages:
    def __init__(self, writer: Writer, resumer: Resumer) -> None:
        self._writer, self._resumer = writer, resumer
        self._loading: asyncio.Future[ASGIApp] | None = None

    def _load(self) -> ASGIApp:
        from redraft.server.pages.app import create_pages

        return create_pages(self._writer, self._resumer)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._loading = self._loading or asyncio.ensure_future(asyncio.to_thread(self._load))
        await (await asyncio.shield(self._loading))(scope, receive, send)
