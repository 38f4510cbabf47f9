"""Users' code and schemas, loaded once, before anything is spent."""

from collections.abc import Callable
from typing import Any

from redraft.contracts.base import digest
from redraft.contracts.checks.arguments import ToolArgumentsValid
from redraft.contracts.checks.shape import FitsSchema
from redraft.contracts.code import CodeRef
from redraft.contracts.steps import AgentStep, ModelStep
from redraft.contracts.walking import instances_in
from redraft.readers.code import load_object
from redraft.readers.suite import LoadedSuite
from redraft.tasks.checking.tool_schemas import read_tool_schemas
from redraft.tasks.shapes import Shape
from redraft.tasks.steps.tools import Toolbox


class Materials:
    """Raises BadInput, with the key that names what cannot be loaded."""

    def __init__(self, loaded: LoadedSuite) -> None:
        self.code: dict[str, Callable[..., Any]] = {}
        self.toolboxes: dict[str, Toolbox] = {}
        """By the agent step's id."""
        self._shapes: dict[str, Shape] = {}
        for path, ref in instances_in(loaded.suite, CodeRef):
            with loaded.blaming(path):
                self.code[ref] = load_object(loaded.folder, ref)
        shapes = [(path, step.shape) for path, step in instances_in(loaded.suite, ModelStep)]
        for path, source in shapes + [(path, check.shape) for path, check in instances_in(loaded.suite, FitsSchema)]:
            if source is not None:
                with loaded.blaming((*path, "schema")):
                    self._shapes[digest(source)] = Shape(source, loaded.folder)
        for path, step in instances_in(loaded.suite, AgentStep):
            with loaded.blaming((*path, "tools")):
                self.toolboxes[step.id] = Toolbox(step.tools, self.code)
        for path, check in instances_in(loaded.suite, ToolArgumentsValid):
            if check.schemas:
                with loaded.blaming((*path, "schemas")):
                    read_tool_schemas(loaded.path(check.schemas))

    def shape(self, source: Any) -> Shape:
        return self._shapes[digest(source)]
