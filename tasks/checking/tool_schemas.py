"""The schemas that `tool_arguments_valid` holds calls to: from a file, or an agent's own."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from redraft.contracts.checks.arguments import ToolArgumentsValid, Validate
from redraft.contracts.checks.differences import path_of
from redraft.contracts.code import schema_problem
from redraft.contracts.errors import BadInput, TrialFailed
from redraft.contracts.models import ToolCall
from redraft.readers.rows import read_rows
from redraft.tasks.shapes import schema_errors
from redraft.tasks.steps.tools import Toolbox
from redraft.tasks.usercode import ToolError

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def _by_schema(schema: dict[str, Any], arguments: Any) -> Iterator[str]:
    for error in schema_errors(schema, arguments):
        place = path_of(error.absolute_path).removeprefix("$").removeprefix(".")
        yield f"{place}: {error.message}" if place else error.message


def _by_function(toolbox: Toolbox, name: str, arguments: Any) -> Iterator[str]:
    """The same test that the agent's call met, so that the check never rejects what the tool accepted."""
    try:
        toolbox.bind(ToolCall(id="checked", name=name, arguments=arguments))
    except ToolError as error:
        yield str(error)


def read_tool_schemas(path: Path) -> Mapping[str, Validate]:
    """Raises BadInput."""
    tools: dict[str, Validate] = {}
    for row in read_rows(path):
        tool = row.fields.get("function", row.fields)
        if not isinstance(tool, dict) or not isinstance(name := tool.get("name"), str):
            raise BadInput(f"{row.place}: a tool needs a `name`, and its schema under `parameters` or `input_schema`.")
        if name in tools:
            raise BadInput(f"{row.place}: there are two tools called '{name}'.")
        schema = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key) is not None), None)
        if schema is None and tool.keys() - {"name", "description", "type", "strict", *_SCHEMA_KEYS}:
            raise BadInput(f"{row.place}: the schema of '{name}' must be under `parameters` or `input_schema`.")
        if problem := schema_problem(schema or {}) if isinstance(schema, dict | None) else "is not a JSON object":
            raise BadInput(f"{row.place}: the schema of '{name}' {problem}.")
        tools[name] = partial(_by_schema, schema or {})
    return tools


@lru_cache(maxsize=32)
def _read_once(path: Path, version: tuple[int, int]) -> Mapping[str, Validate]:
    return read_tool_schemas(path)


def validators_for(check: ToolArgumentsValid, folder: Path, toolbox: Toolbox | None) -> Mapping[str, Validate]:
    if check.schemas:
        path = folder / Path(check.schemas).expanduser()
        status = path.stat()
        try:
            return _read_once(path, (status.st_mtime_ns, status.st_size))
        except BadInput as error:
            raise TrialFailed(str(error)) from None
    if toolbox is None:
        raise TrialFailed("the checked step is not an agent, so `schemas` must name a file of tools")
    return {tool.name: partial(_by_function, toolbox, tool.name) for tool in toolbox.schemas}
