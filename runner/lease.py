"""Holding a run: claiming it, keeping the lease, and saying how it ended."""

import asyncio
import json
import math
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from redraft.analysis.shared_sql import AT_TENANTS_CAP, UNFINISHED
from redraft.contracts.base import counted
from redraft.contracts.errors import HomeUnavailable, LeaseLost
from redraft.contracts.money import NANO, dollars
from redraft.contracts.stops import ASKED_FOR, StopReason
from redraft.contracts.tenants import tenant_of
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import AddCases, BeginRun, ClaimRun, EndLease, KeepDocument, Lease, LeaseStatus, Renew
from redraft.ledger.processes import Holder
from redraft.ledger.reader import AMONG
from redraft.ledger.recall import in_parts
from redraft.planning.job import Job, new_run_id

_HEARTBEAT_SECONDS = 2
_LARGEST_HOLD = (
    "SELECT [max(held_nanousd), max(held_tokens)] AS hold, [sum(nanousd), sum(tokens)] AS spent "
    "FROM charges WHERE run = $run"
)


def claim(client: HomeClient, job: Job, run: str | None) -> Lease:
    client.require_current_format()
    if run:
        return Lease.model_validate(client.perform(ClaimRun(run=run, holder=Holder.here(), budget=job.spec.budget)))
    group = job.spec.group
    run = group.id if group and group.number == 1 else new_run_id()
    rows, sent = ((case.id, json.dumps(case.fields, ensure_ascii=False)) for case in job.cases), 0
    for cases in in_parts(rows, lambda row: len(row[1]), math.inf):
        if sent + len(cases) < len(job.cases):  # the last part goes with the run
            client.perform(AddCases(run=run, sent=sent, cases=cases))
            sent += len(cases)
    begin = BeginRun(
        run=run,
        spec=job.spec,
        holder=Holder.here(),
        sent=sent,
        cases=cases,
        order=job.order(),
        tenants={at: tenant for at, case in enumerate(job.cases) if (tenant := tenant_of(job.suite, case))},
        decisions=job.decisions,
    )
    lease = Lease.model_validate(client.perform(begin))
    for kind, body in job.documents.items():
        client.perform(KeepDocument(id=f"{run} {kind}", kind=kind, key=run, body=body))
    return lease


@asynccontextmanager
async def heartbeat(beat: Callable[[], None]) -> AsyncIterator[None]:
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


def unfinished_trials(client: HomeClient, runs: Sequence[str]) -> Counter[str]:
    """By run, how many trials have no outcome."""
    query = f"SELECT run, count(*) AS n FROM trials WHERE {AMONG} AND outcome IS NULL GROUP BY run"
    return Counter({row["run"]: row["n"] for row in client.rows(query, {"runs": runs})})


def _out_of_budget(client: HomeClient, lease: Lease, trials: int) -> StopReason:
    to_go = counted(trials, "trial")
    stop = StopReason("out_of_budget", to_go)
    with suppress(LeaseLost):  # whoever has the run now says how it ends
        room = LeaseStatus.model_validate(client.perform(Renew(lease=lease)))
        (calls,) = client.rows(_LARGEST_HOLD, {"run": lease.run})
        for left, hold, spent, in_money in zip(room.left, calls["hold"], calls["spent"], (True, False), strict=True):
            # With more than a tenth of the budget left, "ran out" would mislead.
            if left and hold and left > (left + spent) / 10 and hold > left / 2:
                needs, has = (dollars(n / NANO) if in_money else f"{n:,} tokens" for n in (hold, left))
                detail = f"a call reserves up to {needs} for its prompt and `max_tokens`, and {has} is left"
                if hold <= left:
                    detail += ", which is too little for that and a trial's other calls"
                stop = StopReason("hold_too_large", f"with {to_go} to go: {detail}")
        if room.period:
            return StopReason("day_cap" if room.period == "day" else "month_cap", stop.reason)
    return stop


def _asked_to_stop(client: HomeClient, lease: Lease, stop: StopReason | None) -> StopReason | None:
    """The stop that a person asked for, if any. A request may have come since the last heartbeat."""
    if stop and stop.code in ASKED_FOR:
        return stop
    with suppress(LeaseLost):
        if LeaseStatus.model_validate(client.perform(Renew(lease=lease))).stop:
            return StopReason("requested")
    return None


def end_runs(client: HomeClient, stops: Mapping[Lease, StopReason | None], stages: Collection[Lease] = ()) -> None:
    """Ends these leases, and with them their runs. A run is finished once all of its trials have a result.

    The `stages` are runs of an experiment, which would go on to its next run. So they keep a stop that came too late.
    """
    query = (
        f"SELECT run, count(*) FILTER (outcome = 'error') AS errors, count(*) FILTER {UNFINISHED} AS unfinished, "
        f"count(*) FILTER {AT_TENANTS_CAP} AS capped, count(DISTINCT tenant) FILTER {AT_TENANTS_CAP} AS tenants "
        f"FROM trials WHERE {AMONG} GROUP BY run"
    )
    counts = {row["run"]: row for row in client.rows(query, {"runs": [lease.run for lease in stops]})}
    for lease, stop in stops.items():
        left, ending = counts.get(lease.run, {}), None
        if left.get("capped") and left["capped"] == left["unfinished"]:
            to_go = f"{counted(left['capped'], 'trial')} of {counted(left['tenants'], 'tenant')}"
            ending = stop or StopReason("tenant_cap", to_go)
        elif left.get("unfinished"):
            ending = stop or _out_of_budget(client, lease, left["unfinished"])
        elif left.get("errors"):
            ending = stop or StopReason("trial_errors", counted(left["errors"], "trial"))
        asked = _asked_to_stop(client, lease, stop) if lease in stages else None
        release(client, lease, asked or ending)


def release(client: HomeClient, lease: Lease, ending: StopReason | None) -> None:
    client.perform(EndLease(lease=lease, stop=ending))
