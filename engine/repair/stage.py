"""Carrying out a repair. It runs only its target step; the round then runs whatever that made stale."""

from redraft.engine.repair.feedback import Feedback
from redraft.engine.state import Trial
from redraft.engine.steps.base import as_kind
from redraft.engine.steps.stage import run_step


async def run_repair(trial: Trial) -> None:
    repair, graph = trial.repair, trial.run.suite.graph
    assert repair
    # A new plan must prevent what went wrong further on, too.
    affected = {repair.step, *graph.downstream(repair.step)} if repair.repair == "replan" else set()
    findings = (*repair.findings, *(finding for finding in repair.others if finding.step in affected))
    afresh = repair.repair == "rerun_step" and not as_kind(graph.steps[repair.step]).continues
    previous = None if afresh else trial.outputs.get(repair.step)
    await run_step(trial, repair.step, Feedback(repair.repair, [finding.note() for finding in findings], previous))
