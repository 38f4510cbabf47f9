"""Checks on the arguments of an agent's calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import field_validator

from redraft.contracts.base import counted, shorten
from redraft.contracts.checks.base import Check, Subject
from redraft.contracts.checks.differences import Difference, differences, path_of, shown
from redraft.contracts.checks.trajectory import at_call
from redraft.contracts.errors import TrialFailed, suggest
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.logged_calls import parsed_arguments
from redraft.contracts.templates import TemplatedJson, as_text

Validate = Callable[[Any], Iterable[str]]
"""Says what is wrong with a tool's arguments."""

_CALL_FORM = "must be written {name: look_up, arguments: {order: 7}}"


class ToolArgumentsValid(Check):
    """Each call names a tool that exists, and its arguments fit that tool's schema."""

    kind: Literal["tool_arguments_valid"]
    failure: str = "tool_misuse"
    schemas: str | None = None
    """A file of tools in OpenAI's, Anthropic's or MCP's form. Left out: the agent step's own tools."""

    def files(self) -> tuple[str, ...]:
        return (self.schemas,) if self.schemas else ()

    def against(self, subject: Subject, tools: Mapping[str, Validate]) -> list[Observation]:
        calls, faults = subject.calls, []
        for index, call in enumerate(calls):
            demand = self.demand(f"arguments that fit the schema of {call.name}")
            if call.name not in tools:
                demand = self.demand("a call to a tool that exists")
                problems = [f"there is no tool '{call.name}'. {suggest(call.name, tools)}".removesuffix(".")]
            elif not isinstance(call.arguments, dict):
                problems = ["arguments that are not a JSON object"]
            else:
                problems = list(tools[call.name](call.arguments))
            if problems:
                faults.append(demand.missed(shorten("; ".join(problems), 600), at_call(calls, index)))
        demand = self.demand("arguments that fit each tool's schema", "a call with invalid arguments")
        return faults or [demand.met(counted(len(calls), "valid call"), Evidence.absent("an invalid call"))]


def _is_call(value: Any) -> bool:
    # Any other key is likely the arguments under another name, which would then go unchecked.
    return isinstance(value, dict) and isinstance(value.get("name"), str) and value.keys() <= {"name", "arguments"}


def _pairs(fitting: Sequence[Sequence[int]]) -> dict[int, int]:
    """From a call to the expected call that it stands for. As many are paired as can be."""
    owner: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for call in fitting[wanted]:
            if call not in tried:
                tried.add(call)
                if call not in owner or place(owner[call], tried):
                    owner[call] = wanted
                    return True
        return False

    for wanted in range(len(fitting)):
        place(wanted, set())
    return owner


def _told(difference: Difference) -> str:
    name = path_of(difference.keys).removeprefix("$").removeprefix(".") or "arguments"
    return f"{name} is {shown(difference.given)}, not {shown(difference.wanted)}"


class ToolArgumentsMatch(Check):
    """Each expected call was made, in any order, by a call of its own that did not fail."""

    kind: Literal["tool_arguments_match"]
    failure: str = "tool_misuse"
    calls: TemplatedJson
    """A list of `{name, arguments}`, or a template that gives one."""
    exact: bool = False
    """Allow no arguments besides the expected ones."""

    @field_validator("calls")
    @classmethod
    def _are_calls(cls, calls: Any) -> Any:
        for call in calls if isinstance(calls, list) else [calls]:
            if not (_is_call(call) or (isinstance(call, str) and "{{" in call)):
                raise ValueError(f"has a call that {_CALL_FORM}")
        return calls

    def _expected(self, subject: Subject) -> list[tuple[str, Any]]:
        expected = subject.items(self.calls)
        if wrong := [call for call in expected if not _is_call(call)]:
            raise TrialFailed(f"an expected call {_CALL_FORM}, and one is {shorten(as_text(wrong[0]), 120)}")
        return [(call["name"], parsed_arguments(call.get("arguments"))) for call in expected]

    def evaluate(self, subject: Subject) -> list[Observation]:
        calls, expected = subject.calls, self._expected(subject)
        gaps = [
            {
                index: list(differences(arguments, call.arguments, extra_keys=not self.exact))
                for index, call in enumerate(calls)
                if call.name == name and not call.failed
            }
            for name, arguments in expected
        ]
        owner = _pairs([[index for index, gap in each.items() if not gap] for each in gaps])
        made = {wanted: index for index, wanted in owner.items()}
        seen = []
        for wanted, (name, arguments) in enumerate(expected):
            call = shorten(f"call {name}({as_text(arguments)})", 600)
            demand = self.demand(f"the {call}", f"no {call}")
            spare = {index: gap for index, gap in gaps[wanted].items() if index not in owner}
            if wanted in made:
                seen.append(demand.met("that call", at_call(calls, made[wanted])))
            elif spare:
                nearest = min(spare, key=lambda index: len(spare[index]))
                told = "; ".join(map(_told, spare[nearest]))
                seen.append(demand.missed(shorten(f"a call in which {told}", 600), at_call(calls, nearest)))
            else:
                seen.append(demand.missed("no such call", Evidence.absent(f"a call to {name}")))
        return seen or [self.demand("no particular call").met(counted(len(calls), "call"), subject.whole)]
