"""The one way to spend: reserve, dispatch, settle. Retries happen here and nowhere else."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from redraft.contracts.base import storable
from redraft.contracts.errors import HomeUnavailable, LeaseLost, TrialFailed
from redraft.contracts.models import Reply
from redraft.contracts.money import Amount, Usage
from redraft.contracts.records import RunStatus
from redraft.contracts.secrets import Redactor
from redraft.ledger.batching import Postbox
from redraft.ledger.operations import Lane, Lease, Reserve, Settle
from redraft.ledger.recall import StoredCall
from redraft.tasks.calls import Call, Halted, MayHaveRun, OutOfBudget, Unreadable
from redraft.tasks.providers.faults import CallFault, RateLimited, Unavailable, Unusable
from redraft.tasks.purse import Purse
from redraft.tasks.retries import with_retries
from redraft.tasks.watching import Watcher

T = TypeVar("T")


@dataclass(frozen=True)
class Halt:
    status: RunStatus
    reason: str


class Gateway:
    def __init__(self, postbox: Postbox, lease: Lease, concurrency: int, watcher: Watcher, redact: Redactor) -> None:
        self.halt: Halt | None = None
        self.halted = asyncio.Event()
        self.largest_hold = Amount()
        self._postbox = postbox
        self._lease = lease
        self._slots = asyncio.Semaphore(concurrency)
        self._watcher = watcher
        self._redact = redact
        self._in_flight: set[asyncio.Timeout] = set()
        self._abandon_at: float | None = None
        # Names that run in order are cheaper to make, and quicker for DuckDB to find.
        self._call_names = map(f"{secrets.token_hex(6)}{{:08x}}".format, itertools.count())

    def stop(self, status: RunStatus, reason: str) -> None:
        """Nothing more is dispatched. Calls in flight are paid for, so they may end."""
        self.halt = self.halt or Halt(status, reason)
        self.halted.set()

    def abandon_calls(self, after_seconds: float) -> None:
        self._abandon_at = asyncio.get_running_loop().time() + after_seconds
        for deadline in self._in_flight:
            if not deadline.expired():
                deadline.reschedule(self._abandon_at)

    @asynccontextmanager
    async def abandonable(self) -> AsyncIterator[None]:
        """For slow work, which raises Halted if an interrupt gives it up."""
        deadline = asyncio.timeout_at(self._abandon_at)
        try:
            async with deadline:
                self._in_flight.add(deadline)
                yield
        except TimeoutError:
            if deadline.expired():
                raise Halted from None
            raise
        finally:
            self._in_flight.discard(deadline)

    async def call(self, purse: Purse, call: Call[T]) -> T:
        key = purse.key(call.purpose, call.fingerprint, call.any_round)
        if key in purse.replies:
            with suppress(Unreadable):  # an earlier release took it for an answer
                return call.read(Reply.model_validate_json(purse.replies[key]))
        if call.once and key in purse.maybe_sent:
            raise MayHaveRun(f"{call.endpoint.name} may have run before the run was cut off, and is not repeatable")
        try:
            if call.cacheable and key in purse.cache:
                with suppress(TrialFailed):  # usable under an earlier contract, but not under this one
                    return await self._reuse(purse, call, key)
            async with call.endpoint.pending:
                return await self._buy(purse, call, key)
        except (HomeUnavailable, LeaseLost) as error:
            self.stop("interrupted", str(error))
            raise Halted from None

    async def _reuse(self, purse: Purse, call: Call[T], key: str) -> T:
        result = call.read(Reply.model_validate_json(purse.cache[key]))
        name = await self._reserve(purse, call, key, free=True)
        await self._settle(purse, call, key, name, state="cached", reply=purse.cache[key], usable=True)
        return result

    async def _buy(self, purse: Purse, call: Call[T], key: str) -> T:
        began_at = time.monotonic()
        endpoint = call.endpoint
        try:
            return await with_retries(lambda: self._attempt(purse, call, key), endpoint, call.once, self._sleep)
        except CallFault as fault:
            message = self._redact.error(f"{endpoint.name}: {fault}")
            if isinstance(fault, Unusable):
                self.stop("incomplete", message)
                raise Halted from None
            if isinstance(fault, Unavailable) and endpoint.is_down_after(began_at):
                self.stop("incomplete", f"{endpoint.name} seems to be down. The last try gave: {fault}")
            if call.once and fault.may_have_acted:
                raise MayHaveRun(f"{message}. It may have taken effect, and is not repeatable") from None
            raise TrialFailed(message) from None

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.halted.wait(), seconds)

    async def _attempt(self, purse: Purse, call: Call[T], key: str) -> T:
        # The slot is free once the settlement is queued: the next reservation goes behind it, so no more calls
        # can be lost in a crash than there are slots.
        async with call.endpoint.throttle.slot(), self._slots if call.takes_slot else nullcontext():
            name = await self._reserve(purse, call, key)
            sent_at = time.monotonic()
            result, fault, facts = await self._dispatch(call, sent_at)
            settled = self._settle(purse, call, key, name, seconds=time.monotonic() - sent_at, **facts)
        await settled
        if fault:
            raise fault
        return result[0]

    async def _dispatch(self, call: Call[T], sent_at: float) -> tuple[list[T], Exception | None, dict[str, Any]]:
        """The result if there is one, else what to raise; and the facts to settle."""
        if self.halt:
            return [], Halted(), {"state": "released", "error": "the run stopped before it was sent"}
        try:
            async with self.abandonable():
                reply = await call.send()
        except Halted:
            return [], Halted(), {"state": "uncertain", "error": "the run was interrupted while it was in flight"}
        except CallFault as fault:
            if isinstance(fault, RateLimited):
                call.endpoint.throttle.back_off(sent_at)
            facts = {"state": "uncertain" if fault.maybe_billed or (call.once and fault.may_have_acted) else "released"}
            return [], fault, (_billed(call, fault.usage) if fault.usage else facts) | {"error": str(fault)}
        except Exception as error:  # nobody knows how far it got
            return [], error, {"state": "uncertain", "error": str(error)}
        call.endpoint.answered()
        facts = _billed(call, reply.usage) | {"reply": reply.model_dump_json(exclude_defaults=True)}
        try:
            return [call.read(reply)], None, facts | {"usable": True}
        except Exception as error:
            return [], error, facts | {"usable": False, "error": str(error)}

    async def _reserve(self, purse: Purse, call: Call[T], key: str, free: bool = False) -> str:
        ask = Reserve(
            call=next(self._call_names),
            lease=self._lease,
            seq=purse.seq,
            round=purse.round,
            key=key,
            purpose=call.purpose,
            role=call.role,
            model=call.endpoint.name,
            lane=Lane(name="cache") if free else call.endpoint.lane,
            amount=Amount() if free else call.hold,
            prepaid=purse.prepaid,
            request=self._redact(call.request),
        )
        while not self.halt:
            answer = await self._postbox.post(ask)
            self.largest_hold = Amount(*map(max, self.largest_hold, answer.amount))
            if answer.status == "granted":
                return ask.call
            if answer.status == "refused" and answer.budget:
                raise OutOfBudget(answer.budget, answer.amount)
            if answer.status == "disk_full":
                raise HomeUnavailable("The disk that holds the home is full. Free some space.")
            if answer.status != "wait":
                raise LeaseLost(f"This process no longer holds run {self._lease.run}.")
            await asyncio.sleep(answer.seconds)
        raise Halted

    def _settle(self, purse: Purse, call: Call[T], key: str, name: str, **facts: Any) -> Awaitable[None]:
        """Queues the settlement at once. Await the result to know that it is stored."""
        error = self._redact.error(storable(facts.pop("error"))) if "error" in facts else None
        entry = Settle(call=name, run=self._lease.run, error=error, **facts)
        answer = self._postbox.post(entry)

        async def stored() -> None:
            charged = (await answer).amount
            reply = entry.reply if entry.usable else None
            purse.note(StoredCall(key, call.purpose, purse.round, entry.state, reply, charged, entry.seconds or 0))
            if entry.state not in ("released", "cached") and call.role != "code":
                self._watcher.charged(charged)

        return stored()


def _billed(call: Call[T], usage: Usage | None) -> dict[str, Any]:
    bill = call.bill(usage)
    if bill is None:
        return {"state": "uncertain", "error": "the reply did not say what it used"}
    return {"state": "settled", **bill._asdict(), "usage": usage and usage.model_dump_json()}
