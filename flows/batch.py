"""The run flow: it cuts a run into cohorts, and keeps enough of them going to fill every slot."""

import asyncio
import math
from contextlib import suppress
from contextvars import ContextVar

from prefect import State
from prefect.states import Completed, Failed

from redraft.analysis.summary import summary
from redraft.contracts.money import Amount
from redraft.flows.admission import Admission
from redraft.flows.artifacts import Artifacts, summary_table
from redraft.flows.changes import FROM_STORED_OUTPUTS
from redraft.flows.plain_flow import plain_flow
from redraft.flows.rounds import run_cohort
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import Lease, Renew, Room, TakeCohort
from redraft.ledger.recall import cached_replies, first_round_costs, stored_calls, stored_trials
from redraft.tasks.cohort import Cohort
from redraft.tasks.live import LiveTrial
from redraft.tasks.purse import Purse
from redraft.tasks.workshop import Workshop

_LARGEST_COHORT = 250
_MOST_COHORTS = 64
_LOOK_AGAIN_SECONDS = 1


class Batch:
    def __init__(
        self, shop: Workshop, client: HomeClient, lease: Lease, waiting: int, trial_guess: Amount, workers: int = 1
    ) -> None:
        spec, options = shop.spec, shop.spec.options
        self._prepaid = first_round_costs(client, spec.parent) if spec.kind == "study" and spec.parent else {}
        self.shop = shop
        self.waiting = waiting
        """Trials that no process has taken up."""
        self._client, self._lease = client, lease
        self._size = options.cohort or min(_LARGEST_COHORT, max(options.concurrency, math.ceil(waiting / 4 / workers)))
        self._enough = max(3 * options.concurrency, 2 * self._size + 1)
        if workers > 1:  # the first to start must leave work for the others
            part = max(1, math.ceil(waiting / workers))
            self._size, self._enough = options.cohort or min(self._size, part), min(self._enough, part)
        self._pooled = False
        self._elsewhere = 0
        """Trials in other workers' hands. They come free if their worker dies."""
        self._admission = Admission(trial_guess)
        self._running: dict[asyncio.Task[None], Cohort] = {}
        self._taken = 0
        self._changed = asyncio.Event()
        self._subflow_turn = asyncio.Lock()

    async def run(self) -> None:
        client, run = self._client, self._lease.run
        artifacts = Artifacts(client.page_url(f"/runs/{run}", with_key=False), of_whole_run=True)
        try:
            await self._look(artifacts.url)
            await self._work(artifacts)
            artifacts.summarise(summary_table(await asyncio.to_thread(summary, client, run)))
        finally:
            await artifacts.close()

    async def _work(self, artifacts: Artifacts) -> None:
        total, finished = self.waiting, 0
        try:
            while await self._admit():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _LOOK_AGAIN_SECONDS if self._pooled else None)
                self._changed.clear()
                for ended in [task for task in self._running if task.done()]:
                    cohort = self._running.pop(ended)
                    ended.result()
                    costs = [trial.purse.spent for trial in cohort.trials if trial.finish]
                    self._admission.learn(costs)
                    finished += len(costs)
                artifacts.note_progress(total - self._unfinished if self._pooled else finished, total)
        except BaseException as error:
            # The other cohorts' calls are paid for, so they get a moment to be stored.
            self.shop.gateway.stop("interrupted", self.shop.redact(str(error) or type(error).__name__))
            self.shop.gateway.abandon_calls(after_seconds=5)
            await asyncio.gather(*self._running, return_exceptions=True)
            raise

    @property
    def _unfinished(self) -> int:
        return self.waiting + self._elsewhere + sum(len(cohort.trials) for cohort in self._running.values())

    async def _admit(self) -> bool:
        """Begins cohorts until there is work for every slot while each waits for its slowest call."""
        while (self.waiting or self._pooled) and not (self.shop.gateway.halt or self.shop.exhausted):
            begun = [t.purse.spent for cohort in self._running.values() for t in cohort.trials if t.is_active]
            if len(begun) >= self._enough or len(self._running) >= _MOST_COHORTS:
                break
            affordable = self._admission.allows(await self._look(), begun, self.shop.gateway.largest_hold)
            allowed = min(affordable - self._elsewhere, self.waiting)
            # A trickle of tiny cohorts would cost more in Prefect than it gains.
            if allowed <= 0 or allowed < min(self._size, self.waiting, len(begun)):
                return bool(self._running or self._elsewhere)
            cohort = await asyncio.to_thread(self._take, int(min(allowed, self._size)), affordable)
            self.waiting = self.waiting - len(cohort.trials) if cohort.trials else 0
            if cohort.trials:  # or another worker was quicker
                task = asyncio.create_task(run_cohort(cohort, self._changed.set))
                task.add_done_callback(lambda _: self._changed.set())
                self._running[task] = cohort
        return bool(self._running)

    async def _look(self, prefect_url: str | None = None) -> Room:
        renew = Renew(lease=self._lease, prefect_url=prefect_url)
        room = Room.model_validate(await asyncio.to_thread(self._client.perform, renew))
        if room.backlog:
            self._pooled, self.waiting, self._elsewhere = True, room.backlog.free, room.backlog.elsewhere
        return room

    def _take(self, size: int, affordable: float) -> Cohort:
        client, lease = self._client, self._lease
        self._taken += 1
        shared = int(affordable) if self._pooled and affordable < math.inf else None
        seqs = client.perform(TakeCohort(lease=lease, cohort=self._taken, size=size, affordable=shared))
        calls = stored_calls(client, lease.run, seqs) if lease.epoch > 1 else {}
        spec = self.shop.spec
        # A verdict on a stored output is not paid for, or risked, a second time.
        judges_of = spec.parent if spec.kind in FROM_STORED_OUTPUTS and not spec.options.cache else None
        cache = cached_replies(client, lease.run, seqs, judges_of) if spec.options.cache or judges_of else {}
        trials = []
        for record in stored_trials(client, lease.run, seqs):
            purse = Purse(record.seq, record.case.id, record.trial, calls.get(record.seq, ()), cache)
            purse.prepaid = self._prepaid.get((record.case.id, record.trial), Amount())
            trials.append(LiveTrial(self.shop, record, purse))
        return Cohort(self._taken, self.shop, client, lease, trials, self._subflow_turn)


BATCH: ContextVar[Batch] = ContextVar("batch")


@plain_flow("redraft run", "{suite} · {run}")
async def run_flow(suite: str, run: str) -> State[None]:
    """Takes every trial of a run through steps, checks, judges and repairs."""
    batch = BATCH.get()
    await batch.run()
    if halt := batch.shop.gateway.halt:
        return Failed(name=halt.status.capitalize(), message=halt.reason)
    if batch.waiting or batch.shop.exhausted:
        return Failed(name="Incomplete", message="The budget is used up.")
    return Completed()
