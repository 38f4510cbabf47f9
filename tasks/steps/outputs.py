"""A step's output from data that Redraft did not make: a recorded field, or what users' systems return."""

import json
import re
from collections.abc import Mapping
from typing import Any

from redraft.contracts.base import digest, shorten
from redraft.contracts.candidate import Passage, StepOutput
from redraft.contracts.cells import list_or_text, unpacked
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fields import parse_json
from redraft.contracts.steps import ModelStep, Step
from redraft.contracts.templates import as_text
from redraft.contracts.trajectories import is_conversation, trajectory_of, unfinished
from redraft.readers.names import folded
from redraft.tasks.replies import without_reasoning

_LIKE_MESSAGES = re.compile(r"""\s*\[\s*\{.*?["']role["']\s*:\s*["'](?:system|user|assistant)["']""", re.DOTALL)


def _passage(item: Any) -> Passage:
    fields = {"text": item} if isinstance(item, str) else item
    if not isinstance(fields, dict) or not isinstance(fields.get("text"), str):
        raise TrialFailed(f"a passage must be text or have `text`, and this is {shorten(as_text(item), 80)}")
    name, title = fields.get("id"), fields.get("title")
    return Passage(
        id=digest(fields["text"])[:6] if name is None else str(name), text=fields["text"], title=title and str(title)
    )


def structured(text: str) -> StepOutput:
    """Text that is not JSON stays text, for the step's schema check to report."""
    try:
        data = parse_json(text)
    except ValueError:
        return StepOutput(text=text)
    return StepOutput(text=json.dumps(data, ensure_ascii=False), data=data)


def _passages(value: Any) -> list[Passage]:
    found = list_or_text(value)
    if isinstance(value, str) and isinstance(found, list) and all(isinstance(item, str | dict) for item in found):
        value = found
    return [_passage(item) for item in (value if isinstance(value, list) else [value])]


def _answer(text: str) -> str:
    if not (answer := without_reasoning(text)).strip() and text.strip():
        raise TrialFailed("the output is only reasoning, with no answer")
    return answer


def output_of(step: Step, value: Any) -> StepOutput:
    if step.role == "retrieval":
        return StepOutput.of_passages(_passages(value))
    if is_conversation(value):
        trajectory = trajectory_of(value)
        return trajectory.model_copy(update={"text": _answer(trajectory.text)})
    value = _answer(value) if isinstance(value, str) else value
    if isinstance(step, ModelStep) and step.shape is not None and isinstance(value, str):
        return structured(value)
    if value is None or isinstance(value, str):
        return StepOutput(text=value or "")
    return StepOutput(text=as_text(value), data=value)


def _with_plain_role(message: Any) -> Any:
    has_role = isinstance(message, dict) and isinstance(message.get("role"), str)
    return message | {"role": folded(message["role"])} if has_role else message


def recorded_output(step: Step, fields: Mapping[str, Any], is_reply: bool) -> StepOutput:
    """With `is_reply`, what the case says of how its reply ended is about this step."""
    value = fields[str(step.recorded_field)]
    messages = unpacked(value)
    if isinstance(messages, list) and is_conversation(messages := list(map(_with_plain_role, messages))):
        value = messages
    elif step.recorded_field in ("messages", "conversation") and isinstance(value, str) and _LIKE_MESSAGES.match(value):
        raise TrialFailed(f"{shorten(value, 80)!r} cannot be read as a list of messages. Was it cut short?")
    output = output_of(step, value)
    return output.model_copy(update={"truncated": True}) if is_reply and unfinished(fields) else output


def edited(step: Step, output: StepOutput, text: str) -> StepOutput:
    """With a reviewer's text. An agent's calls were made, so they stay."""
    if output.calls is not None:
        return StepOutput(text=text, calls=output.calls, took=output.took)
    new = output_of(step, text) if output.data is None else structured(text)
    return new.model_copy(update={"took": output.took})
