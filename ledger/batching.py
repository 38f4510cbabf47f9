"""Sends a run's reservations and settlements in order, as many to a request as have gathered."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from redraft.ledger.client import HomeClient
from redraft.ledger.operations import Answer, Reserve, Settle


class Postbox:
    def __init__(self, client: HomeClient) -> None:
        self._client = client
        self._gathered: list[tuple[Reserve | Settle, asyncio.Future[Answer]]] = []
        self._sending: asyncio.Task[None] | None = None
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
        self._thread.shutdown()

    async def _send(self) -> None:
        loop = asyncio.get_running_loop()
        while self._gathered:
            batch, self._gathered = self._gathered, []
            try:
                answers = await loop.run_in_executor(self._thread, self._client.post, [entry for entry, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
                continue
            for (_, future), answer in zip(batch, answers, strict=True):
                if not future.done():
                    future.set_result(answer)
