"""Rubric judges, as a suite declares them."""

from typing import Literal

from pydantic import Field

from redraft.contracts.base import Contract, Name
from redraft.contracts.fields import FieldPath
from redraft.contracts.rules import Rule
from redraft.contracts.templates import Reference, Template

CRITERIA_PER_CALL = 4
VERDICT_ASKS = 3
"""How often a judge is asked for one readable verdict, the first time included."""


class Criterion(Rule):
    ask: Template
    """A question whose answer is yes for a good output."""
    evidence: Literal["quote", "absence"] = "quote"
    """A failure quotes the output, or names what it lacks."""
    negate: bool = False
    """The good answer to `ask` is no."""


class Judge(Contract):
    id: Name
    model: str
    step: str | None = None
    """The step whose output is judged. Left out: the last."""
    field: FieldPath | None = None
    """Judge this field of a structured output."""
    sees: tuple[Reference, ...] = ()
    """Steps and case fields that it is shown besides the output. Nothing else is sent."""
    criteria: tuple[Criterion, ...] = Field(min_length=1)
    unsure: Literal["escalate", "fail"] = "escalate"
    """What `unknown` or low confidence means on a hard criterion."""
    choose_quotes: bool | None = None
    """Make it pick its evidence from the output's sentences, for small models. Left out: on for `local` ones."""
    oracle: bool = False
    """May see hidden fields. Its criteria then report only that they failed."""

    @property
    def is_oracle(self) -> bool:
        return self.oracle or any(criterion.oracle for criterion in self.criteria)
