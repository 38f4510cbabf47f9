"""The models that a suite calls, and what passes to and from them."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from redraft.contracts.base import Contract
from redraft.contracts.money import Price, Usage

_OFFICIAL = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
}
_RESERVED_PARAMS = frozenset({"max_tokens", "max_completion_tokens", "n", "stream", "model", "messages"})


def _web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("must be an address that starts with http:// or https://")
    return url


Url = Annotated[str, AfterValidator(_web_address)]


def _variable_name(name: str) -> str:
    # The value is not echoed: it may be the key itself.
    if not name.isidentifier():
        raise ValueError("must be the name of an environment variable, not the key itself")
    return name


VariableName = Annotated[str, AfterValidator(_variable_name)]


class Model(Contract):
    provider: Literal["openai", "anthropic", "local", "nli"]
    """`openai` is any compatible server; `local` runs in this process, as does `nli`, an entailment model."""
    model: str
    """The provider's name for it. For `local` and `nli`, a Hugging Face id or a folder."""
    max_tokens: PositiveInt = 1024
    """The cap on each reply, reasoning included. It bounds the call's hold."""
    temperature: Annotated[float, Field(ge=0)] | None = None
    seed: int | None = None
    base_url: Url | None = None
    api_key_env: VariableName | None = None
    """The variable that holds the key. The provider's usual one is used only at the provider's own address."""
    price: Price | None = None
    """Left out: looked up for known models."""
    timeout: PositiveFloat = 120
    """Seconds for one whole call."""
    retries: NonNegativeInt = 3
    """Further tries after a passing fault. A rate limit gets three times as many."""
    requests_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The name under which an OpenAI-compatible server takes the cap."""
    structured_output: bool = True
    """Send schemas for the server to enforce. Replies are validated here either way."""
    params: dict[str, JsonValue] = Field(default_factory=dict)
    """Further fields of the request, such as `reasoning_effort`."""

    @model_validator(mode="after")
    def _keeps_the_hold_an_upper_bound(self) -> Self:
        if reserved := sorted(_RESERVED_PARAMS & self.params.keys()):
            raise ValueError(f"`params` cannot set `{reserved[0]}`, since each call's hold depends on it")
        return self

    @property
    def in_process(self) -> bool:
        return self.provider in ("local", "nli")

    @property
    def url(self) -> str:
        return self.base_url or _OFFICIAL[self.provider][0]

    @property
    def is_official(self) -> bool:
        if self.in_process:
            return False
        return urlsplit(self.url)[:2] == urlsplit(_OFFICIAL[self.provider][0])[:2]

    @property
    def key_variable(self) -> str | None:
        return self.api_key_env or (_OFFICIAL[self.provider][1] if self.is_official else None)


class ToolCall(Contract):
    id: str
    name: str
    arguments: JsonValue


class Message(Contract):
    role: Literal["user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None


class ToolSchema(Contract):
    name: str
    description: str
    parameters: dict[str, Any]


class Request(Contract):
    system: str | None = None
    messages: tuple[Message, ...]
    json_schema: dict[str, Any] | None = None
    tools: tuple[ToolSchema, ...] = ()
    shared_system: bool = False
    """Many calls begin with this system text, so it is worth caching."""

    @classmethod
    def of(cls, prompt: str, **fields: Any) -> "Request":
        return cls(messages=(Message(role="user", content=prompt),), **fields)

    def followed_by(self, *messages: Message) -> "Request":
        return self.model_copy(update={"messages": (*self.messages, *messages)})

    def recorded(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def input_bound(self, recorded: str | None = None) -> int:
        """At most this many tokens: one for each byte, and room for what servers add around messages."""
        hidden_prompt = 1024 if self.json_schema or self.tools else 0
        return len((recorded or self.recorded()).encode()) + 16 * len(self.messages) + 256 + hidden_prompt


class Reply(Contract):
    text: str
    finish: Literal["stop", "length", "refusal"] = "stop"
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    model: str | None = None
    """The version that the provider reports."""
