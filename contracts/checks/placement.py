"""Checks on tool calls that their step can never satisfy, or never break."""

from collections.abc import Iterable, Iterator, Sequence

from redraft.contracts.checks.arguments import ToolArgumentsMatch, ToolArgumentsValid
from redraft.contracts.checks.trajectory import ToolCount, ToolsForbidden, ToolsNotRepeated, ToolsOrdered, ToolsRequired
from redraft.contracts.errors import KeyPath, Problem, suggest
from redraft.contracts.steps import AgentStep, Step
from redraft.contracts.templates import templates_in

_NAME_TOOLS = (ToolsRequired, ToolsForbidden, ToolsOrdered, ToolCount, ToolsNotRepeated)


def misplaced(evaluators: Iterable[tuple[KeyPath, object]], steps: Sequence[Step]) -> Iterator[Problem]:
    """The steps that the checks name must exist."""
    by_id = {step.id: step for step in steps}
    for path, check in evaluators:
        if not isinstance(check, (*_NAME_TOOLS, ToolArgumentsMatch, ToolArgumentsValid)):
            continue
        step = by_id[check.step] if check.step else steps[-1]
        if step.kind in ("model", "search") and not check.field:
            yield Problem(path, f"'{step.id}' is a {step.kind} step, which calls no tools. Set `step` to an agent.")
        elif not isinstance(step, AgentStep):
            if isinstance(check, ToolArgumentsValid) and check.schemas is None:
                yield Problem(path, f"'{step.id}' is not an agent step, so `schemas` must name a file of tools.")
        elif isinstance(check, _NAME_TOOLS) and not step.recorded_field:  # a log may have other tools
            known = [tool.called for tool in step.tools]
            for place, name in templates_in(check.tools, (*path, "tools")):
                if "{" not in name and name not in known:
                    yield Problem(place, f"'{step.id}' has no tool called '{name}'. {suggest(name, known)}")
