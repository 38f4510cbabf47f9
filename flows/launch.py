"""From a checked job to a run that has ended: open what it needs, hold its lease, and say how it ended."""

import asyncio
import json
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime

from redraft.contracts.base import counted
from redraft.contracts.controller import Policy
from redraft.contracts.errors import BadInput, HomeUnavailable, LeaseLost
from redraft.contracts.steps import HttpStep
from redraft.flows.authority import with_standings
from redraft.flows.interrupts import GRACE_SECONDS, on_interrupt
from redraft.flows.job import Job
from redraft.flows.orchestrator import import_flows, prefect_server, uses_embedded
from redraft.ledger.batching import Postbox
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import BeginRun, ClaimRun, EndLease, Lease, Renew, Room
from redraft.ledger.processes import Holder
from redraft.tasks.gateway import Gateway, Halt
from redraft.tasks.models import ModelClient
from redraft.tasks.providers.web import Web
from redraft.tasks.steps.index import SearchIndex
from redraft.tasks.watching import Watcher
from redraft.tasks.workshop import Workshop

_HEARTBEAT_SECONDS = 2


def _claim(client: HomeClient, job: Job, run: str | None) -> Lease:
    if run:
        return Lease.model_validate(client.perform(ClaimRun(run=run, holder=Holder.here(), budget=job.spec.budget)))
    run = f"{datetime.now(UTC):%y%m%d}-{secrets.token_hex(3)}"
    cases = [(case.id, json.dumps(case.fields, ensure_ascii=False)) for case in job.cases]
    begin = BeginRun(
        run=run, spec=job.spec, holder=Holder.here(), cases=cases, order=job.order(), decisions=job.decisions
    )
    return Lease.model_validate(client.perform(begin))


@asynccontextmanager
async def _heartbeat(beat: Callable[[], None]) -> AsyncIterator[None]:
    """In a thread, so that a busy event loop does not cost the lease."""
    ended = threading.Event()

    def keep_beating() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            with suppress(HomeUnavailable, LeaseLost):  # the next write meets the same, and stops the run
                beat()

    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        await asyncio.to_thread(thread.join)


def _ending(client: HomeClient, run: str, halt: Halt | None) -> Halt | None:
    (left,) = client.rows(
        "SELECT count(*) FILTER (outcome = 'error') AS errors, "
        "count(*) FILTER (outcome IS NULL OR (resumable AND outcome != 'error')) AS unfinished "
        "FROM trials WHERE run = $run",
        {"run": run},
    )
    if left["unfinished"]:
        return halt or Halt("incomplete", f"the budget ran out with {counted(left['unfinished'], 'trial')} to go")
    return (
        halt or Halt("incomplete", f"{counted(left['errors'], 'trial')} ended in an error") if left["errors"] else None
    )


async def launch(job: Job, client: HomeClient, watcher: Watcher, run: str | None = None) -> str:
    """Begins a run, or goes on with `run`. Returns its id."""
    job = job if run else with_standings(job, client)
    suite, options, redact, embedded = job.suite, job.spec.options, job.redactor(), uses_embedded()
    async with AsyncExitStack() as stack:
        if embedded:
            client.start_prefect(wait=False)
        models = {}
        for name, price in job.spec.prices.items():
            models[name] = ModelClient.open(
                suite.models[name], price, job.loaded.folder, options.concurrency, watcher, redact
            )
            stack.push_async_callback(models[name].provider.close)
            if price is None:
                watcher.warning(f"The price of {suite.models[name].model} is not known, so spend leaves it out.")
        webs = {step.id: Web(step.url, step.timeout, redact) for step in suite.steps if isinstance(step, HttpStep)}
        for web in webs.values():
            stack.push_async_callback(web.close)
        indexes = {name: SearchIndex(passages) for name, passages in job.corpora.items()}
        watcher.preparing("Starting Prefect")
        import_flows()
        stack.enter_context(prefect_server(client))
        lease = _claim(client, job, run)
        postbox = Postbox(client)
        gateway = Gateway(postbox, lease, options.concurrency, watcher, redact)
        stack.enter_context(on_interrupt(gateway, watcher))
        policy = Policy.of(suite, job.spec.contract_version, options.strategy)
        shop = Workshop(suite, job.spec, policy, gateway, job.materials, models, indexes, webs, watcher, redact)

        loop = asyncio.get_running_loop()

        def stop() -> None:
            if not gateway.halt:
                watcher.warning(f"Asked to stop: calls in flight have {GRACE_SECONDS} s to end.")
                gateway.abandon_calls(GRACE_SECONDS)
                gateway.stop("interrupted", "it was stopped on request")

        def beat() -> None:
            if Room.model_validate(client.perform(Renew(lease=lease))).stop:
                loop.call_soon_threadsafe(stop)
            if embedded:
                client.start_prefect(wait=False)  # brings back one that was killed

        try:
            async with _heartbeat(beat):
                await _run_flow(job, client, lease, shop)
        except BaseException as error:
            gateway.stop("interrupted", redact(str(error) or type(error).__name__))
            if not isinstance(error, Exception) or isinstance(error, BadInput):
                raise
        finally:
            await postbox.close()
            ending = _ending(client, lease.run, gateway.halt)
            status, reason = (ending.status, ending.reason) if ending else ("finished", None)
            client.perform(EndLease(lease=lease, status=status, reason=reason))
    return lease.run


async def _run_flow(job: Job, client: HomeClient, lease: Lease, shop: Workshop) -> None:
    from redraft.flows.batch import BATCH, Batch, run_flow

    (row,) = client.rows("SELECT count(*) AS n FROM trials WHERE run = $run AND outcome IS NULL", {"run": lease.run})
    shop.watcher.began(lease.run, row["n"])
    token = BATCH.set(Batch(shop, client, lease, row["n"], job.estimate.first_round))
    try:
        state = await run_flow(job.suite.name, lease.run, return_state=True)
    finally:
        BATCH.reset(token)
    if state.name in ("Failed", "Crashed", "Cancelled"):
        await state.aresult()  # raises what went wrong
