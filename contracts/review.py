"""What a person decides of a trial, and which decisions a candidate leaves open."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

from redraft.contracts.base import Contract
from redraft.contracts.graph import Graph
from redraft.contracts.routes import REPAIR_FOR, RepairName, Scope
from redraft.contracts.trial import Outcome

ReviewAction = Literal["accept", "reject", "edit", "repair"]
ReviewState = Literal["accepted", "rejected", "waiting", "returned"]
"""An edit or a repair is `waiting` until it has been run, and `returned` to the queue if it was not accepted."""

REPLACED = "replaced"
"""The reason of a trial that was not gone on with, since a later decision took its place."""


class ReviewInput(Contract):
    """What a reviewer says."""

    reviewer: str
    action: ReviewAction
    scope: Scope | None = None
    step: str | None = None
    """The step to repair, or the one whose output was edited."""
    failure: str | None = None
    note: str | None = None
    output: str | None = None
    """The edited text. A stored acceptance has the text that was accepted."""
    blind: bool = False
    """It was a sample, and the automatic verdict was hidden."""


class Decision(ReviewInput):
    id: str
    run: str
    seq: int
    number: int
    case_id: str
    trial: int
    seen_run: str
    """With `seen_seq` and `seen_round`, the candidate that the reviewer saw."""
    seen_seq: int
    seen_round: int | None
    automatic: Outcome
    """How that candidate's trial had ended."""
    followed_by: str | None = None
    """The run in which an edit or a repair went on."""
    created_at: datetime | None = None

    @property
    def text(self) -> str:
        """Who decided what, and why."""
        reasons = [f"as {self.failure}"] * bool(self.failure) + [f'with the note "{self.note}"'] * bool(self.note)
        did = {"accept": "accepted it", "reject": "rejected it", "edit": "edited it", "repair": "sent it for repair"}
        return f"{self.reviewer} {did[self.action]}{', ' * bool(reasons)}{', '.join(reasons)}."

    @property
    def agrees(self) -> bool:
        """With the loop."""
        return (self.action == "accept") == (self.automatic == "accepted")


class RepairChoice(NamedTuple):
    scope: Scope
    step: str

    @property
    def repair(self) -> RepairName:
        return REPAIR_FOR[self.scope]


def _would_repeat_effects(graph: Graph, made: Collection[str], may_have_run: Collection[str]) -> bool:
    """Going on runs every step that left no output."""
    return any(graph.steps[step].has_effects for step in may_have_run if step not in made)


def editable_step(graph: Graph, made: Collection[str], may_have_run: Collection[str]) -> str | None:
    """The furthest step that left an output, unless that is passages."""
    step = graph.last if graph.last in made else next((each for each in reversed(graph.order) if each in made), None)
    if step is None or graph.steps[step].role == "retrieval" or _would_repeat_effects(graph, made, may_have_run):
        return None
    return step


def repair_choices(graph: Graph, made: Collection[str], may_have_run: Collection[str]) -> list[RepairChoice]:
    """Nearest first. `made` are the steps with an output, and `may_have_run` those with a call that was sent."""
    if _would_repeat_effects(graph, made, may_have_run):
        return []
    last, choices = editable_step(graph, made, may_have_run), []
    for name in reversed([name for name in graph.order if name in made]):
        step, affected = graph.steps[name], {name, *graph.downstream(name)}.intersection(made)
        if step.can_run and not any(graph.steps[each].has_effects for each in affected):
            scopes: list[Scope] = [step.role] if step.role else ["artifact", "step"] if name == last else ["step"]
            choices += [RepairChoice(scope, name) for scope in scopes]
    return choices
