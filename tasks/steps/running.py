"""Running one step of one trial, whatever its kind."""

from collections.abc import Mapping

from redraft.contracts.candidate import StepOutput
from redraft.contracts.steps import AgentStep, HttpStep, ModelStep, PythonStep, SearchStep, Step
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.agent import run_agent
from redraft.tasks.steps.brief import Brief
from redraft.tasks.steps.http import run_http
from redraft.tasks.steps.model import run_model
from redraft.tasks.steps.outputs import output_of, recorded_output
from redraft.tasks.steps.python import run_python
from redraft.tasks.steps.search import merged, run_search
from redraft.tasks.workshop import Workshop


def take_recorded(shop: Workshop, trial: LiveTrial, given: Mapping[str, StepOutput]) -> None:
    """Recorded outputs, and those of an earlier run, exist before any step runs."""
    replies = [step for step in shop.suite.steps if step.recorded_field and step.role is None]
    replies = [step for step in replies if step.recorded_field in ("output", "messages", "conversation")] or replies[
        -1:
    ]
    for step in shop.suite.steps:
        if step.id in given:
            trial.produced(step.id, given[step.id])
        elif step.recorded_field and (not trial.rounds or step.kind == "recorded"):
            with trial.guarded(f"step '{step.id}'"):
                trial.produced(step.id, recorded_output(step, trial.case.fields, step in replies))


async def _output(shop: Workshop, trial: LiveTrial, step: Step, brief: Brief) -> StepOutput:
    match step:
        case ModelStep():
            return await run_model(shop, trial, step, brief)
        case SearchStep():
            return await run_search(shop, trial, step, brief)
        case PythonStep():
            return await run_python(shop, trial, step, brief)
        case HttpStep():
            return await run_http(shop, trial, step, brief)
        case AgentStep():
            return await run_agent(shop, trial, step, brief)
    raise AssertionError(f"a {step.kind} step never runs")


def _as_retrieval(trial: LiveTrial, step: Step, brief: Brief, output: StepOutput) -> StepOutput:
    """Any kind of step can retrieve, and its repair adds to what it found before."""
    found = output.passages
    if found is None:
        found = output_of(step, output.text if output.data is None else output.data).passages or ()
    if brief.previous and brief.previous.passages:
        first = next(
            past.candidate.outputs[step.id] for past in trial.rounds.values() if step.id in past.candidate.outputs
        )
        found = merged(
            brief.previous.passages, found, step.max_passages or 4 * max(len(first.passages or ()), len(found))
        )
    return StepOutput.of_passages(found, output.query).model_copy(
        update=output.model_dump(include={"truncated", "blind"})
    )


async def run_step(shop: Workshop, trial: LiveTrial, name: str, brief: Brief) -> None:
    step = shop.suite.graph.steps[name]
    with trial.guarded(f"step '{name}'"):
        output = await _output(shop, trial, step, brief)
        retrieves = step.role == "retrieval" and not isinstance(step, SearchStep)
        output = _as_retrieval(trial, step, brief, output) if retrieves else output
        trial.produced(name, output.model_copy(update={"took": trial.measure(name, trial.purse.round)}))
