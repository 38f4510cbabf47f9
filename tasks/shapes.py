"""A JSON Schema or a pydantic class, and how an output breaks it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from redraft.contracts.base import shorten
from redraft.contracts.candidate import StepOutput
from redraft.contracts.code import CodeRef, schema_problem
from redraft.contracts.fields import data_of
from redraft.contracts.findings import Evidence, Observation
from redraft.readers.code import load_object
from redraft.readers.files import CannotOpen, read_text
from redraft.readers.yaml_tree import parse_yaml


def _path(keys: Sequence[str | int]) -> str:
    return "$" + "".join(f".{key}" if str(key).isidentifier() else f"[{json.dumps(key)}]" for key in keys)


def _violation(keys: Sequence[str | int], message: str, value: Any, missing: bool = False) -> Observation:
    text = str(keys[-1]) if missing else shorten(json.dumps(value, ensure_ascii=False, default=str))
    evidence = Evidence(kind="absence" if missing else "path", text=text, path=_path(keys))
    return Observation(passed=False, expected="JSON that fits the schema", observed=shorten(message), evidence=evidence)


class Shape:
    """Raises CannotOpen."""

    def __init__(self, source: Any, folder: Path) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        if isinstance(source, CodeRef):
            try:
                self._adapter = TypeAdapter(load_object(folder, source))
                source = self._adapter.json_schema()
            except PydanticUserError as error:
                raise CannotOpen(f"{source} is not a class that pydantic can describe: {error.message}") from None
        elif isinstance(source, str):
            path = folder / source
            source = parse_yaml(read_text(path).replace("\t", " "), path).data  # JSON is YAML, but for tabs
            if problem := schema_problem(source) if isinstance(source, dict) else "is not a JSON object":
                raise CannotOpen(f"{path} {problem}.")
        self.schema: dict[str, Any] = source

    def observe(self, output: StepOutput) -> list[Observation]:
        whole = Evidence.span(output.text, 0, len(output.text))
        try:
            data = data_of(output)
        except ValueError as error:
            return [Observation(passed=False, expected="valid JSON", observed=str(error), evidence=whole)]
        violations = list(self._by_class(self._adapter, data) if self._adapter else self._by_schema(data))
        return violations or [
            Observation(passed=True, expected="JSON that fits the schema", observed="it fits", evidence=whole)
        ]

    @staticmethod
    def _by_class(adapter: TypeAdapter[Any], data: Any) -> Iterator[Observation]:
        try:
            # Strict, since templates and later checks see the JSON as it is: "3" must not pass for 3.
            adapter.validate_json(json.dumps(data), strict=True)
        except ValidationError as failure:
            for error in failure.errors():
                yield _violation(error["loc"], error["msg"], error["input"], missing=error["type"] == "missing")

    def _by_schema(self, data: Any) -> Iterator[Observation]:
        from jsonschema import validators
        from referencing import Registry

        # An empty registry, so that a `$ref` is never fetched from the network.
        validator = validators.validator_for(self.schema)(self.schema, registry=Registry())
        for error in validator.iter_errors(data):
            keys = list(error.absolute_path)
            if error.validator == "required":
                name = next(
                    name for name in cast(list[str], error.validator_value) if error.message.startswith(repr(name))
                )
                yield _violation([*keys, name], error.message, None, missing=True)
            else:
                yield _violation(keys, error.message, error.instance)
