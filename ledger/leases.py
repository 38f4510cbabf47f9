"""Who may write a run's trials.

A process claims a run and gets an epoch. It takes cohorts under that epoch, and every write of trial state
carries it. An epoch that has ended never comes back, so its unfinished trials are free for the next one.
"""

from dataclasses import dataclass

from redraft.contracts.errors import BadInput, LeaseLost
from redraft.ledger.books import Clock, timestamp
from redraft.ledger.database import Database
from redraft.ledger.operations import Lease
from redraft.ledger.processes import Holder, this_machine

# For holders on other machines only: a process on this one is looked up, however long it has been silent.
LEASE_SECONDS = 30


@dataclass
class _Tenure:
    holder: Holder
    renewed_at: float
    asked_to_stop: bool = False


class Leases:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._live = {
            Lease(run=row["run"], epoch=row["epoch"]): _Tenure(Holder.model_validate_json(row["holder"]), clock())
            for row in database.execute("SELECT run, epoch, holder FROM leases WHERE ended_at IS NULL")
        }

    def __contains__(self, lease: Lease) -> bool:
        return lease in self._live

    def runs(self) -> set[str]:
        return {lease.run for lease in list(self._live)}

    def held_by(self, holder: Holder) -> Lease | None:
        return next((lease for lease, tenure in self._live.items() if tenure.holder.id == holder.id), None)

    def claim(self, run: str, holder: Holder) -> Lease:
        for lease, tenure in self._live.items():
            if lease.run == run:
                where = f"process {tenure.holder.process.pid} on {tenure.holder.machine.split()[0]}"
                raise BadInput(f"Run {run} is already running, in {where}.")
        (row,) = self._database.execute("SELECT count(*) + 1 AS epoch FROM leases WHERE run = $run", {"run": run})
        lease, now = Lease(run=run, epoch=row["epoch"]), self._clock()
        claim = {**lease.model_dump(), "holder": holder.model_dump_json(), "claimed_at": timestamp(now)}
        self._database.insert("leases", [claim])
        self._live[lease] = _Tenure(holder, now)
        return lease

    def renew(self, lease: Lease) -> None:
        if lease not in self._live:
            raise LeaseLost(f"This process no longer holds run {lease.run}.")
        self._live[lease].renewed_at = self._clock()

    def ask_to_stop(self, run: str) -> None:
        if run not in self.runs():
            raise BadInput(f"Run {run} is not running.")
        for lease, tenure in self._live.items():
            tenure.asked_to_stop |= lease.run == run

    def is_stopping(self, run: str) -> bool:
        return any(tenure.asked_to_stop for lease, tenure in list(self._live.items()) if lease.run == run)

    def end(self, lease: Lease) -> None:
        self._database.execute(
            "UPDATE leases SET ended_at = $now::TIMESTAMP WHERE run = $run AND epoch = $epoch",
            {**lease.model_dump(), "now": timestamp(self._clock())},
        )
        del self._live[lease]

    def dead(self) -> list[Lease]:
        return [lease for lease, tenure in list(self._live.items()) if not self._lives(tenure)]

    def _lives(self, tenure: _Tenure) -> bool:
        if tenure.holder.machine == this_machine():
            return tenure.holder.process.find() is not None
        return self._clock() - tenure.renewed_at < LEASE_SECONDS
