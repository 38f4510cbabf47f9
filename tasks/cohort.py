"""Trials that go through Prefect's graph together."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from pydantic import BaseModel

from redraft.ledger.client import HomeClient
from redraft.ledger.operations import Lease, SaveTrials
from redraft.tasks.live import LiveTrial
from redraft.tasks.workshop import Workshop


class Stage(BaseModel):
    """All that Prefect is given. Each task returns a new one, and Prefect draws an edge to whatever takes it."""

    run: str
    cohort: int
    round: int
    trials: int

    def of(self, trials: Sequence[LiveTrial]) -> "Stage":
        return self.model_copy(update={"trials": len(trials)})


@dataclass
class Cohort:
    number: int
    shop: Workshop
    client: HomeClient
    lease: Lease
    trials: list[LiveTrial]
    subflow_turn: asyncio.Lock
    """Shared by a run's cohorts."""
    in_round: list[LiveTrial] = field(default_factory=list)

    async def save(self, trials: Sequence[LiveTrial]) -> None:
        if trials:
            ask = SaveTrials(lease=self.lease, updates=[trial.take_update() for trial in trials])
            await asyncio.to_thread(self.client.perform, ask)


COHORT: ContextVar[Cohort] = ContextVar("cohort")
"""How a task finds its trials, which are too large and too private to be its parameters."""


async def for_each(trials: Iterable[LiveTrial], work: Callable[[LiveTrial], Awaitable[None]]) -> None:
    await asyncio.gather(*map(work, trials))
