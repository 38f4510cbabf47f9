"""The steps of a pipeline, as a suite declares them."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, StringConstraints, model_validator

from redraft.contracts.base import Contract
from redraft.contracts.templates import Template, names_in

Role = Literal["plan", "retrieval"]


class Step(Contract):
    id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
    """Templates use it as a name, so it has no dashes."""
    kind: str
    role: Role | None = None
    """Lets `replan` or `re_retrieve` find this step."""
    needs: tuple[str, ...] = ()
    """Steps that it depends on besides those that its templates name."""
    recorded: str | None = None
    """Take the first output from this field of the case, so that only repairs cost anything."""
    repeatable: bool = True
    """False for a step with side effects: it never runs twice, and escalates instead."""
    max_passages: PositiveInt | None = None
    """The most passages that a retrieval step holds after repairs. Left out: four times what it first found."""

    @property
    def inputs(self) -> set[str]:
        return (names_in(self) - {"case"}) | set(self.needs)

    @property
    def recorded_field(self) -> str | None:
        return self.recorded

    def model_names(self) -> dict[str, str]:
        """The models that it calls, by the key that names each."""
        return {}

    def files(self) -> tuple[str, ...]:
        """The files beside the suite that decide its output."""
        return ()


class ModelStep(Step):
    kind: Literal["model"]
    model: str
    prompt: Template
    system: Template | None = None

    def model_names(self) -> dict[str, str]:
        return {"model": self.model}


class SearchStep(Step):
    """BM25 over a corpus."""

    kind: Literal["search"]
    role: Literal["retrieval"] = "retrieval"
    corpus: str
    """Rows with `id` and `text`, and optionally `title`."""
    query: Template
    top_k: PositiveInt = 3
    rewrite_with: str | None = None
    """A model that rewrites the query for a repair. Left out: the query is extended with the evidence."""

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.max_passages is not None and self.max_passages < self.top_k:
            raise ValueError(f"`max_passages` ({self.max_passages}) is less than `top_k` ({self.top_k})")
        return self

    def model_names(self) -> dict[str, str]:
        return {"rewrite_with": self.rewrite_with} if self.rewrite_with else {}

    def files(self) -> tuple[str, ...]:
        return (self.corpus,)


class RecordedStep(Step):
    """An output that is in the case already, with no way to repair it."""

    kind: Literal["recorded"]
    field: str

    @property
    def recorded_field(self) -> str:
        return self.field


AnyStep = Annotated[ModelStep | SearchStep | RecordedStep, Field(discriminator="kind")]
