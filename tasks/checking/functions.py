"""The `python` check: calling a user's function, and making sure that what it returns is a verdict."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from pydantic import TypeAdapter, ValidationError

from redraft.contracts.base import shorten
from redraft.contracts.checks.base import Subject
from redraft.contracts.checks.programs import PythonCheck
from redraft.contracts.errors import TrialFailed, suggest
from redraft.contracts.fields import FieldPath
from redraft.contracts.findings import Observation
from redraft.contracts.templates import fill
from redraft.tasks.usercode import ToolError, call_user


def _problem(seen: Observation, failures: Collection[str]) -> str | None:
    if seen.passed is None:
        return "an Observation with passed=None, and a check must decide"
    if seen.failure is not None and seen.failure not in failures:
        return f"the failure class '{seen.failure}', which has no route. {suggest(seen.failure, failures)}"
    if seen.evidence and seen.evidence.path:
        try:
            TypeAdapter(FieldPath).validate_python(seen.evidence.path)
        except ValidationError:
            return f"evidence with the path {seen.evidence.path!r}, which is not a JSONPath"
    return None


async def run_function(
    check: PythonCheck, subject: Subject, function: Callable[..., Any], failures: Collection[str]
) -> list[Observation]:
    arguments = fill(check.arguments, subject.names)

    def call() -> Any:
        result = function(subject, **arguments)
        # A generator's body is the user's code too, so it runs here, under the same time limit.
        return list(result) if inspect.isgenerator(result) else result

    try:
        result = await call_user(check.function, call, check.timeout)
    except ToolError as error:
        raise TrialFailed(f"{check.function} raised ToolError: {error}") from None
    if isinstance(result, bool) or (isinstance(result, list | tuple) and not result):
        summary = (inspect.getdoc(function) or "").partition("\n")[0].rstrip(".")
        demand = check.demand(f"an output for which this holds: {summary or check.function.name.replace('_', ' ')}")
        passed = result is not False
        return [demand.saw(passed, f"one for which it does{'' if passed else ' not'}", subject.whole)]
    observations = list(result) if isinstance(result, list | tuple) else [result]
    for seen in observations:
        if not isinstance(seen, Observation):
            wanted = "a bool, an Observation or a list of Observations"
            raise TrialFailed(f"{check.function} returned {shorten(repr(result), 80)}, and must return {wanted}")
        if problem := _problem(seen, failures):
            raise TrialFailed(f"{check.function} returned {problem}")
    return [seen.model_copy(update={"expected": check.demand(seen.expected).expected}) for seen in observations]
