"""Running one step of one trial, whatever its kind."""

from redraft.contracts.candidate import StepOutput
from redraft.contracts.steps import ModelStep, SearchStep, Step
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.brief import Brief
from redraft.tasks.steps.model import run_model
from redraft.tasks.steps.outputs import output_of
from redraft.tasks.steps.search import run_search
from redraft.tasks.workshop import Workshop


def take_recorded(shop: Workshop, trial: LiveTrial) -> None:
    """Recorded outputs exist before any step runs."""
    for step in shop.suite.steps:
        if step.recorded_field:
            with trial.guarded(f"step '{step.id}'"):
                trial.produced(step.id, output_of(step, trial.case.fields[step.recorded_field]))


async def _output(shop: Workshop, trial: LiveTrial, step: Step, brief: Brief) -> StepOutput:
    match step:
        case ModelStep():
            return await run_model(shop, trial, step, brief)
        case SearchStep():
            return await run_search(shop, trial, step, brief)
    raise AssertionError(f"a {step.kind} step never runs")


async def run_step(shop: Workshop, trial: LiveTrial, step: str, brief: Brief) -> None:
    with trial.guarded(f"step '{step}'"):
        trial.produced(step, await _output(shop, trial, shop.suite.graph.steps[step], brief))
