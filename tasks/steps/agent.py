"""The `agent` step: a model with Python tools. Its repairs keep the calls that were sound."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redraft.contracts.assessment import Assessment
from redraft.contracts.candidate import StepOutput, ToolUse
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.models import Message, NativeTurn, Request, ToolCall
from redraft.contracts.rules import Rule
from redraft.contracts.steps import AgentStep, Step
from redraft.contracts.templates import as_text
from redraft.tasks.calls import MayHaveRun
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.brief import Brief
from redraft.tasks.steps.model import briefed
from redraft.tasks.steps.recording import as_json_data, fixed_price_call
from redraft.tasks.usercode import ToolError, call_user
from redraft.tasks.workshop import Workshop


def _exchange(said: str, uses: Sequence[ToolUse], native: NativeTurn | None = None) -> list[Message]:
    calls = tuple(ToolCall(id=use.id, name=use.name, arguments=use.arguments) for use in uses)
    results = [Message(role="tool", content=use.result or "", tool_call_id=use.id) for use in uses]
    return [Message(role="assistant", content=said, tool_calls=calls, native=native), *results]


def _sound_calls(brief: Brief) -> list[ToolUse]:
    """Those before the first faulty one. Where the fault is a call that was never made, all of them."""
    if brief.previous is None or brief.repair == "replan":
        return []
    faulty = [note.evidence.call for note in brief.notes if note.evidence and note.evidence.call is not None]
    return list(brief.previous.calls or ())[: min(faulty, default=None)]


async def _use(shop: Workshop, trial: LiveTrial, step: AgentStep, call: ToolCall, made: Sequence[ToolUse]) -> ToolUse:
    try:
        tool, function = shop.materials.toolboxes[step.id].bind(call)
    except ToolError as error:
        return ToolUse(**dict(call), result=f"Error: {error}", failed=True)
    twins = [use for use in made if (use.name, use.arguments) == (call.name, call.arguments) and not use.failed]
    if twins and not tool.repeatable:
        return ToolUse(**dict(call), result=twins[0].result)

    async def work() -> Any:
        try:
            value = await call_user(tool.function, function, tool.timeout, tool.repeatable)
        except ToolError as error:
            return shop.redact(as_json_data({"result": f"Error: {error}", "failed": True}))
        return {"result": shop.redact(as_text(as_json_data(value)))}

    request = {"tool": call.name, "arguments": call.arguments}
    purpose = f"step:{step.id}/tool {len(made) + 1}"
    paid = fixed_price_call(
        shop.endpoint(tool.function), purpose, request, work, usd=tool.cost, repeatable=tool.repeatable
    )
    return ToolUse(**dict(call), **await shop.gateway.call(trial.purse, paid))


def _require_no_lost_effect(shop: Workshop, trial: LiveTrial, step: AgentStep, kept: Sequence[ToolUse]) -> None:
    """Dropping a call from the record would not undo it."""
    toolbox = shop.materials.toolboxes[step.id]
    for round_ in trial.rounds.values():
        output = round_.candidate.outputs.get(step.id)
        for use in output.calls or () if output else ():
            if not (use.failed or toolbox.is_repeatable(use.name) or use in kept):
                raise MayHaveRun(f"the repair would redo the call to {use.name}, which is not repeatable")


async def run_agent(shop: Workshop, trial: LiveTrial, step: AgentStep, brief: Brief) -> StepOutput:
    names = trial.names()
    prompt, system = step.prompt.render(names), step.system and step.system.render(names)
    made = _sound_calls(brief)
    _require_no_lost_effect(shop, trial, step, made)
    if brief.repair == "regenerate" and brief.previous and len(made) == len(brief.previous.calls or ()):
        # Only the words were at fault, so it gets the results and no tools.
        results = "\n".join(f"{use.name}({as_text(use.arguments)}) returned: {use.result}" for use in made)
        request = briefed(f"{prompt}\n\nTools were called for you:\n{results}" if made else prompt, system, brief)
    else:
        request = briefed(prompt, system, brief if brief.repair == "replan" else replace(brief, previous=None))
        request = request.model_copy(update={"tools": shop.materials.toolboxes[step.id].schemas})
        request = request.followed_by(*(message for use in made for message in _exchange("", [use])))
    return await _converse(shop, trial, step, request, made)


async def _converse(
    shop: Workshop, trial: LiveTrial, step: AgentStep, request: Request, made: list[ToolUse]
) -> StepOutput:
    for turn in range(1, step.max_turns + 1):
        call = shop.models[step.model].call(request, f"step:{step.id}/turn {turn}", "generator", lambda reply: reply)
        reply = await shop.gateway.call(trial.purse, replace(call, once=not step.repeatable))
        made += [ToolUse(**dict(hosted)) for hosted in reply.hosted_calls]
        # Tools are not run on the last turn: nothing would read their results.
        if not (reply.tool_calls and request.tools) or turn == step.max_turns:
            break
        for tool_call in reply.tool_calls:
            made.append(await _use(shop, trial, step, tool_call, made))
        request = request.followed_by(*_exchange(reply.text, made[-len(reply.tool_calls) :], reply.native))
    out_of_turns = bool(reply.tool_calls)
    return StepOutput(
        text=reply.text,
        calls=tuple(made),
        truncated=reply.finish == "length" or out_of_turns,
        out_of_turns=out_of_turns,
    )


def unanswered(step: Step, output: StepOutput) -> list[Assessment]:
    """An output that is cut off has failed, even where no check of the suite would notice."""
    if not output.truncated:
        return []
    limit, within = "max_tokens", "short enough for `max_tokens`"
    if output.out_of_turns and isinstance(step, AgentStep):
        limit, within = "turns", f"within {step.max_turns} turns"
    cut_off = Observation(
        passed=False,
        expected=f"a whole answer, {within}",
        observed="it was cut off",
        evidence=Evidence.absent("the end of the answer"),
    )
    return [Assessment(f"{step.id}.{limit}", "check", Rule(id=limit, failure="incomplete_answer"), step.id, [cut_off])]
