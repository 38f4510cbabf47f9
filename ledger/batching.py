"""Sends a run's reservations and settlements in order, as many to a request as have gathered."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import aiohttp
from pydantic_core import to_json

from redraft.ledger.client import ANSWERS, HomeClient
from redraft.ledger.operations import Answer, Post, Reserve, Settle
from redraft.ledger.watchdog import CHECK_SECONDS

# More entries go in halves, so that the calls of one are sent while the other is committed. In a single request, every
# slot would wait for the same commit.
_SMALL_BATCH = 64


class Postbox:
    def __init__(self, client: HomeClient) -> None:
        self._client = client
        self._gathered: list[tuple[Reserve | Settle, asyncio.Future[Answer]]] = []
        self._sending: asyncio.Task[None] | None = None
        self._session: aiohttp.ClientSession | None = None
        # Its own thread, so that nothing else in the process can hold up the ledger.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")

    def post(self, entry: Reserve | Settle) -> "asyncio.Future[Answer]":
        """The entry is sent whether or not anyone waits for the answer."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._gathered.append((entry, answer))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send())
        return answer

    async def close(self) -> None:
        if self._sending:
            await self._sending
        if self._session:
            await self._session.close()
        self._thread.shutdown()

    async def _deliver(self, entries: list[Reserve | Settle]) -> list[Answer]:
        """From the loop, since a thread waits for the interpreter's lock at every step, and every slot with it.

        Whatever goes wrong, the client sends the entries again, finding or starting a server if it must.
        """
        if local := self._client.local_route("post"):
            request = asyncio.create_task(self._request(*local, entries))
            try:
                while (await asyncio.wait([request], timeout=CHECK_SECONDS))[1]:
                    self._client.check_on_server()
            finally:
                request.cancel()
            if (answers := request.result()) is not None:
                return answers
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._client.post, entries)

    async def _request(self, url: str, headers: dict[str, str], entries: list[Reserve | Settle]) -> list[Answer] | None:
        self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        with suppress(aiohttp.ClientError, TimeoutError):
            body = to_json(Post.model_construct(entries=entries))
            async with self._session.post(url, data=body, headers=headers) as response:
                if response.status == 200:
                    return ANSWERS.validate_json(await response.read())
        return None

    async def _send(self) -> None:
        while self._gathered:
            size = max(_SMALL_BATCH, len(self._gathered) // 2)
            batch, self._gathered = self._gathered[:size], self._gathered[size:]
            try:
                answers = await self._deliver([entry for entry, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
                continue
            for (_, future), answer in zip(batch, answers, strict=True):
                if not future.done():
                    future.set_result(answer)
