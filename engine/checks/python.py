"""The `python` check: calling a user's function, and making sure that what it returns is a verdict."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel, Field, PositiveFloat

from redraft.contracts.base import shorten
from redraft.contracts.callables import annotation_is
from redraft.contracts.checks import Check, Subject
from redraft.contracts.code import CodeRef
from redraft.contracts.errors import TrialFailed
from redraft.contracts.findings import Observation
from redraft.contracts.templates import TemplatedJson, fill
from redraft.engine.signatures import UserFunction
from redraft.engine.usercode import ToolError, call_user
from redraft.readers.code import load_object


def _first_argument(function: UserFunction) -> Callable[[Subject], Any]:
    """Its annotation says whether it wants the text, a pydantic model or the Subject."""
    first = next(iter(function.parameters.values()), None)
    if first and annotation_is(first, "str"):
        return lambda subject: subject.text
    with suppress(NameError, TypeError):
        wanted = get_type_hints(function.function).get(first.name) if first else None
        if isinstance(wanted, type) and issubclass(wanted, BaseModel):
            return lambda subject: wanted.model_validate_json(subject.text)
    return lambda subject: subject


class PythonCheck(Check):
    """A function that takes a `Subject`, text or a pydantic model, and returns a bool, an `Observation` or several."""

    loads = ("function",)
    offers_fix = True

    function: CodeRef
    arguments: dict[str, TemplatedJson] = Field(default_factory=dict)
    """Passed by keyword, after the subject."""
    timeout: PositiveFloat = 60

    def load(self, folder: Path) -> Any:
        function = UserFunction(self.function, load_object(folder, self.function))
        function.require(1, self.arguments, "It gets the output, and then `arguments`.")
        return function.function, _first_argument(function)

    async def evaluate(self, subject: Subject) -> list[Observation]:
        function, argument_from = subject.resource
        arguments = fill(self.arguments, subject.names)

        def call() -> Any:
            result = function(argument_from(subject), **arguments)
            # A generator's body is the user's code too, so it runs here, under the same time limit.
            return list(result) if inspect.isgenerator(result) else result

        try:
            result = await call_user(self.function, call, self.timeout)
        except ToolError as error:
            raise TrialFailed(f"{self.function} raised ToolError: {error}") from None
        if isinstance(result, bool) or (isinstance(result, list | tuple) and not result):
            summary = (inspect.getdoc(function) or "").partition("\n")[0].rstrip(".")
            demand = self.demand(f"an output for which this holds: {summary or self.function.name.replace('_', ' ')}")
            passed = result is not False
            return [demand.saw(passed, f"one for which it does{'' if passed else ' not'}", subject.whole)]
        observations = list(result) if isinstance(result, list | tuple) else [result]
        for seen in observations:
            if not isinstance(seen, Observation):
                wanted = "a bool, an Observation or a list of Observations"
                raise TrialFailed(f"{self.function} returned {shorten(repr(result), 80)}, and must return {wanted}")
        return [seen.model_copy(update={"expected": self.demand(seen.expected).expected}) for seen in observations]
