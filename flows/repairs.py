"""The five repair subflows. Each runs only its target step; the cohort's round then runs whatever went stale."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar

from redraft.contracts.base import counted
from redraft.contracts.routes import RepairName
from redraft.flows.artifacts import Artifacts
from redraft.flows.plain_flow import plain_flow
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


def _account(trials: Sequence[LiveTrial], reasons: Counter[str]) -> str:
    lines = [f"- `{reason}`: {count:,}" for reason, count in reasons.most_common()]
    return "\n".join([f"{counted(len(trials), 'trial')}:", "", *lines])


@asynccontextmanager
async def _body(trials: Sequence[LiveTrial], reasons: Counter[str], view: str) -> AsyncIterator[Callable[[int], None]]:
    """`view` is the filter that shows this subflow's work on the run's page. Yields a way to count trials as done."""
    turn, cohort, done = _TURN.get(), COHORT.get(), 0
    page = cohort.client.page_url(f"/runs/{cohort.lease.run}?{view}#trials", with_key=False)
    artifacts = Artifacts(page, of_whole_run=False)
    artifacts.summarise(_account(trials, reasons))

    def count(more: int) -> None:
        nonlocal done
        done += more
        artifacts.note_progress(done, len(trials))

    turn.give_up()
    for trial in trials:
        trial.subflow_url = artifacts.url
    try:
        yield count
    finally:
        await artifacts.close()
    await turn.take()


def routed_to(cohort: Cohort, repair: RepairName) -> list[LiveTrial]:
    return [trial for trial in cohort.in_round if trial.repair and trial.repair.repair == repair]


def escalated(cohort: Cohort) -> list[LiveTrial]:
    return [trial for trial in cohort.in_round if trial.finish and trial.finish.outcome == "escalated"]


async def _repair(stage: Stage, name: RepairName, *, shows_old_output: bool, tells_all: bool = False) -> Stage:
    cohort = COHORT.get()
    trials = routed_to(cohort, name)
    classes = Counter(trial.repair.findings[0].failure for trial in trials if trial.repair and trial.repair.findings)
    async with _body(trials, classes, f"repair={name}") as count_done:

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
            count_done(1)

        cohort.shop.watcher.working(f"{name}, round {stage.round}")
        await for_each(trials, run)
    return stage.of(trials)


@plain_flow("regenerate", "regenerate" + _WHERE)
async def regenerate(stage: Stage) -> Stage:
    """Revises the last output against the findings."""
    return await _repair(stage, "regenerate", shows_old_output=True)


@plain_flow("rerun_step", "rerun_step" + _WHERE)
async def rerun_step(stage: Stage) -> Stage:
    """Runs the step afresh, from its inputs and the findings."""
    return await _repair(stage, "rerun_step", shows_old_output=False)


@plain_flow("replan", "replan" + _WHERE)
async def replan(stage: Stage) -> Stage:
    """Gives the plan step its old plan and the findings, those from downstream too."""
    return await _repair(stage, "replan", shows_old_output=True, tells_all=True)


@plain_flow("re_retrieve", "re_retrieve" + _WHERE)
async def re_retrieve(stage: Stage) -> Stage:
    """Searches again with the evidence, and merges unseen passages in with the old ones."""
    return await _repair(stage, "re_retrieve", shows_old_output=True)


@plain_flow("escalate", "escalate" + _WHERE)
async def escalate(stage: Stage) -> Stage:
    """Stores a review item with the best candidate and its findings. It spends nothing and waits for nobody."""
    cohort = COHORT.get()
    trials = escalated(cohort)
    reasons = Counter(trial.finish.reason for trial in trials if trial.finish)
    async with _body(trials, reasons, "outcome=escalated") as count_done:
        await cohort.save(trials)
        count_done(len(trials))
    return stage.of(trials)


SUBFLOWS: Mapping[RepairName, Subflow] = {
    "regenerate": regenerate,
    "rerun_step": rerun_step,
    "replan": replan,
    "re_retrieve": re_retrieve,
}
