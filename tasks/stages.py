"""The Prefect tasks. Each does one stage for a whole cohort.

Prefect neither caches nor retries them: the ledger is the record, and a retry here would pay again.
"""

from collections.abc import Sequence

from prefect import task
from prefect.cache_policies import NO_CACHE

from redraft.contracts.checks.base import Check
from redraft.contracts.judges import Judge
from redraft.contracts.trial import Evaluate
from redraft.tasks.checks import apply_check
from redraft.tasks.cohort import COHORT, Cohort, Stage, for_each
from redraft.tasks.judges import consult
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.agent import unanswered
from redraft.tasks.steps.brief import Brief
from redraft.tasks.steps.running import run_step

_WHERE = "cohort {stage.cohort} round {stage.round}"


def needing(cohort: Cohort, step: str) -> list[LiveTrial]:
    return [trial for trial in cohort.in_round if trial.passes_gates and step not in trial.outputs]


def past_the_gates(cohort: Cohort) -> list[LiveTrial]:
    return [trial for trial in cohort.in_round if trial.passes_gates]


def to_judge(cohort: Cohort) -> list[LiveTrial]:
    return [trial for trial in past_the_gates(cohort) if isinstance(trial.action, Evaluate)]


async def _check(cohort: Cohort, trial: LiveTrial, checks: Sequence[Check], held_out: bool) -> None:
    for check in checks:
        if trial.is_active and not trial.is_misshapen:
            with trial.guarded(f"check '{check.id}'"):
                async with cohort.shop.gateway.abandonable():
                    trial.assessments.append(await apply_check(cohort.shop, trial, check, held_out))


async def _judge(cohort: Cohort, trial: LiveTrial, judge: Judge, held_out: bool) -> None:
    with trial.guarded(f"judge '{judge.id}'"):
        trial.assessments.extend(await consult(cohort.shop, trial, judge, held_out))


@task(name="step", task_run_name="step {step} · " + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False)
async def step_task(stage: Stage, step: str) -> Stage:
    """Runs a step where it has no output, or its inputs have changed."""
    cohort = COHORT.get()
    cohort.shop.watcher.working(f"step {step}, round {stage.round}")
    trials = needing(cohort, step)
    await for_each(trials, lambda trial: run_step(cohort.shop, trial, step, Brief(notes=trial.notes_against(step))))
    return stage.of(trials)


@task(
    name="checks", task_run_name="checks on {step} · " + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False
)
async def checks_task(stage: Stage, step: str) -> Stage:
    """The gate after a step: a hard failure skips all that follows."""
    cohort = COHORT.get()
    trials = past_the_gates(cohort)
    for trial in trials:
        trial.assessments += unanswered(cohort.shop.suite.graph.steps[step], trial.outputs[step])
    await for_each(trials, lambda trial: _check(cohort, trial, cohort.shop.suite.gates[step], held_out=False))
    return stage.of(past_the_gates(cohort))


@task(name="judge", task_run_name="judge {judge} · " + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False)
async def judge_task(stage: Stage, judge: str) -> Stage:
    """Sees only new candidates that passed every hard check."""
    cohort = COHORT.get()
    cohort.shop.watcher.working(f"judge {judge}, round {stage.round}")
    declared = next(each for each in cohort.shop.suite.judges if each.id == judge)
    trials = to_judge(cohort)
    await for_each(trials, lambda trial: _judge(cohort, trial, declared, held_out=False))
    return stage.of(trials)


@task(
    name="holdout", task_run_name="held-out checks · " + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False
)
async def holdout_task(stage: Stage) -> Stage:
    """Runs once on each chosen candidate. Nothing that it finds is repaired."""
    cohort = COHORT.get()
    holdout = cohort.shop.suite.holdout

    async def hold_out(trial: LiveTrial) -> None:
        await _check(cohort, trial, holdout.checks, held_out=True)
        for judge in holdout.judges:
            if trial.passes_gates:
                await _judge(cohort, trial, judge, held_out=True)

    await for_each(cohort.in_round, hold_out)
    return stage.of(cohort.in_round)
