"""Requests that another program wrote: which API each is for, and the most tokens that it can be billed for."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from redraft.contracts.models import Model

Api = Literal["chat", "responses", "messages", "embeddings"]

PATHS: Mapping[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "messages": "/v1/messages",
    "embeddings": "/embeddings",
}
CAP_FIELDS: Mapping[Api, tuple[str, ...]] = {
    "chat": ("max_tokens", "max_completion_tokens"),
    "responses": ("max_output_tokens",),
    "messages": ("max_tokens",),
    "embeddings": (),
}

# What servers add around messages, and the prompt that they write for tools and schemas.
_FRAMING_TOKENS, _HIDDEN_PROMPT_TOKENS = 256, 1024
_HIDDEN_PROMPT_FIELDS = frozenset({"tools", "functions", "response_format", "text", "output_config", "output_format"})
_IMAGE_TOKENS = {"image_url": 36_000, "input_image": 36_000, "computer_screenshot": 36_000, "image": 4_784}
_SCALED_IMAGE_TOKENS = 3_000
_UNBOUNDED_PARTS = ("file", "input_file", "input_audio", "item_reference", "document", "container_upload")


def api_at(path: str) -> Api | None:
    return next((api for api, ending in PATHS.items() if path.endswith(ending)), None)


def provider_of(api: Api) -> str:
    return "anthropic" if api == "messages" else "openai"


def _count(body: Mapping[str, Any], name: str) -> int:
    value = body[name]
    if type(value) is not int or not 0 < value < 2**24:
        raise ValueError(f"`{name}` must be a whole number from 1 to {2**24 - 1:,}")
    return value


def output_bound(api: Api, body: Mapping[str, Any]) -> int | None:
    """None where the request sets no cap. Raises ValueError."""
    caps = [_count(body, name) for name in CAP_FIELDS[api] if body.get(name) is not None]
    if not caps:
        return None if CAP_FIELDS[api] else 0
    return max(caps) * (1 if body.get("n") is None else _count(body, "n"))


def cap_field(api: Api, model: Model) -> str:
    if api != "chat":
        return CAP_FIELDS[api][0]
    return model.max_tokens_field or CAP_FIELDS[api][model.is_openais]


def _parts(value: Any) -> Iterator[dict[str, Any]]:
    """Messages, their parts, and the parts of tools' results."""
    for part in value if isinstance(value, list) else [value]:
        if isinstance(part, dict):
            yield part
            for key in ("content", "output"):
                if isinstance(part.get(key), list | dict):
                    yield from _parts(part[key])


def input_bound(body: Mapping[str, Any], size: int) -> tuple[int, str | None]:
    """One token for each of the request's `size` bytes, and any part that its bytes do not bound."""
    tokens = size + _FRAMING_TOKENS + _HIDDEN_PROMPT_TOKENS * (not _HIDDEN_PROMPT_FIELDS.isdisjoint(body))
    unbounded = None
    for part in _parts(body.get("messages") or body.get("input")):
        kind, source = str(part.get("type")), part.get("image_url") or part.get("source")
        fields = source if isinstance(source, dict) else {"url": source, "detail": part.get("detail")}
        if kind in _IMAGE_TOKENS:  # an image's size in bytes says nothing of its tokens
            tokens += _SCALED_IMAGE_TOKENS if fields.get("detail") in ("low", "high") else _IMAGE_TOKENS[kind]
            data = fields.get("data") or fields.get("url")
            tokens -= len(data) if isinstance(data, str) else 0
        elif kind in _UNBOUNDED_PARTS and fields.get("type") != "text":
            unbounded = f"a part of type `{kind}`"
    return tokens, unbounded
