"""A step's output from data that Redraft did not make: a recorded field, or what users' systems return."""

import json
from typing import Any

from redraft.contracts.base import digest, shorten
from redraft.contracts.candidate import Passage, StepOutput
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fields import parse_json
from redraft.contracts.steps import ModelStep, Step
from redraft.contracts.templates import as_text
from redraft.contracts.trajectories import is_conversation, trajectory_of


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


def output_of(step: Step, value: Any) -> StepOutput:
    if step.role == "retrieval":
        return StepOutput.of_passages([_passage(item) for item in (value if isinstance(value, list) else [value])])
    if is_conversation(value):
        return trajectory_of(value)
    if isinstance(step, ModelStep) and step.shape is not None and isinstance(value, str):
        return structured(value)
    if value is None or isinstance(value, str):
        return StepOutput(text=value or "")
    return StepOutput(text=as_text(value), data=value)


def edited(step: Step, output: StepOutput, text: str) -> StepOutput:
    """With a reviewer's text. An agent's calls were made, so they stay."""
    if output.calls is not None:
        return StepOutput(text=text, calls=output.calls)
    return output_of(step, text) if output.data is None else structured(text)
