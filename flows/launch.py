"""From a checked job to a run that has ended: open what it needs, hold its lease, and say how it ended."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from redraft.contracts.base import counted
from redraft.contracts.controller import Policy
from redraft.contracts.errors import BadInput
from redraft.contracts.money import FREE
from redraft.contracts.pricing import Pricing, unbounded_setting
from redraft.contracts.records import STOPPED_ON_REQUEST
from redraft.contracts.steps import AgentStep, HttpStep, PythonStep
from redraft.flows.authority import with_standings
from redraft.flows.changes import warnings_at_end, warnings_at_start
from redraft.flows.holding import claim, ending_of, heartbeat, release
from redraft.flows.interrupts import GRACE_SECONDS, on_interrupt
from redraft.flows.job import Job
from redraft.flows.orchestrator import import_flows, prefect_server, uses_embedded
from redraft.ledger.batching import Postbox
from redraft.ledger.client import HomeClient
from redraft.ledger.open_files import allow_open_files
from redraft.ledger.operations import Lease, Renew, Room
from redraft.readers.git import git_state
from redraft.tasks.gateway import Gateway, Halt
from redraft.tasks.models import ModelClient
from redraft.tasks.providers.web import Web
from redraft.tasks.steps.index import SearchIndex
from redraft.tasks.watching import Watcher
from redraft.tasks.workshop import Workshop

# For the connections to the home and to Prefect, the checks' processes, and the interpreter's own.
_OTHER_FILES = 96


async def launch(job: Job, client: HomeClient, watcher: Watcher, run: str | None = None) -> str:
    """Begins a run, or goes on with `run`. Returns its id."""
    if not run:
        job = with_standings(job, client)
        job = replace(job, spec=job.spec.model_copy(update={"git": git_state(job.loaded.folder)}))
    for warning in warnings_at_start(job.spec, resuming=bool(run)):
        watcher.warning(warning)
    if job.pool:
        return await _hand_to_pool(job, client, watcher, run)
    lease, _ = await work(job, client, watcher, lambda: claim(client, job, run))
    return lease.run


def _within_file_limit(job: Job, watcher: Watcher) -> Job:
    """With fewer calls at once, if their connections cannot all be open. The stored run keeps what was asked for."""
    suite, asked = job.suite, job.spec.options.concurrency
    # Each model and service keeps connections of its own, and so may users' code.
    pools = sum(not suite.models[name].in_process for name in job.spec.prices)
    pools += sum(isinstance(step, HttpStep | PythonStep | AgentStep) for step in suite.steps)
    wanted = _OTHER_FILES + pools * asked
    if (limit := allow_open_files(wanted)) >= wanted or not pools:
        return job
    if (most := max(1, (limit - _OTHER_FILES) // pools)) < asked:
        watcher.warning(
            f"This process may have only {limit:,} files open, so it makes {counted(most, 'call')} at once and not "
            f"{asked:,}. A hard limit (`ulimit -Hn`) of {wanted:,} allows them all."
        )
    options = job.spec.options.model_copy(update={"concurrency": most})
    return replace(job, spec=job.spec.model_copy(update={"options": options}))


async def _hand_to_pool(job: Job, client: HomeClient, watcher: Watcher, run: str | None) -> str:
    watcher.preparing("Starting Prefect")
    import_flows()
    from redraft.flows.pool.leader import lead

    with prefect_server(client):
        return await lead(job, client, watcher, run)


async def work(
    job: Job, client: HomeClient, watcher: Watcher, get_lease: Callable[[], Lease], workers: int | None = None
) -> tuple[Lease, Halt | None]:
    """Takes cohorts in this process, alone or as one of a pool's `workers`. Returns what cut it short, if anything."""
    job = _within_file_limit(job, watcher)
    suite, options, redact, embedded = job.suite, job.spec.options, job.redactor(), uses_embedded()
    async with AsyncExitStack() as stack:
        if embedded:
            client.start_prefect(wait=False)
        models = {}
        for name, price in job.spec.prices.items():
            pricing = Pricing(suite.models[name], price or FREE, suite.budget)
            models[name] = ModelClient.open(pricing, job.loaded.folder, options.concurrency, watcher, redact)
            stack.push_async_callback(models[name].provider.close)
            if price is None:
                watcher.warning(f"The price of {suite.models[name].model} is not known, so spend leaves it out.")
            if setting := unbounded_setting(suite.models[name]):
                watcher.warning(f"With {setting}, {suite.models[name].model} may charge fees that spend leaves out.")
        webs = {
            step.id: Web(step.url, step.timeout, redact, per_item=True)
            for step in suite.steps
            if isinstance(step, HttpStep)
        }
        for web in webs.values():
            stack.push_async_callback(web.close)
        indexes = {name: SearchIndex(passages) for name, passages in job.corpora.items()}
        watcher.preparing("Starting Prefect")
        import_flows()
        stack.enter_context(prefect_server(client))
        lease = get_lease()
        client.watchdog.is_patient = True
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
                gateway.stop("interrupted", STOPPED_ON_REQUEST)

        def beat() -> None:
            if Room.model_validate(client.perform(Renew(lease=lease))).stop:
                loop.call_soon_threadsafe(stop)
            if embedded:
                client.start_prefect(wait=False)  # brings back one that was killed

        try:
            async with heartbeat(beat):
                await _run_flow(job, client, lease, shop, workers)
        except BaseException as error:
            gateway.stop("interrupted", redact(str(error) or type(error).__name__))
            if not isinstance(error, Exception) or isinstance(error, BadInput):
                raise
        finally:
            await postbox.close()
            release(client, lease, gateway.halt if workers else ending_of(client, lease, gateway.halt))
    for warning in warnings_at_end(job):
        watcher.warning(warning)
    return lease, gateway.halt


async def _run_flow(job: Job, client: HomeClient, lease: Lease, shop: Workshop, workers: int | None) -> None:
    from redraft.flows.batch import BATCH, Batch, run_flow

    (row,) = client.rows("SELECT count(*) AS n FROM trials WHERE run = $run AND outcome IS NULL", {"run": lease.run})
    shop.watcher.began(lease.run, row["n"])
    token = BATCH.set(Batch(shop, client, lease, row["n"], job.estimate.first_round, workers or 1))
    try:
        state = await run_flow(job.suite.name, lease.run, return_state=True)
    finally:
        BATCH.reset(token)
    if state.name in ("Failed", "Crashed", "Cancelled"):
        await state.aresult()  # raises what went wrong
