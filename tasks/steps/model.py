"""The `model` step, and the prompt of each repair."""

import json
from dataclasses import replace

from redraft.contracts.candidate import StepOutput
from redraft.contracts.fields import graft
from redraft.contracts.models import Message, Reply, Request
from redraft.contracts.steps import ModelStep
from redraft.tasks.calls import Unreadable
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.brief import Brief
from redraft.tasks.steps.outputs import structured
from redraft.tasks.workshop import Workshop

_REVISE = {
    "regenerate": "Your answer has these problems:\n{problems}\n\n"
    "Write it again without them. Reply with the new answer only.",
    "replan": "This plan, or the work that followed it, has these problems:\n{problems}\n\n"
    "Write a new plan that prevents them. Reply with the new plan only.",
}
# The findings follow the prompt, so that providers can reuse its cached beginning.
_AFRESH = "{prompt}\n\nAn earlier answer had these problems:\n{problems}\n\nAnswer again, without them."


def briefed(prompt: str, system: str | None, brief: Brief) -> Request:
    if brief.previous is not None and brief.repair in _REVISE:
        return Request.of(prompt, system=system).followed_by(
            Message(role="assistant", content=brief.previous.text),
            Message(role="user", content=_REVISE[brief.repair].format(problems=brief.problems())),
        )
    return Request.of(
        _AFRESH.format(problems=brief.problems(), prompt=prompt) if brief.notes else prompt, system=system
    )


def _mended(brief: Brief, new: StepOutput) -> StepOutput:
    """Where every finding names a field, the other fields stay as they were, whatever the model made of them."""
    paths = [note.evidence.path if note.evidence else None for note in brief.notes]
    old = brief.previous
    if brief.repair != "regenerate" or old is None or old.data is None or new.data is None or not all(paths):
        return new
    return structured(json.dumps(graft(old.data, new.data, filter(None, paths))))


def _without_calls(reply: Reply) -> Reply:
    if reply.tool_calls:
        raise Unreadable(f"the model called {reply.tool_calls[0].name}, and only an `agent` step runs tools")
    return reply


async def run_model(shop: Workshop, trial: LiveTrial, step: ModelStep, brief: Brief) -> StepOutput:
    names = trial.names()
    system = step.system and step.system.render(names)
    schema = None if step.shape is None else shop.materials.shape(step.shape).schema
    if schema is not None:
        # In words as well, for servers that do not enforce it.
        system = "\n\n".join(filter(None, [system, f"Reply with JSON that fits this schema: {json.dumps(schema)}"]))
    request = briefed(step.prompt.render(names), system, brief).model_copy(update={"json_schema": schema})
    call = shop.models[step.model].call(request, f"step:{step.id}", "generator", _without_calls)
    reply = await shop.gateway.call(trial.purse, replace(call, once=not step.repeatable))
    output = StepOutput(text=reply.text) if schema is None else _mended(brief, structured(reply.text))
    return output.model_copy(update={"truncated": True}) if reply.finish == "length" else output
