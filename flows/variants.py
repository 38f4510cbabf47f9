"""Working on all the variants of a matrix at once, in this process or on a pool."""

from collections.abc import Sequence
from functools import partial

from redraft.contracts.money import Amount
from redraft.contracts.trial import Finish, Repair
from redraft.contracts.watcher import Watcher
from redraft.flows.interrupts import all_interruptible
from redraft.flows.launch import work
from redraft.flows.lease import claim
from redraft.flows.lockstep import Lockstep, Pace
from redraft.flows.prefect_server import import_flows, prefect_server
from redraft.ledger.client import HomeClient
from redraft.planning.job import Job


class _OfVariant(Watcher):
    """Tells of one variant as a part of the whole, which begins once."""

    def __init__(self, whole: Watcher, job: Job, trials: int | None) -> None:
        self._whole, self._trials = whole, trials
        self._name = job.spec.variant.name if job.spec.variant else ""

    def preparing(self, what: str) -> None:
        if self._trials is not None:
            self._whole.preparing(what)

    def began(self, run: str, trials: int) -> None:
        if self._trials is not None:
            self._whole.began(run, self._trials)

    def working(self, what: str) -> None:
        self._whole.working(what)

    def charged(self, amount: Amount) -> None:
        self._whole.charged(amount)

    def repairing(self, case: str, repair: Repair) -> None:
        self._whole.repairing(f"{case} ({self._name})", repair)

    def finished(self, case: str, finish: Finish) -> None:
        self._whole.finished(f"{case} ({self._name})", finish)

    def warning(self, message: str) -> None:
        self._whole.warning(message)


def _to_do(client: HomeClient, job: Job, run: str | None) -> Sequence[int]:
    if run is None:
        return range(len(job.order()))
    query = "SELECT seq FROM trials WHERE run = $run AND (outcome IS NULL OR resumable)"
    return [row["seq"] for row in client.rows(query, {"run": run})]


async def work_on_variants(
    jobs: Sequence[Job], client: HomeClient, watcher: Watcher, runs: Sequence[str] | None
) -> str:
    """Begins them, or goes on with `runs`. Returns the first one's id."""
    ids: Sequence[str | None] = runs or [None] * len(jobs)
    seqs = [_to_do(client, job, run) for job, run in zip(jobs, ids, strict=True)]
    watchers = [_OfVariant(watcher, job, None if n else sum(map(len, seqs))) for n, job in enumerate(jobs)]
    if jobs[0].pool:
        import_flows()
        from redraft.flows.pool.leader import lead

        with prefect_server(client):
            return (await all_interruptible(list(map(lead, jobs, [client] * len(jobs), watchers, ids))))[0]

    async def one(job: Job, own: Watcher, run: str | None, pace: Pace) -> str:
        try:
            lease, _ = await work(job, client, own, partial(claim, client, job, run), pace=pace)
        finally:
            pace.leave()
        return lease.run

    lockstep = Lockstep()
    paces = [lockstep.join(job.estimate.first_round, each) for job, each in zip(jobs, seqs, strict=True)]
    async with jobs[0].resources.lifespan(watcher.warning):
        return (await all_interruptible(list(map(one, jobs, watchers, ids, paces))))[0]
