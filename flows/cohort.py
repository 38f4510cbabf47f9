"""The Prefect driver. A cohort's trials share one task or subflow for each stage of each round.

That task stays open while any of them may still come. Each trial's work runs in it on arrival, so none waits for
another, and Prefect's cost is for each cohort and not for each case.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context, copy_context
from uuid import UUID

from prefect.client.schemas.objects import State, StateDetails
from prefect.context import FlowRunContext, TaskRunContext
from prefect.states import Completed

from redraft.contracts.base import counted
from redraft.engine.state import Trial
from redraft.engine.trial import Stage, run_trial
from redraft.flows.artifacts import Artifacts
from redraft.flows.repairs import SUBFLOWS
from redraft.gateway.tracing import under_current_span
from redraft.tasks.stages import SERVE, TASKS

_LABELS = {
    "step": "step {}",
    "checks": "checks on {}",
    "judge": "judge {}",
    "holdout": "held-out checks",
    "fix": "fix",
    "repair": "{}",
}


class _OpenStage:
    """One task or subflow."""

    def __init__(self, cohort: "Cohort", stage: Stage, after: set["_OpenStage"], expected: set[Trial]) -> None:
        self._cohort, self._stage, self._expected = cohort, stage, expected
        self._context: asyncio.Future[Context] = asyncio.get_running_loop().create_future()
        self._all_came = asyncio.Event()
        self._reasons: Counter[str] = Counter()
        self._arrived = self._done = 0
        self._artifacts: Artifacts | None = None
        self._has_turn = False
        self.task_run: UUID | None = None
        # Prefect draws an edge from each of these states. The tasks are still open, but this trial's part has ended.
        details = [StateDetails(task_run_id=each.task_run) for each in after]
        self.ended = asyncio.create_task(self._call([Completed(data=0, state_details=each) for each in details]))

    async def _call(self, edges: Sequence[State[int]]) -> None:
        SERVE.set(self._serve)
        stage, cohort = self._stage, self._cohort
        try:
            if stage.kind == "repair":
                # Subflows that start or end together queue on SQLite's lock, so they take turns at both.
                self._has_turn = await cohort.subflow_turn.acquire()
                subflow: Callable[..., Awaitable[int]] = SUBFLOWS[stage.name]
                await subflow(cohort.number, stage.round, wait_for=edges)
            else:
                await TASKS[stage.kind](stage.name, cohort.number, stage.round, wait_for=edges)
        except BaseException as error:
            if not self._context.done():
                self._context.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
            raise
        finally:
            if self._has_turn:
                cohort.subflow_turn.release()

    async def _serve(self) -> int:
        """The body of the task or subflow."""
        stage, cohort = self._stage, self._cohort
        cohort.working(f"{_LABELS[stage.kind].format(stage.name)}, round {stage.round}")
        if stage.kind == "repair":
            flow = FlowRunContext.get()
            assert flow and flow.flow_run
            view = "outcome=escalated" if stage.name == "escalate" else f"repair={stage.name}"
            self.task_run = flow.flow_run.id
            self._artifacts = Artifacts(f"{cohort.page}?{view}#trials", of_whole_run=False)
            self._has_turn = False
            cohort.subflow_turn.release()
        elif task := TaskRunContext.get():
            self.task_run = task.task_run.id
        self._context.set_result(copy_context())
        await self._all_came.wait()
        if self._artifacts:
            lines = [f"- `{reason}`: {count:,}" for reason, count in self._reasons.most_common()]
            self._artifacts.summarise("\n".join([f"{counted(self._arrived, 'trial')}:", "", *lines]))
            await self._artifacts.close()
            self._has_turn = await cohort.subflow_turn.acquire()
        return self._arrived

    async def run(self, trial: Trial, work: Callable[[], Awaitable[None]]) -> None:
        self._arrived += 1
        context = await asyncio.shield(self._context)
        if self._artifacts:
            trial.subflow_url = self._artifacts.url
            findings = trial.repair.findings[:1] if trial.repair else ()
            self._reasons.update([trial.finish.reason] if trial.finish else [each.failure for each in findings])
        await context.copy().run(asyncio.ensure_future, work())
        self._done += 1
        if self._artifacts:
            self._artifacts.note_progress(self._done, self._arrived)
        self.stop_expecting(trial)

    def stop_expecting(self, trial: Trial) -> None:
        self._expected.discard(trial)
        if not self._expected:
            self._all_came.set()


class Cohort:
    def __init__(self, number: int, trials: Sequence[Trial], page: str, subflow_turn: asyncio.Lock) -> None:
        self.number, self.page, self.subflow_turn = number, page, subflow_turn
        self.working = trials[0].run.gateway.watcher.working
        self.rounds = dict.fromkeys(trials, 0)
        """The round that each unfinished trial has reached."""
        self._stages: dict[Stage, _OpenStage] = {}
        self._latest: dict[Trial, set[_OpenStage]] = {trial: set() for trial in trials}

    async def run(self, ended: Callable[[Trial, BaseException | None], None]) -> None:
        async def follow(trial: Trial) -> None:
            try:
                await run_trial(trial, self._drive)
            except BaseException as error:
                ended(trial, error)
                raise
            else:
                ended(trial, None)
            finally:
                del self.rounds[trial], self._latest[trial]
                for opened in self._stages.values():
                    opened.stop_expecting(trial)

        results = await asyncio.gather(*map(follow, self.rounds), return_exceptions=True)
        results += await asyncio.gather(*(opened.ended for opened in self._stages.values()), return_exceptions=True)
        for error in filter(None, results):
            raise error

    async def _drive(self, trial: Trial, stage: Stage, work: Callable[[], Awaitable[None]]) -> None:
        if stage.round > self.rounds[trial]:
            self.rounds[trial] = stage.round
            for other, opened in self._stages.items():
                if other.round < stage.round:
                    opened.stop_expecting(trial)
        after = self._latest[trial]
        if stage not in self._stages:
            expected = {each for each, reached in self.rounds.items() if reached <= stage.round}
            self._stages[stage] = _OpenStage(self, stage, after, expected)
        await self._stages[stage].run(trial, under_current_span(work))
        if trial in self._latest:
            self._latest[trial] = self._latest[trial] - after | {self._stages[stage]}
