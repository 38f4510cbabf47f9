"""Running one step of one trial, whatever its kind."""

import time

from redraft.contracts.candidate import StepOutput, Took
from redraft.contracts.trial import Draft
from redraft.engine.repair.feedback import Feedback
from redraft.engine.state import Trial
from redraft.engine.steps.base import StepRun, as_kind
from redraft.gateway.calls import as_json_data

_REPLY_FIELDS = ("output", "messages", "conversation")


def take_given_outputs(trial: Trial) -> None:
    """Recorded outputs, and those of an earlier run, exist before any step runs."""
    assert isinstance(trial.action, Draft)
    given = trial.action.given
    recorded = [step for step in trial.run.suite.steps if step.recorded_field and step.role is None]
    replies = [step for step in recorded if step.recorded_field in _REPLY_FIELDS] or recorded[-1:]
    for step in map(as_kind, trial.run.suite.steps):
        if step.id in given:
            trial.produced(step.id, given[step.id])
        elif step.recorded_field and not (trial.rounds and step.can_run):
            with trial.guarded(f"step '{step.id}'"):
                trial.produced(step.id, step.recorded_output(trial.case.fields, step in replies))


async def run_step(trial: Trial, name: str, feedback: Feedback | None = None) -> None:
    step = as_kind(trial.run.suite.graph.steps[name])
    run = StepRun(trial, step, feedback or Feedback(notes=trial.notes_against(name)))
    with trial.guarded(f"step '{name}'"):
        began = time.monotonic()
        async with run.account.charging():
            value = await step.run(run)
        output = value if isinstance(value, StepOutput) else step.output_of(run.redact(as_json_data(value)))
        output = step.as_retrieval(run, output) if step.role == "retrieval" else output
        took = trial.measure(name, trial.round) or Took(seconds=round(time.monotonic() - began, 6))
        trial.produced(name, output.model_copy(update={"took": took}))
