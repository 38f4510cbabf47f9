"""Charging a trial for the calls that a program makes by itself, through a metered client or the proxy."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

from redraft.contracts.base import digest
from redraft.contracts.errors import TrialFailed
from redraft.contracts.models import Reply
from redraft.gateway.calls import Call, OutOfBudget, RunStopped, TrialCalls, Unreadable
from redraft.gateway.gateway import Gateway
from redraft.gateway.relay import Exchange, Refused, Relay
from redraft.providers.errors import CallError, Rejected


class Account:
    """The calls of one run of one step. It belongs to the trial's event loop."""

    def __init__(self, relay: Relay, gateway: Gateway, calls: TrialCalls, step: str, replayable: bool = True) -> None:
        self.relay, self.loop = relay, asyncio.get_running_loop()
        self.is_closed = False
        self.refusal: OutOfBudget | RunStopped | None = None
        """It ends the step, whatever the program made of the answer."""
        self.last: Reply | TrialFailed = TrialFailed("no call was made")
        self._gateway, self._calls, self._step, self._replayable = gateway, calls, step, replayable
        self._taken: set[tuple[str, int]] = set()
        self._sending: set[asyncio.Timeout] = set()
        self._unsettled: set[asyncio.Future[None]] = set()

    async def pay(self, exchange: Exchange, send: Callable[[], Awaitable[None]]) -> Reply:
        """Reserves, awaits `send`, which feeds the exchange, and settles. A stored reply is not sent for again.

        Raises Refused.
        """
        target = exchange.target
        request = f'{{"api": "{target.api}", "body": {exchange.body.decode()}}}'
        fingerprint = digest([target.endpoint.lane.name, request])
        # Equal requests are numbered. A retry takes the number of the attempt that failed, so a resume finds its reply.
        place = next(place for n in itertools.count(1) if (place := (fingerprint, n)) not in self._taken)
        self._taken.add(place)
        self._unsettled.add(settled := self.loop.create_future())

        def read(reply: Reply) -> Reply:
            if exchange.status is None and reply.native is None:
                raise Unreadable("the reply was too large to keep")
            return reply

        call = Call(
            endpoint=target.endpoint,
            purpose=f"step:{self._step}/{target.api} {place[1]}",
            role="generator",
            request=request,
            fingerprint=fingerprint,
            hold=exchange.hold,
            send=lambda: self._reply(exchange, send),
            bill=target.pricing.bill,
            read=read,
            takes_slot=False,
        )
        try:
            self.last = await self._gateway.call(self._calls, call)
            return self.last
        except OutOfBudget as refusal:
            self.refusal = self.refusal or refusal
            raise Refused(402, "budget_exceeded", f"{refusal}.") from None
        except RunStopped as refusal:
            self.refusal = self.refusal or refusal
            reason = self._gateway.stop_reason.reason if self._gateway.stop_reason else "it was interrupted"
            raise Refused(503, "run_stopped", f"the run has stopped: {reason}") from None
        except TrialFailed as failure:
            self.last = failure
            self._taken.remove(place)
            raise Refused(502, "provider_error", str(failure), transient=True) from None
        finally:
            self._unsettled.remove(settled)
            settled.set_result(None)

    async def _reply(self, exchange: Exchange, send: Callable[[], Awaitable[None]]) -> Reply:
        if self.is_closed:
            raise Rejected("its step ended before it was sent")
        try:
            async with asyncio.timeout(None) as deadline:
                self._sending.add(deadline)
                try:
                    await send()
                finally:
                    self._sending.remove(deadline)
        except TimeoutError:
            if not exchange.stream_has_ended:
                raise Rejected("its step ended before the reply was read to its end", maybe_billed=True) from None
        except CallError as fault:
            if not exchange.stream_has_ended:
                raise Rejected(str(fault), maybe_billed=fault.maybe_billed) from None
        return exchange.reply(self._replayable)

    def raise_refusal(self) -> None:
        if self.refusal:
            raise self.refusal

    @asynccontextmanager
    async def charging(self) -> AsyncIterator[None]:
        """For one run of the step. Calls that are open at its end are settled as uncertain, so no hold outlasts it."""
        token = ACCOUNT.set(self)
        try:
            yield
        except Exception:
            self.raise_refusal()
            raise
        finally:
            ACCOUNT.reset(token)
            self.is_closed = True
            for deadline in self._sending:
                if not deadline.expired():
                    deadline.reschedule(0)
            if self._unsettled:
                await asyncio.wait(self._unsettled)
        self.raise_refusal()


ACCOUNT: ContextVar[Account] = ContextVar("account")
"""Of the step that is running."""
