"""The steps of a pipeline, as a suite declares them."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from redraft.contracts.base import Contract
from redraft.contracts.code import CodeRef, FilePatterns, SchemaSource, named_files
from redraft.contracts.fields import FieldPath
from redraft.contracts.models import VariableName
from redraft.contracts.money import Usd
from redraft.contracts.templates import Template, TemplatedJson, names_in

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
    declared_files: FilePatterns = Field((), alias="files")
    """Files, folders or globs that decide its output, such as a prompt that its code opens. They count as its code."""

    @property
    def own_names(self) -> set[str]:
        """What its templates can name besides the steps."""
        return {"case"}

    def inputs(self, earlier: list[str]) -> set[str]:
        return (names_in(self) - self.own_names) | set(self.needs)

    @property
    def has_effects(self) -> bool:
        return not self.repeatable

    @property
    def recorded_field(self) -> str | None:
        return self.recorded

    def model_names(self) -> dict[str, str]:
        """The models that it calls, by the key that names each."""
        return {}

    def files(self) -> tuple[str, ...]:
        """The files beside the suite that decide its output."""
        return (*named_files(self), *self.declared_files)


class ModelStep(Step):
    kind: Literal["model"]
    model: str
    prompt: Template
    system: Template | None = None
    shape: SchemaSource | None = Field(None, alias="schema")
    """A JSON Schema, a file that holds one, or `module:Class`. An output that breaks it is a `schema_violation`."""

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
        return (self.corpus, *self.declared_files)


class RecordedStep(Step):
    """An output that is in the case already, with no way to repair it."""

    kind: Literal["recorded"]
    field: str

    @property
    def recorded_field(self) -> str:
        return self.field


class PythonStep(Step):
    """A function of one argument, a `StepContext`. Without `needs`, it needs every step above it."""

    kind: Literal["python"]
    function: CodeRef
    timeout: PositiveFloat = 300
    """Seconds, its model calls included."""
    cost: Usd = 0
    """USD for each call, for what it spends outside the ledger."""

    def inputs(self, earlier: list[str]) -> set[str]:
        return set(self.needs if "needs" in self.model_fields_set else earlier)


class HttpStep(Step):
    """Its templates can also name `repair`, and `query` where it has one."""

    kind: Literal["http"]
    url: Template
    method: Literal["GET", "POST", "PUT"] | None = None
    """Left out: POST where there is a body, else GET."""
    params: dict[str, TemplatedJson] = Field(default_factory=dict)
    body: TemplatedJson = None
    """Sent as JSON."""
    headers: dict[str, Template] = Field(default_factory=dict)
    api_key_env: VariableName | None = None
    api_key_header: str = "Authorization"
    """Authorization gets `Bearer` before the key. Any other header gets the key alone."""
    query: Template | None = None
    """A search query, which `re_retrieve` extends with the evidence."""
    output: FieldPath | None = None
    """Where in the reply the output is. Left out: the whole reply."""
    id_field: str = "id"
    """With `text_field`, the keys of each passage in a retrieval step's reply."""
    text_field: str = "text"
    cost: Usd | None = None
    """USD for each call. Required under a money cap; 0 is free."""
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 3
    requests_per_minute: PositiveInt | None = None

    @model_validator(mode="after")
    def _keeps_keys_safe(self) -> Self:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.netloc or "{" in parts.netloc:
            raise ValueError("`url` must start with http:// or https:// and a host that is not a template")
        for name in self.headers:
            if (
                name.lower().endswith(("authorization", "key", "token", "secret", "cookie"))
                and "idempot" not in name.lower()
            ):
                raise ValueError(f"suites are stored, so give {name} with `api_key_env` and `api_key_header`")
        return self

    @property
    def own_names(self) -> set[str]:
        return {"case", "repair", *(["query"] if self.query else [])}


class Tool(Contract):
    """`module:function` alone will do. Its annotations and docstring describe it to the model."""

    function: CodeRef
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")] | None = None
    description: str | None = None
    cost: Usd = 0
    """USD for each call."""
    repeatable: bool = True
    """False for a tool with side effects. A repair that would redo one of its calls escalates."""
    timeout: PositiveFloat = 60

    @property
    def called(self) -> str:
        return self.name or self.function.name.rpartition(".")[2]


def _as_tool(given: Any) -> Any:
    return {"function": given} if isinstance(given, str) else given


class AgentStep(Step):
    """A model with tools. Templates see its output as `.answer` and `.calls`."""

    kind: Literal["agent"]
    model: str
    prompt: Template
    system: Template | None = None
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

    def model_names(self) -> dict[str, str]:
        return {"model": self.model}


AnyStep = Annotated[
    ModelStep | SearchStep | PythonStep | HttpStep | AgentStep | RecordedStep, Field(discriminator="kind")
]
