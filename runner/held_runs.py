"""The runs that this process works on together: opening what they need, holding their leases and ending them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from redraft.contracts.base import counted
from redraft.contracts.errors import BadInput
from redraft.contracts.records import GRACE_SECONDS
from redraft.contracts.watcher import Watcher
from redraft.engine.context import Connections, RunContext
from redraft.gateway.batches import Batches
from redraft.gateway.gateway import Gateway
from redraft.gateway.sharing import SharedReplies, Sharing
from redraft.ledger.client import HomeClient
from redraft.ledger.open_files import allow_open_files
from redraft.ledger.operations import Lease, LeaseStatus, Renew
from redraft.ledger.write_queue import WriteQueue
from redraft.planning.changes import warnings_at_end
from redraft.planning.job import Job
from redraft.runner.admission import CostForecast
from redraft.runner.interrupts import ASKED_TO_STOP, STOPPING, handling_interrupts
from redraft.runner.lease import end_runs, heartbeat, release, unfinished_trials
from redraft.runner.watchers import watcher_for

# For the connections to the home and to Prefect, the checks' processes, and the interpreter's own.
_OTHER_FILES = 96


class HeldRun:
    """One run whose lease this process holds."""

    def __init__(self, job: Job, context: RunContext) -> None:
        self.job, self.context, self.gateway = job, context, context.gateway
        self.lease = context.gateway.lease
        self.forecast = CostForecast(job.estimate.first_round)
        self.waiting = 0
        """How many of its trials no process has taken up."""
        self.is_released = False

    @property
    def may_begin_trials(self) -> bool:
        return not (self.gateway.stop_reason or self.context.exhausted)

    def stop_on_request(self, grace: int | None) -> None:
        """Calls in flight are given up after `grace` seconds. With None they are waited for."""
        if grace is not None:
            self.gateway.abandon_calls(grace)
        if not self.gateway.stop_reason:
            self.gateway.watcher.warning(ASKED_TO_STOP if grace is None else "Asked to stop at once.")
            self.gateway.stop("requested")


class HeldRuns(list[HeldRun]):
    """One run, or the runs of a group, which share a budget and their replies."""

    def __init__(self, client: HomeClient, watcher: Watcher, workers: int | None) -> None:
        self.client, self.watcher = client, watcher
        self.workers = workers
        """How many workers of a pool share the run. None where this process has all of it."""
        self.ledger = WriteQueue(client)
        self.replies = SharedReplies()

    @property
    def ids(self) -> list[str]:
        return [run.lease.run for run in self]

    def stop_for(self, error: BaseException) -> None:
        """Other trials' calls are paid for, so they get a moment to be stored."""
        for gateway in (run.gateway for run in self if not run.gateway.stop_reason):
            gateway.abandon_calls(GRACE_SECONDS)
            gateway.stop("fault", gateway.redact(str(error) or type(error).__name__))

    @asynccontextmanager
    async def stopping_on_error(self) -> AsyncIterator[None]:
        """A fault of the home, of Prefect or of Redraft becomes the reason for stopping, so a resume can go on."""
        try:
            yield
        except BadInput:
            raise
        except Exception as error:
            self.stop_for(error)

    def interrupt(self) -> None:
        """The first signal lets calls in flight end, and the second gives them up."""
        is_first = not all(run.gateway.stop_reason for run in self)
        if is_first:
            self.watcher.warning(STOPPING)
        for run in self:
            run.gateway.abandon_calls(GRACE_SECONDS if is_first else 0)
            run.gateway.stop("signal")

    def release(self, runs: Iterable[HeldRun]) -> None:
        """Ends their leases, once. A pool's worker says only how its own part ended, and its leader ends the run."""
        stops, stages = {}, set()
        for run in (run for run in runs if not run.is_released):
            run.is_released, stops[run.lease] = True, run.gateway.stop_reason
            if run.job.spec.group and not run.job.spec.variant:
                stages.add(run.lease)
        if self.workers:
            for lease, stop in stops.items():
                release(self.client, lease, stop)
        elif stops:
            end_runs(self.client, stops, stages)

    async def release_all(self) -> None:
        await self.ledger.close()
        self.release(self)


def _within_file_limit(jobs: Sequence[Job], watcher: Watcher) -> Sequence[Job]:
    """The jobs with fewer calls at once, if their connections cannot all be open. Stored runs keep what was asked."""
    asked, pools = jobs[0].spec.options.concurrency, 0
    for job in jobs:  # Each model and service keeps connections of its own, and so may users' code.
        pools += sum(not job.suite.models[name].in_process for name in job.spec.prices)
        pools += sum(bool(step.addresses() or step.asks_any_model or step.tool_names) for step in job.suite.steps)
    wanted = _OTHER_FILES + pools * asked
    if (limit := allow_open_files(wanted)) >= wanted or not pools:
        return jobs
    if (most := max(1, (limit - _OTHER_FILES) // pools)) < asked:
        watcher.warning(
            f"This process may have only {limit:,} files open, so it makes {counted(most, 'call')} at once and not "
            f"{asked:,}. A hard limit (`ulimit -Hn`) of {wanted:,} allows them all."
        )
    options = jobs[0].spec.options.model_copy(update={"concurrency": most})
    return [job.with_spec(options=options) for job in jobs]


@asynccontextmanager
async def holding(
    jobs: Sequence[Job],
    client: HomeClient,
    watcher: Watcher,
    get_lease: Callable[[int], Lease],
    workers: int | None = None,
    on_heartbeat: Callable[[], object] = lambda: None,
) -> AsyncIterator[HeldRuns]:
    """Opens the jobs' connections, and holds their runs until the block ends. `get_lease` takes a job's index."""
    runs, loop = HeldRuns(client, watcher, workers), asyncio.get_running_loop()

    def beat() -> None:
        for run in [run for run in runs if not run.is_released]:
            if (room := LeaseStatus.model_validate(client.perform(Renew(lease=run.lease)))).stop:
                loop.call_soon_threadsafe(run.stop_on_request, room.grace)
        on_heartbeat()

    async with AsyncExitStack() as stack:
        opened = []
        for job in _within_file_limit(jobs, watcher):
            connections = Connections(job.suite, job.spec, job.loaded.folder, watcher, job.redactor())
            stack.push_async_callback(connections.aclose)
            opened.append((job, connections))
        await stack.enter_async_context(jobs[0].resources.lifespan(watcher.warning))
        try:
            async with heartbeat(beat):
                for index, (job, connections) in enumerate(opened):
                    lease, options = get_lease(index), job.spec.options
                    client.watchdog.waits_long = True
                    gateway = Gateway(
                        runs.ledger, lease, options.concurrency, watcher_for(job, watcher), job.redactor()
                    )
                    context = RunContext(job.suite, job.spec, job.resources, connections, gateway)
                    runs.append(HeldRun(job, context))
                    if options.batch:
                        batches = Batches.opened(client, lease, gateway, job.waits)
                        gateway.batches = await stack.enter_async_context(batches)
                    elif job.spec.group and len(jobs) > 1:
                        gateway.sharing = Sharing(runs.replies, job.spec.group.step_hashes)
                waiting = unfinished_trials(client, runs.ids)
                for run in runs:
                    run.waiting = waiting[run.lease.run]
                with handling_interrupts(runs.interrupt):
                    watcher.began(runs.ids[0], waiting.total())
                    yield runs
        except BaseException as error:
            runs.stop_for(error)
            raise
        finally:
            await runs.release_all()
    for warning in dict.fromkeys(warning for job in jobs for warning in warnings_at_end(job)):
        watcher.warning(warning)
