"""Gathering a run's calls into the providers' batches, and finding those batches again in a later process.

A batch is written down before it is submitted, and its id afterwards. So a call that no batch lists was never sent, and
a batch with no id is looked for at the provider before any of its calls is sent again. While no process waits for a
call, the ledger has it as uncertain, which keeps its hold against every cap.
"""

import asyncio
import copy
import itertools
import json
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from redraft.contracts.base import counted
from redraft.contracts.errors import RedraftError
from redraft.contracts.records import WAITS_FOR_BATCHES, RunStatus
from redraft.contracts.watcher import Watcher
from redraft.gateway.calls import RunStopped, Unsent
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import KeepDocument, Lease, Settle
from redraft.providers.base import MALFORMED
from redraft.providers.batch_apis import BatchApi, Json, Results
from redraft.providers.errors import CallError, Rejected, Unavailable, Unreachable, Unusable

BATCH_LANE = " batch"
IN_A_BATCH = "it waits in a batch, and a resume settles it"

QUIET_SECONDS = 1.0
"""Calls are submitted once no other has come for this long."""
_LONGEST_PAUSE_SECONDS = 60
_MOST_CALLS, _MOST_BYTES = 10_000, 100 * 2**20
_NEVER_SUBMITTED = "its batch was never submitted"


class Stoppable(Protocol):
    stopped: asyncio.Event
    watcher: Watcher

    def stop(self, status: RunStatus, reason: str) -> None: ...


@dataclass
class _Batch:
    token: str
    names: list[str]
    since: float
    id: str | None = None
    results: "asyncio.Task[tuple[Results, CallError]] | None" = None
    is_idle: bool = False
    """It has been looked at, and has not ended."""


@dataclass
class _Gathered:
    body: Json
    batch: "asyncio.Future[_Batch]" = field(default_factory=lambda: asyncio.get_running_loop().create_future())


def _in_parts(calls: dict[str, _Gathered]) -> Iterator[dict[str, _Gathered]]:
    part, size = dict[str, _Gathered](), 0
    for name, call in calls.items():
        if len(part) >= _MOST_CALLS or size >= _MOST_BYTES:
            yield part
            part, size = {}, 0
        part[name], size = call, size + len(json.dumps(call.body))
    yield part


class Batches:
    def __init__(self, client: HomeClient, run: str, gateway: Stoppable, waits: bool) -> None:
        self._client, self._run, self._gateway, self._waits = client, run, gateway, waits
        self._gathered: defaultdict[tuple[BatchApi, Hashable], dict[str, _Gathered]] = defaultdict(dict)
        self._of_call: dict[str, _Batch] = {}
        self._earlier: dict[str, str] = {}
        """By key, the calls that an earlier process submitted and did not settle."""
        self._followed: list[_Batch] = []
        self._stirred_at = time.monotonic()

    @classmethod
    @asynccontextmanager
    async def opened(
        cls, client: HomeClient, lease: Lease, gateway: Stoppable, waits: bool
    ) -> AsyncIterator["Batches"]:
        batches = cls(client, lease.run, gateway, waits)
        await asyncio.to_thread(batches._recall)
        submitting = asyncio.create_task(batches._keep_submitting())
        try:
            yield batches
        finally:
            tasks = [submitting, *(batch.results for batch in batches._followed if batch.results)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _recall(self) -> None:
        names, by_token = {"run": self._run}, dict[str, _Batch]()
        for row in self._client.rows("SELECT body FROM documents WHERE kind = 'batch' AND key = $run", names):
            stored = json.loads(row["body"])
            batch = by_token.setdefault(stored["token"], _Batch(**stored))
            batch.id = batch.id or stored["id"]
        listed = {name: batch for batch in by_token.values() for name in batch.names}
        unsent = []
        for row in self._client.rows(
            "SELECT call, key FROM calls WHERE run = $run AND state = 'uncertain' AND usable IS NULL "
            f"AND ends_with(lane, '{BATCH_LANE}') ORDER BY created_at",
            names,
        ):
            if (name := row["call"]) in listed:
                self._earlier[row["key"]], self._of_call[name] = name, listed[name]
            else:
                unsent.append(Settle(call=row["call"], run=self._run, state="released", error=_NEVER_SUBMITTED))
        if unsent:
            self._client.post(unsent)

    def submitted_as(self, key: str) -> str | None:
        return self._earlier.pop(key, None)

    async def post(self, api: BatchApi, stage: Hashable, name: str, body: Json) -> Json:
        """The answer to one reserved call. Calls of one `stage` go together. Raises a CallError, or RunStopped."""
        self._stirred_at = time.monotonic()
        if not (batch := self._of_call.pop(name, None)):
            if self._gateway.stopped.is_set():
                raise Unsent
            call = self._gathered[api, stage][name] = _Gathered(body)
            batch = await call.batch
        if batch.results is None:
            batch.results = asyncio.create_task(self._follow(api, batch))
            self._followed.append(batch)
        results, otherwise = await asyncio.shield(batch.results)
        self._stirred_at = time.monotonic()
        if isinstance(result := results.pop(name, None) or copy.copy(otherwise), CallError):
            raise result
        return result

    async def _keep(self, batch: _Batch) -> None:
        body = json.dumps({"token": batch.token, "names": batch.names, "since": batch.since, "id": batch.id})
        document = KeepDocument(id=f"{batch.token} {bool(batch.id)}", kind="batch", key=self._run, body=body)
        await asyncio.to_thread(self._client.perform, document)

    async def _keep_submitting(self) -> None:
        while not await self._has_stopped_after(QUIET_SECONDS / 4):
            if time.monotonic() - self._stirred_at < QUIET_SECONDS:
                continue
            going = [batch for batch in self._followed if batch.results and not batch.results.done()]
            if self._gathered:
                (api, _), calls = self._gathered.popitem()
                for part in _in_parts(calls):
                    await self._submit(api, part)
            elif going and not self._waits and all(batch.is_idle for batch in going):
                calls_left = counted(sum(len(batch.names) for batch in going), "call")
                self._gateway.stop("incomplete", f"{WAITS_FOR_BATCHES}, which have {calls_left}")
        for call in (call for calls in self._gathered.values() for call in calls.values()):
            call.batch.set_exception(Unsent())

    async def _has_stopped_after(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._gateway.stopped.wait(), seconds)
        return self._gateway.stopped.is_set()

    async def _submit(self, api: BatchApi, calls: dict[str, _Gathered]) -> None:
        batch = _Batch(secrets.token_hex(12), list(calls), time.time())
        refusal: Exception | None = None
        try:
            await self._keep(batch)
        except RedraftError as error:
            self._gateway.stop("interrupted", str(error))
        if not self._gateway.stopped.is_set():
            try:
                batch.id = await api.submit(batch.token, {name: call.body for name, call in calls.items()})
                await self._keep(batch)
            except (Rejected, Unusable) as fault:
                refusal = None if fault.maybe_billed else Unusable(f"its batch API refused a batch: {fault}")
            except Unreachable as fault:
                refusal = fault
            except (CallError, RedraftError, *MALFORMED):  # it may be there all the same, and is looked for
                await self._has_stopped_after(QUIET_SECONDS)
            self._gateway.watcher.working(f"waiting for a batch of {counted(len(calls), 'call')}")
        else:
            refusal = Unsent()
        for call in calls.values():
            call.batch.set_exception(copy.copy(refusal)) if refusal else call.batch.set_result(batch)

    async def _look(self, api: BatchApi, batch: _Batch, ruled_out: set[str]) -> tuple[Results, CallError] | None:
        if batch.id:
            return await api.results(batch.id)
        candidates = set(await api.candidates(batch.token, len(batch.names), batch.since))
        for candidate in candidates - ruled_out:
            if ended := await api.results(candidate):
                if not ended[0] or not ended[0].keys().isdisjoint(batch.names):
                    return ended
                ruled_out.add(candidate)
        return None if candidates - ruled_out else ({}, Unavailable(_NEVER_SUBMITTED))

    async def _follow(self, api: BatchApi, batch: _Batch) -> tuple[Results, CallError]:
        ruled_out: set[str] = set()
        for looks in itertools.count():
            try:
                if ended := await self._look(api, batch, ruled_out):
                    return ended
            except Rejected as fault:
                return {}, Unavailable(f"its batch can no longer be read: {fault}", maybe_billed=True)
            except (Unusable, *MALFORMED) as fault:
                self._gateway.stop("incomplete", f"a batch cannot be read: {fault}")
            except CallError as fault:
                self._gateway.watcher.warning(f"A batch cannot be read just now, and is still waited for: {fault}")
            batch.is_idle = True
            if await self._has_stopped_after(min(_LONGEST_PAUSE_SECONDS, QUIET_SECONDS * 1.5 ** min(looks, 20))):
                break
        raise RunStopped
