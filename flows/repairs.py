"""The five repair subflows. Each runs only its target step; the cohort's round then runs whatever went stale."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar

from prefect import flow

from redraft.contracts.routes import RepairName
from redraft.tasks.cohort import COHORT, Cohort, Stage, for_each
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.brief import Brief
from redraft.tasks.steps.running import run_step

Subflow = Callable[[Stage], Awaitable[Stage]]

_WHERE = " · cohort {stage.cohort} round {stage.round}"


class _Turn:
    """Subflows that start or end together queue on SQLite's lock, so they take turns at both and overlap between."""

    def __init__(self, lock: asyncio.Lock) -> None:
        self._lock = lock
        self._held = False

    async def take(self) -> None:
        self._held = await self._lock.acquire()

    def give_up(self) -> None:
        if self._held:
            self._held = False
            self._lock.release()


_TURN: ContextVar[_Turn] = ContextVar("turn")


async def call_subflow(subflow: Subflow, stage: Stage) -> Stage:
    turn = _Turn(COHORT.get().subflow_turn)
    token = _TURN.set(turn)
    try:
        await turn.take()
        return await subflow(stage)
    finally:
        turn.give_up()
        _TURN.reset(token)


@asynccontextmanager
async def _body() -> AsyncIterator[Cohort]:
    turn = _TURN.get()
    turn.give_up()
    yield COHORT.get()
    await turn.take()


def routed_to(cohort: Cohort, repair: RepairName) -> list[LiveTrial]:
    return [trial for trial in cohort.in_round if trial.repair and trial.repair.repair == repair]


def escalated(cohort: Cohort) -> list[LiveTrial]:
    return [trial for trial in cohort.in_round if trial.finish and trial.finish.outcome == "escalated"]


async def _repair(stage: Stage, name: RepairName, *, shows_old_output: bool, tells_all: bool = False) -> Stage:
    async with _body() as cohort:

        async def run(trial: LiveTrial) -> None:
            repair = trial.repair
            assert repair
            downstream = {repair.step, *cohort.shop.suite.graph.downstream(repair.step)} if tells_all else set()
            others = [finding for finding in repair.others if finding.step in downstream]
            notes = [finding.note() for finding in (*repair.findings, *others)]
            # An agent goes on from its faulty call, so it needs the calls before that one.
            is_agent = cohort.shop.suite.graph.steps[repair.step].kind == "agent"
            previous = trial.outputs.get(repair.step) if shows_old_output or is_agent else None
            await run_step(cohort.shop, trial, repair.step, Brief(name, notes, previous))

        cohort.shop.watcher.working(f"{name}, round {stage.round}")
        trials = routed_to(cohort, name)
        await for_each(trials, run)
    return stage.of(trials)


@flow(name="regenerate", flow_run_name="regenerate" + _WHERE, retries=0, persist_result=False)
async def regenerate(stage: Stage) -> Stage:
    """Revises the last output against the findings."""
    return await _repair(stage, "regenerate", shows_old_output=True)


@flow(name="rerun_step", flow_run_name="rerun_step" + _WHERE, retries=0, persist_result=False)
async def rerun_step(stage: Stage) -> Stage:
    """Runs the step afresh, from its inputs and the findings."""
    return await _repair(stage, "rerun_step", shows_old_output=False)


@flow(name="replan", flow_run_name="replan" + _WHERE, retries=0, persist_result=False)
async def replan(stage: Stage) -> Stage:
    """Gives the plan step its old plan and the findings, those from downstream too."""
    return await _repair(stage, "replan", shows_old_output=True, tells_all=True)


@flow(name="re_retrieve", flow_run_name="re_retrieve" + _WHERE, retries=0, persist_result=False)
async def re_retrieve(stage: Stage) -> Stage:
    """Searches again with the evidence, and merges unseen passages in with the old ones."""
    return await _repair(stage, "re_retrieve", shows_old_output=True)


@flow(name="escalate", flow_run_name="escalate" + _WHERE, retries=0, persist_result=False)
async def escalate(stage: Stage) -> Stage:
    """Stores a review item with the best candidate and its findings. It spends nothing and waits for nobody."""
    async with _body() as cohort:
        trials = escalated(cohort)
        await cohort.save(trials)
    return stage.of(trials)


SUBFLOWS: Mapping[RepairName, Subflow] = {
    "regenerate": regenerate,
    "rerun_step": rerun_step,
    "replan": replan,
    "re_retrieve": re_retrieve,
}
