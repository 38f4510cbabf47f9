"""Working on a run in this process: open what it needs, hold its lease, and say how it ended."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from redraft.contracts.base import counted
from redraft.contracts.errors import BadInput
from redraft.contracts.records import STOPPED_ON_REQUEST
from redraft.contracts.watcher import Watcher
from redraft.engine.context import Connections, RunContext
from redraft.flows.interrupts import ASKED_TO_STOP, on_interrupt
from redraft.flows.lease import ending_of, heartbeat, release
from redraft.flows.lockstep import Pace
from redraft.flows.prefect_server import import_flows, prefect_server, uses_embedded
from redraft.gateway.batches import Batches
from redraft.gateway.gateway import Gateway, StopReason
from redraft.gateway.sharing import Sharing
from redraft.ledger.batching import LedgerBatcher
from redraft.ledger.client import HomeClient
from redraft.ledger.open_files import allow_open_files
from redraft.ledger.operations import Lease, Renew, Room
from redraft.planning.changes import warnings_at_end
from redraft.planning.job import Job

# For the connections to the home and to Prefect, the checks' processes, and the interpreter's own.
_OTHER_FILES = 96


def _within_file_limit(job: Job, watcher: Watcher) -> Job:
    """With fewer calls at once, if their connections cannot all be open. The stored run keeps what was asked for."""
    suite, asked = job.suite, job.spec.options.concurrency
    # Each model and service keeps connections of its own, and so may users' code.
    pools = sum(not suite.models[name].in_process for name in job.spec.prices)
    pools += sum(bool(step.addresses() or step.asks_any_model or step.tool_names) for step in suite.steps)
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


async def work(
    job: Job,
    client: HomeClient,
    watcher: Watcher,
    get_lease: Callable[[], Lease],
    workers: int | None = None,
    pace: Pace | None = None,
) -> tuple[Lease, StopReason | None]:
    """Takes cohorts in this process, alone or as one of a pool's `workers`. Returns what cut it short, if anything."""
    job = _within_file_limit(job, watcher)
    redact, embedded = job.redactor(), uses_embedded()
    async with AsyncExitStack() as stack:
        if embedded:
            client.start_prefect(wait=False)
        connections = Connections(job.suite, job.spec, job.loaded.folder, watcher, redact)
        stack.push_async_callback(connections.aclose)
        if "redraft.flows.run" not in sys.modules:  # a study or a tuning has many runs
            watcher.preparing("Starting Prefect")
        import_flows()
        stack.enter_context(prefect_server(client))
        if not pace:  # a matrix sets up once, for all of its variants
            await stack.enter_async_context(job.resources.lifespan(watcher.warning))
        lease = get_lease()
        client.watchdog.waits_long = True
        ledger = LedgerBatcher(client)
        gateway = Gateway(ledger, lease, job.spec.options.concurrency, watcher, redact)
        if job.spec.options.batch:
            gateway.batches = await stack.enter_async_context(Batches.opened(client, lease, gateway, job.waits))
        elif pace and job.spec.variant:
            gateway.sharing = Sharing(pace.replies, job.spec.variant.steps)
        stack.enter_context(on_interrupt(gateway, watcher))
        context = RunContext(job.suite, job.spec, job.resources, connections, gateway)

        loop = asyncio.get_running_loop()

        def stop(grace: int | None) -> None:
            if grace is not None:
                gateway.abandon_calls(grace)
            if not gateway.stop_reason:
                watcher.warning(ASKED_TO_STOP if grace is None else "Asked to stop at once.")
                gateway.stop("interrupted", STOPPED_ON_REQUEST)

        def beat() -> None:
            if (room := Room.model_validate(client.perform(Renew(lease=lease, how_to_stop=True)))).stop:
                loop.call_soon_threadsafe(stop, room.grace)
            if embedded:
                client.start_prefect(wait=False)  # brings back one that was killed

        try:
            async with heartbeat(beat):
                await _run_flow(job, client, context, workers, pace)
        except BaseException as error:
            gateway.stop("interrupted", redact(str(error) or type(error).__name__))
            if not isinstance(error, Exception) or isinstance(error, BadInput):
                raise
        finally:
            if pace:
                pace.leave()
            await ledger.close()
            release(client, lease, gateway.stop_reason if workers else ending_of(client, lease, gateway.stop_reason))
    for warning in warnings_at_end(job):
        watcher.warning(warning)
    return lease, gateway.stop_reason


async def _run_flow(job: Job, client: HomeClient, context: RunContext, workers: int | None, pace: Pace | None) -> None:
    from redraft.flows.run import BATCH, Batch, run_flow

    lease = context.gateway.lease
    (row,) = client.rows("SELECT count(*) AS n FROM trials WHERE run = $run AND outcome IS NULL", {"run": lease.run})
    context.gateway.watcher.began(lease.run, row["n"])
    token = BATCH.set(Batch(context, client, row["n"], job.estimate, workers or 1, pace))
    try:
        state = await run_flow(job.suite.name, lease.run, return_state=True)
    finally:
        BATCH.reset(token)
    if state.name in ("Failed", "Crashed", "Cancelled"):
        await state.aresult()  # raises what went wrong
