"""One cohort, round by round. The first round and every repair share this path."""

import asyncio
from collections.abc import Callable

from redraft.contracts.trial import Draft, HoldOut, Repair
from redraft.flows.repairs import SUBFLOWS, call_subflow, escalate, escalated, routed_to
from redraft.tasks.cohort import COHORT, Cohort, Stage
from redraft.tasks.stages import checks_task, holdout_task, judge_task, needing, past_the_gates, step_task, to_judge
from redraft.tasks.steps.running import take_recorded


async def _draft_and_evaluate(cohort: Cohort, stage: Stage) -> Stage:
    suite = cohort.shop.suite
    for trial in cohort.in_round:
        trial.begin_round()
        if isinstance(trial.action, Draft):
            take_recorded(cohort.shop, trial, trial.action.given)
    repairs = [call_subflow(subflow, stage) for name, subflow in SUBFLOWS.items() if routed_to(cohort, name)]
    after = await asyncio.gather(*repairs) or [stage]
    for step in suite.graph.order:
        if needing(cohort, step):
            after = [await step_task(after[0], step, wait_for=after[1:])]
        if any(suite.gates[step] or trial.outputs[step].truncated for trial in past_the_gates(cohort)):
            after = [await checks_task(after[0], step, wait_for=after[1:])]
    for trial in cohort.in_round:
        trial.end_steps()
    if suite.judges and to_judge(cohort):
        after = await asyncio.gather(*(judge_task(after[0], judge.id, wait_for=after[1:]) for judge in suite.judges))
    for trial in cohort.in_round:
        trial.end_round()
    return after[0]


async def _hold_out(cohort: Cohort, stage: Stage) -> Stage:
    holdout = cohort.shop.suite.holdout
    for trial in cohort.in_round:
        trial.begin_holdout()
    if cohort.in_round and (holdout.checks or holdout.judges):
        stage = await holdout_task(stage)
    for trial in cohort.in_round:
        trial.end_holdout()
    return stage


async def run_cohort(cohort: Cohort, round_ended: Callable[[], None]) -> None:
    COHORT.set(cohort)
    watcher = cohort.shop.watcher
    stage = Stage(run=cohort.lease.run, cohort=cohort.number, round=0, trials=len(cohort.trials))
    while (active := [trial for trial in cohort.trials if trial.is_active]) and not cohort.shop.gateway.halt:
        stage.round += 1  # in place, since Prefect traces edges by the object
        cohort.in_round = [trial for trial in active if isinstance(trial.action, Draft | Repair)]
        stage = await _draft_and_evaluate(cohort, stage)
        cohort.in_round = [trial for trial in active if trial.is_active and isinstance(trial.action, HoldOut)]
        stage = await _hold_out(cohort, stage)
        cohort.in_round = active
        for_review = set(escalated(cohort))
        await cohort.save([trial for trial in active if trial not in for_review])
        if for_review:
            await call_subflow(escalate, stage)
        for trial in active:
            if trial.finish:
                watcher.finished(trial.case.id, trial.finish)
            elif trial.is_active and trial.repair:
                watcher.repairing(trial.case.id, trial.repair)
        round_ended()
