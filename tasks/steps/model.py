"""The `model` step, and the prompt of each repair."""

from dataclasses import replace

from redraft.contracts.candidate import StepOutput
from redraft.contracts.models import Message, Reply, Request
from redraft.contracts.steps import ModelStep
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.brief import Brief
from redraft.tasks.workshop import Workshop

_REVISE = {
    "regenerate": "Your answer has these problems:\n{problems}\n\n"
    "Write it again without them. Reply with the new answer only.",
    "replan": "This plan, or the work that followed it, has these problems:\n{problems}\n\n"
    "Write a new plan that prevents them. Reply with the new plan only.",
}
_AFRESH = "An earlier attempt had these problems. Avoid them:\n{problems}\n\n{prompt}"


def briefed(prompt: str, system: str | None, brief: Brief) -> Request:
    if brief.previous is not None and brief.repair in _REVISE:
        return Request.of(prompt, system=system).followed_by(
            Message(role="assistant", content=brief.previous.text),
            Message(role="user", content=_REVISE[brief.repair].format(problems=brief.problems())),
        )
    return Request.of(
        _AFRESH.format(problems=brief.problems(), prompt=prompt) if brief.notes else prompt, system=system
    )


def _output(reply: Reply) -> StepOutput:
    return StepOutput(text=reply.text, truncated=reply.finish == "length")


async def run_model(shop: Workshop, trial: LiveTrial, step: ModelStep, brief: Brief) -> StepOutput:
    names = trial.names()
    request = briefed(step.prompt.render(names), step.system and step.system.render(names), brief)
    call = shop.models[step.model].call(request, f"step:{step.id}", "generator", _output)
    return await shop.gateway.call(trial.purse, replace(call, once=not step.repeatable))
