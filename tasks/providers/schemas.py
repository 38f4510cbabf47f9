"""Which JSON Schemas a provider can enforce. Every reply is validated locally as well."""

from collections.abc import Iterator
from typing import Any

_BY_NAME = ("properties", "$defs", "definitions")
_IN_LISTS = ("anyOf", "allOf", "oneOf", "prefixItems")
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"}


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        named = [child for key in _BY_NAME for child in schema.get(key, {}).values()]
        for child in (*named, *(child for key in _IN_LISTS for child in schema.get(key, ())), schema.get("items")):
            yield from subschemas(child)


def is_strict(schema: dict[str, Any]) -> bool:
    """OpenAI enforces only schemas whose objects are closed and require every property."""
    return schema.get("type") == "object" and all(
        not {"allOf", "oneOf", "not", "if", "prefixItems"} & part.keys()
        and ("$ref" not in part or len(part) == 1)
        and (
            part.get("type") != "object"
            or (
                part.get("additionalProperties") is False
                and set(part.get("required", ())) == set(part.get("properties", ()))
            )
        )
        for part in subschemas(schema)
    )


def for_anthropic(schema: dict[str, Any]) -> dict[str, Any]:
    """Changes `schema`: Anthropic wants closed objects, and refuses bounds."""
    for part in subschemas(schema):
        for keyword in (*_BOUNDS, "minItems", "maxItems"):
            part.pop(keyword, None)
        if "oneOf" in part:
            part["anyOf"] = part.pop("oneOf")
        if part.get("type") == "object":
            part["additionalProperties"] = False
    return schema
