"""Carrying out a repair. It runs only its target step; the round then runs whatever that made stale."""

from redraft.engine.state import Trial
from redraft.engine.steps.base import as_kind
from redraft.engine.steps.stage import run_step


async def run_repair(trial: Trial) -> None:
    repair = trial.repair
    assert repair
    if repair.repair != "fix":
        await run_step(trial, repair.step)
        return
    step, text = as_kind(trial.run.suite.graph.steps[repair.step]), repair.findings[0].fix
    assert text is not None
    with trial.guarded(f"the fix from check '{repair.findings[0].check}'"):
        trial.produced(step.id, step.edited(trial.outputs[step.id], text))
