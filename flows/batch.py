"""The run flow: it cuts a run into cohorts, and keeps enough of them going to fill every slot."""

import asyncio
import math
from contextvars import ContextVar

from prefect import State, flow
from prefect.states import Completed, Failed

from redraft.analysis.summary import summary
from redraft.contracts.money import Amount
from redraft.flows.admission import Admission
from redraft.flows.artifacts import Artifacts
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


class Batch:
    def __init__(self, shop: Workshop, client: HomeClient, lease: Lease, waiting: int, trial_guess: Amount) -> None:
        spec, options = shop.spec, shop.spec.options
        self._prepaid = first_round_costs(client, spec.parent) if spec.kind == "study" and spec.parent else {}
        self.shop = shop
        self.waiting = waiting
        """Trials that this process has not taken up."""
        self._client, self._lease, self._options = client, lease, options
        self._size = options.cohort or min(_LARGEST_COHORT, max(options.concurrency, math.ceil(waiting / 6)))
        self._admission = Admission(trial_guess)
        self._running: dict[asyncio.Task[None], Cohort] = {}
        self._taken = 0
        self._changed = asyncio.Event()
        self._subflow_turn = asyncio.Lock()

    async def run(self) -> None:
        client, run, artifacts = self._client, self._lease.run, Artifacts()
        artifacts.show_progress()
        artifacts.link_back(client.page_url(f"/runs/{run}", with_key=False))
        try:
            await asyncio.to_thread(client.perform, Renew(lease=self._lease, prefect_url=artifacts.url))
            await self._work(artifacts)
            artifacts.summarise(await asyncio.to_thread(summary, client, run))
        finally:
            await artifacts.close()

    async def _work(self, artifacts: Artifacts) -> None:
        total, finished = self.waiting, 0
        try:
            while await self._admit():
                await self._changed.wait()
                self._changed.clear()
                for ended in [task for task in self._running if task.done()]:
                    cohort = self._running.pop(ended)
                    ended.result()
                    costs = [trial.purse.spent for trial in cohort.trials if trial.finish]
                    self._admission.learn(costs)
                    finished += len(costs)
                artifacts.note_progress(finished, total)
        except BaseException as error:
            # The other cohorts' calls are paid for, so they get a moment to be stored.
            self.shop.gateway.stop("interrupted", self.shop.redact(str(error) or type(error).__name__))
            self.shop.gateway.abandon_calls(after_seconds=5)
            await asyncio.gather(*self._running, return_exceptions=True)
            raise

    async def _admit(self) -> bool:
        """Begins cohorts until there is work for every slot while each waits for its slowest call."""
        enough = max(3 * self._options.concurrency, 2 * self._size + 1)
        while self.waiting and not (self.shop.gateway.halt or self.shop.exhausted):
            begun = [t.purse.spent for cohort in self._running.values() for t in cohort.trials if t.is_active]
            if len(begun) >= enough or len(self._running) >= _MOST_COHORTS:
                break
            room = Room.model_validate(await asyncio.to_thread(self._client.perform, Renew(lease=self._lease)))
            allowed = self._admission.allows(room, begun, self.shop.gateway.largest_hold)
            # A trickle of tiny cohorts would cost more in Prefect than it gains.
            if not allowed or (begun and allowed < min(self._size, self.waiting, len(begun))):
                break
            cohort = await asyncio.to_thread(self._take, int(min(allowed, self._size)))
            self.waiting = self.waiting - len(cohort.trials) if cohort.trials else 0
            task = asyncio.create_task(run_cohort(cohort, self._changed.set))
            task.add_done_callback(lambda _: self._changed.set())
            self._running[task] = cohort
        return bool(self._running)

    def _take(self, size: int) -> Cohort:
        client, lease = self._client, self._lease
        self._taken += 1
        seqs = client.perform(TakeCohort(lease=lease, cohort=self._taken, size=size))
        calls = stored_calls(client, lease.run, seqs) if lease.epoch > 1 else {}
        spec = self.shop.spec
        # The verdicts that picked these trials for repair or for a study are not bought, or risked, a second time.
        judges_of = spec.parent if spec.kind in ("repair", "review", "study") and not spec.options.cache else None
        cache = cached_replies(client, lease.run, seqs, judges_of) if spec.options.cache or judges_of else {}
        trials = []
        for record in stored_trials(client, lease.run, seqs):
            purse = Purse(record.seq, record.case.id, record.trial, calls.get(record.seq, ()), cache)
            purse.prepaid = self._prepaid.get((record.case.id, record.trial), Amount())
            trials.append(LiveTrial(self.shop, record, purse))
        return Cohort(self._taken, self.shop, client, lease, trials, self._subflow_turn)


BATCH: ContextVar[Batch] = ContextVar("batch")


@flow(name="redraft run", flow_run_name="{suite} · {run}", retries=0, persist_result=False)
async def run_flow(suite: str, run: str) -> State[None]:
    """Takes every trial of a run through steps, checks, judges and repairs."""
    batch = BATCH.get()
    await batch.run()
    if halt := batch.shop.gateway.halt:
        return Failed(name=halt.status.capitalize(), message=halt.reason)
    if batch.waiting or batch.shop.exhausted:
        return Failed(name="Incomplete", message="The budget is used up.")
    return Completed()
