"""The run flow: it takes a run's trials in cohorts, and keeps enough of them going to fill every slot."""

import asyncio
import math
from contextlib import suppress
from contextvars import ContextVar

from prefect import State
from prefect.states import Completed, Failed

from redraft.analysis.summary import summary
from redraft.engine.context import RunContext
from redraft.engine.state import Trial
from redraft.flows.admission import Admission
from redraft.flows.artifacts import Artifacts, summary_table
from redraft.flows.cohort import Cohort
from redraft.flows.lockstep import Pace
from redraft.flows.plain_flow import plain_flow
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import Renew, Room, TakeCohort
from redraft.planning.estimate import Estimate
from redraft.planning.trials import load_trials

_LARGEST_COHORT = 250
_COHORT_BYTES = 16 * 2**20
_MOST_COHORTS = 64
_LOOK_AGAIN_SECONDS = 1


class Batch:
    def __init__(
        self,
        run: RunContext,
        client: HomeClient,
        waiting: int,
        estimate: Estimate,
        workers: int,
        pace: Pace | None = None,
    ) -> None:
        options = run.spec.options
        self.context = run
        self.waiting = waiting
        """Trials that no process has taken up."""
        self._client, self._lease = client, run.gateway.lease
        self._page = client.page_url(f"/runs/{self._lease.run}", with_key=False)
        largest = min(_LARGEST_COHORT, 1 + _COHORT_BYTES // max(1, estimate.case_bytes))
        self._size = options.cohort or min(largest, max(options.concurrency, math.ceil(waiting / 4 / workers)))
        self._enough = math.inf if options.batch else 3 * options.concurrency
        if workers > 1:  # the first to start must leave work for the others
            part = max(1, math.ceil(waiting / workers))
            self._size, self._enough = options.cohort or min(self._size, part), min(self._enough, part)
        self._pooled = False
        self._elsewhere = 0
        """Trials in other workers' hands. They come free if their worker dies."""
        self._pace = pace
        self._admission = pace.admission if pace else Admission(estimate.first_round)
        self._cohorts: set[asyncio.Task[None]] = set()
        self._active: set[Trial] = pace.active if pace else set()
        self._taken = self._finished = 0
        self._changed = pace.changed if pace else asyncio.Event()
        self._subflow_turn = asyncio.Lock()

    async def run(self) -> None:
        artifacts = Artifacts(self._page, of_whole_run=True)
        try:
            await self._look(artifacts.url)
            await self._work(artifacts)
            artifacts.summarise(summary_table(await asyncio.to_thread(summary, self._client, self._lease.run)))
        finally:
            await artifacts.close()

    async def _work(self, artifacts: Artifacts) -> None:
        total = self.waiting
        try:
            while await self._admit():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_AGAIN_SECONDS if self._pooled else None):
                        await self._changed.wait()
                self._changed.clear()
                for ended in [task for task in self._cohorts if task.done()]:
                    self._cohorts.remove(ended)
                    ended.result()
                unfinished = self.waiting + self._elsewhere + len(self._active)
                artifacts.note_progress(total - unfinished if self._pooled else self._finished, total)
        except BaseException as error:
            self._stop(error)
            await asyncio.gather(*self._cohorts, return_exceptions=True)
            raise

    def _stop(self, error: BaseException) -> None:
        """Other trials' calls are paid for, so they get a moment to be stored."""
        gateway = self.context.gateway
        if not gateway.stop_reason:
            gateway.abandon_calls(after_seconds=5)
        gateway.stop("interrupted", gateway.redact(str(error) or type(error).__name__))

    def _ended(self, trial: Trial, error: BaseException | None) -> None:
        if error:
            self._stop(error)
        self._active.remove(trial)
        self._admission.ended(trial)
        self._finished += bool(trial.finish)
        self._changed.set()
        if self._pace:
            self._pace.ended(trial)

    async def _admit(self) -> bool:
        """Begins cohorts until there is work for every slot. False once all have ended."""
        gateway = self.context.gateway
        while (self.waiting or self._pooled) and not (gateway.stop_reason or self.context.exhausted):
            if len(self._active) >= self._enough or len(self._cohorts) >= _MOST_COHORTS:
                break
            # In this order, so that a trial which ends meanwhile is counted twice and never missed.
            begun = [trial.calls.spent for trial in self._active]
            if self._pace:
                affordable: float = await self._pace.allows(self._look, gateway.largest_hold, self._size)
                if not affordable:
                    return bool(self._cohorts) or self._pace.others_are_busy
            else:
                affordable = self._admission.allows(await self._look(), begun, gateway.largest_hold)
            allowed = min(affordable - self._elsewhere, self.waiting)
            # Many tiny cohorts would cost more in Prefect than they gain.
            if allowed <= 0 or (not self._pace and allowed < min(self._size, self.waiting, len(begun))):
                return bool(self._cohorts or self._elsewhere)
            trials = await asyncio.to_thread(self._take, int(min(allowed, self._size)), affordable)
            self.waiting = self.waiting - len(trials) if trials else 0
            if trials:  # or another worker was quicker
                self._active.update(trials)
                self._admission.began(trials)
                if self._pace:
                    self._pace.took(trials)
                task = asyncio.create_task(Cohort(self._taken, trials, self._page, self._subflow_turn).run(self._ended))
                task.add_done_callback(lambda _: self._changed.set())
                self._cohorts.add(task)
        return bool(self._cohorts)

    async def _look(self, prefect_url: str | None = None) -> Room:
        renew = Renew(lease=self._lease, prefect_url=prefect_url)
        room = Room.model_validate(await asyncio.to_thread(self._client.perform, renew))
        if room.backlog:
            self._pooled, self.waiting, self._elsewhere = True, room.backlog.free, room.backlog.elsewhere
        return room

    def _take(self, size: int, affordable: float) -> list[Trial]:
        self._taken += 1
        shared = int(affordable) if self._pooled and affordable < math.inf else None
        seqs = self._client.perform(TakeCohort(lease=self._lease, cohort=self._taken, size=size, affordable=shared))
        return load_trials(self._client, self.context, seqs)


BATCH: ContextVar[Batch] = ContextVar("batch")


@plain_flow("redraft run", "{suite} · {run}")
async def run_flow(suite: str, run: str) -> State[None]:
    """Takes every trial of a run through steps, checks, judges and repairs."""
    batch = BATCH.get()
    await batch.run()
    if stopped := batch.context.gateway.stop_reason:
        return Failed(name=stopped.status.capitalize(), message=stopped.reason)
    if batch.waiting or batch.context.exhausted:
        return Failed(name="Incomplete", message="The budget is used up.")
    return Completed()
