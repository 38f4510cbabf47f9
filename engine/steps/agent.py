"""The `agent` step: a model with Python tools. Its repairs keep the calls that were sound."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from redraft.contracts.candidate import StepOutput, ToolUse
from redraft.contracts.models import Message, NativeTurn, Request, ToolCall
from redraft.contracts.steps import PlannedCall
from redraft.contracts.templates import as_text
from redraft.engine.pictures import pictures_for
from redraft.engine.repair.feedback import Feedback
from redraft.engine.steps.base import StepRun
from redraft.engine.steps.prompted import Prompted
from redraft.engine.steps.tools import Tool, Toolbox
from redraft.engine.usercode import ToolError, call_user
from redraft.gateway.calls import MayHaveRun, as_json_data, fixed_price_call

_TURN_BYTES = 8000


def _as_tool(given: Any) -> Any:
    return {"function": given} if isinstance(given, str) else given


class AgentStep(Prompted):
    """A model with tools. Templates see its output as `.answer` and `.calls`."""

    continues = True
    loads = ("tools",)

    tools: tuple[Annotated[Tool, BeforeValidator(_as_tool, json_schema_input_type=Tool | str)], ...] = Field(
        min_length=1
    )
    max_turns: PositiveInt = 8
    """The most model calls in one run of the step."""

    @model_validator(mode="after")
    def _names_each_tool_once(self) -> Self:
        names = [tool.called for tool in self.tools]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two tools are called '{repeated[0]}'; give one a `name`")
        return self

    @property
    def has_effects(self) -> bool:
        return not (self.repeatable and all(tool.repeatable for tool in self.tools))

    @property
    def tool_names(self) -> list[str]:
        return [tool.called for tool in self.tools]

    def planned_calls(self) -> Iterator[PlannedCall]:
        yield PlannedCall(self.model)
        # Each further turn calls the most expensive tool once, and reads all that came before.
        usd = max(tool.cost for tool in self.tools)
        yield from (PlannedCall(self.model, usd, "sometimes", turn * _TURN_BYTES) for turn in range(1, self.max_turns))

    def load(self, folder: Path) -> Toolbox:
        return Toolbox(self.tools, folder)

    async def run(self, run: StepRun) -> StepOutput:
        system, _, prompt = asked = self.asked(run.names)
        made = _sound_calls(run.feedback)
        _require_no_lost_effect(run, [*run.earlier_calls, *made])
        pictures = await pictures_for(run.trial, self.images, run.names)

        def opening(feedback: Feedback) -> Request:
            if feedback.repair == "regenerate" and feedback.previous and made == list(feedback.previous.calls or ()):
                # Only the words were at fault, so it gets the results and no tools.
                results = "\n".join(f"{use.name}({as_text(use.arguments)}) returned: {use.result}" for use in made)
                return feedback.request(
                    f"{prompt}\n\nTools were called for you:\n{results}" if made else prompt, system
                )
            told = feedback if feedback.repair == "replan" else replace(feedback, previous=None)
            request = told.request(prompt, system).model_copy(update={"tools": run.resource.schemas})
            return request.followed_by(*(message for use in made for message in _exchange("", [use])))

        run.prefer_stored(self.model, "/turn 1", lambda feedback: asked.after_history(opening(feedback), pictures))
        return await self._converse(run, asked.after_history(opening(run.feedback), pictures), made)

    async def _converse(self, run: StepRun, request: Request, made: list[ToolUse]) -> StepOutput:
        for turn in range(1, self.max_turns + 1):
            call = run.model_call(self.model, request, f"/turn {turn}", lambda reply: reply)
            reply = await run.send(replace(call, once=not self.repeatable))
            made += [ToolUse(**dict(hosted)) for hosted in reply.hosted_calls]
            # Tools are not run on the last turn: nothing would read their results.
            if not (reply.tool_calls and request.tools) or turn == self.max_turns:
                break
            for tool_call in reply.tool_calls:
                made.append(await _use(run, tool_call, made))
            request = request.followed_by(*_exchange(reply.text, made[-len(reply.tool_calls) :], reply.native))
        out_of_turns = bool(reply.tool_calls)
        truncated = reply.finish == "length" or out_of_turns
        return StepOutput(text=reply.text, calls=tuple(made), truncated=truncated, out_of_turns=out_of_turns)


def _exchange(said: str, uses: Sequence[ToolUse], native: NativeTurn | None = None) -> list[Message]:
    calls = tuple(ToolCall(id=use.id, name=use.name, arguments=use.arguments) for use in uses)
    results = [Message(role="tool", content=use.result or "", tool_call_id=use.id) for use in uses]
    return [Message(role="assistant", content=said, tool_calls=calls, native=native), *results]


def _sound_calls(feedback: Feedback) -> list[ToolUse]:
    """Those before the first faulty one. Where the fault is a call that was never made, all of them."""
    if feedback.previous is None or feedback.repair == "replan":
        return []
    faulty = [note.evidence.call for note in feedback.notes if note.evidence and note.evidence.call is not None]
    return list(feedback.previous.calls or ())[: min(faulty, default=None)]


async def _use(run: StepRun, call: ToolCall, made: Sequence[ToolUse]) -> ToolUse:
    try:
        tool, function = run.resource.bind(call)
    except ToolError as error:
        return ToolUse(**dict(call), result=f"Error: {error}", failed=True)
    done = (use for use in (*run.earlier_calls, *made) if not use.failed)
    twins = [use for use in done if (use.name, use.arguments) == (call.name, call.arguments)]
    if twins and not tool.repeatable:
        return ToolUse(**dict(call), result=twins[0].result)

    async def work() -> Any:
        try:
            value = await call_user(tool.function, function, tool.timeout, tool.repeatable)
        except ToolError as error:
            return run.redact(as_json_data({"result": f"Error: {error}", "failed": True}))
        return {"result": run.redact(as_text(as_json_data(value)))}

    request = {"tool": call.name, "arguments": call.arguments}
    purpose = f"step:{run.step.id}/tool {len(made) + 1}"
    paid = fixed_price_call(
        run.connections.endpoint(tool.function), purpose, request, work, usd=tool.cost, repeatable=tool.repeatable
    )
    return ToolUse(**dict(call), **await run.send(paid))


def _require_no_lost_effect(run: StepRun, kept: Sequence[ToolUse]) -> None:
    """Dropping a call from the record would not undo it. Its twin only got its result, and may go."""
    done = [(use.name, use.arguments) for use in kept if not use.failed]
    for round_ in run.trial.rounds.values():
        output = round_.candidate.outputs.get(run.step.id)
        for use in output.calls or () if output else ():
            if not (use.failed or run.resource.is_repeatable(use.name) or (use.name, use.arguments) in done):
                raise MayHaveRun(f"the repair would redo the call to {use.name}, which is not repeatable")
