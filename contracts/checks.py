"""The one shape of a check: a subject goes in, and observations come out."""

import math
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import JsonValue, model_validator

from redraft.contracts.base import shorten
from redraft.contracts.candidate import StepOutput, ToolUse
from redraft.contracts.cells import list_or_text, unpacked
from redraft.contracts.chats import Turns
from redraft.contracts.errors import Problem, TrialFailed
from redraft.contracts.fields import FieldPath
from redraft.contracts.findings import Evidence, Measurement, Observation
from redraft.contracts.kinds import Kind, Registry
from redraft.contracts.numerals import number_in
from redraft.contracts.outputs import typed
from redraft.contracts.requirements import Requirement
from redraft.contracts.routes import Scope
from redraft.contracts.rules import Rule
from redraft.contracts.scores import Better, Classes, Labelling
from redraft.contracts.templates import Condition, Names, Template, as_text, fill
from redraft.contracts.trajectories import is_conversation, trajectory_of

Seen = Observation | Sequence[Observation]
Templates = Template | tuple[Template, ...]
HoldBack = Callable[[str, int], int]
"""Takes a stream's text so far and how many of its characters have been shown, and gives how many may be."""


def quoted(texts: Iterable[str], joiner: str = "and") -> str:
    return f" {joiner} ".join(f'"{shorten(text)}"' for text in texts)


def as_list(value: Any) -> list[Any]:
    """Reads a value as a list. A spreadsheet's cell is text, so text that spells a JSON list counts as that list."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = list_or_text(value)
    return list(value) if isinstance(value, list) else [] if value is None or value == "" else [value]


def as_texts(value: Any, banned: bool = False) -> list[str]:
    """A value from a case or a step as one or more texts."""
    if isinstance(value, str) and isinstance(listed := list_or_text(value), list):
        if all(isinstance(item, str) for item in listed):
            value = listed
        elif banned and len(listed) > 1:
            # [1, 2] is as likely an answer as a list of two, and the wrong guess would pass.
            raise TrialFailed(
                f"{shorten(value, 80)!r} may be a list or one text. "
                "Write `{{ case.name | fromjson }}` for a list, or `{{ [case.name] }}` for one text"
            )
    return [as_text(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def readable(calls: tuple[ToolUse, ...]) -> tuple[ToolUse, ...]:
    """Returns the calls unchanged. Raises TrialFailed for a call without a name, which may be to any tool."""
    if unread := next((call for call in calls if not call.name), None):
        shown = shorten(as_text(unread.arguments), 160)
        raise TrialFailed(f"this may be a tool call, and which tool it calls cannot be read: {shown}")
    return calls


class RuleResult(NamedTuple):
    """What one check or criterion gave a candidate."""

    rule: Rule
    passed: bool | None
    """It is None where a judge was unsure."""
    score: float | None


@dataclass(frozen=True)
class Subject:
    """The output under a check, and what the check's templates can name."""

    output: StepOutput
    names: Names
    cost_usd: float = 0
    """What the checked step's calls cost."""
    seconds: float = 0
    """How long the checked step's calls took."""
    unmetered: str | None = None
    """Why `cost_usd` may not be what the step cost."""
    timed: bool = True
    """Whether `seconds` is known. It is not for a recorded output."""
    resource: Any = None
    """What the check's own `load` gave."""
    step_resource: Any = None
    """What the checked step's `load` gave."""
    embed: Callable[[str, Sequence[str]], Awaitable[Any]] | None = None
    """Takes one of the check's `embedders` and some texts, and gives an array with a unit vector for each text."""
    files: Mapping[str, str] | None = None
    """Each file's content by its path, if the checked step gives a folder."""
    recorded: Callable[[Callable[[], Awaitable[tuple[Any, float]]], Any, float], Awaitable[Any]] | None = None
    """Runs paid work through the ledger and gives its report.

    It takes the work, which gives a report and its cost, the request to record, and the most that it may cost in USD.
    """
    withheld: Sequence[Path] = ()
    """The files of cases and the home, which a program that the check starts may not read."""
    returned: Any = None
    """The very object that the step's function returned, where this process still has it."""
    classes: Mapping[str, Classes] | None = None
    """The classes that each `label` check took from the run's cases, by its `key`."""
    results: Mapping[str, RuleResult] = field(default_factory=dict)
    """For a check that `reads_scores`: what each check, and each `judge.criterion`, has given so far."""
    scores: Mapping[str, float | None] = field(default_factory=dict)
    """For a check that `reads_scores`: the candidate's scores so far, by their names in reports."""

    def value(self, template: str) -> Any:
        """The value of a template. One that is a single expression keeps its type."""
        return (template if isinstance(template, Template) else Template(template)).evaluate(self.names)

    @property
    def text(self) -> str:
        return self.output.text

    @property
    def data(self) -> Any:
        """The output as JSON data, or None where it is not JSON."""
        try:
            return typed(self.output).data()
        except ValueError:
            return None

    @property
    def case(self) -> dict[str, Any]:
        """The fields of the case. Hidden ones are left out, unless the check is held out or an oracle."""
        fields: dict[str, Any] = self.names["case"]
        return fields

    @property
    def steps(self) -> dict[str, Any]:
        """The outputs so far, by step id, as templates see them."""
        return {name: value for name, value in self.names.items() if name != "case"}

    @property
    def calls(self) -> tuple[ToolUse, ...]:
        """The output's tool calls.

        Raises TrialFailed if it has no record of calls, which differs from an empty record.
        """
        data: Any = self.output.data
        if data is None and self.output.calls is None:
            data = unpacked(self.text)
        calls = trajectory_of(data).calls if is_conversation(data) else self.output.calls
        if calls is None:
            raise TrialFailed("this output has no record of tool calls; it needs an agent step or a list of messages")
        return readable(calls)

    @property
    def whole(self) -> Evidence:
        return Evidence.span(self.text, 0, len(self.text))

    def texts(self, values: Template | Sequence[Template], banned: bool = False) -> list[str]:
        """One or more templates as a flat list, since a template may itself give a list."""
        texts: list[str] = []
        for template in [values] if isinstance(values, Template) else values:
            value = template.evaluate(self.names)
            texts += as_texts(value if template.mentions.names or isinstance(value, list) else [value], banned)
        if not texts or not all(text.strip() for text in texts):
            # Empty text is in every output, so the check would pass without looking.
            raise TrialFailed(f"{values!r} gives no text to compare with")
        return texts

    def items(self, values: Any) -> list[Any]:
        """Like `texts`, but the items keep their types, and there may be none."""
        parts = values if isinstance(values, list | tuple) else [values]
        return [item for part in parts for item in as_list(fill(part, self.names))]

    def decimal(self, value: float | Template) -> Decimal:
        given = value.evaluate(self.names) if isinstance(value, Template) else value
        number = number_in(as_text(given))
        if number is None or not math.isfinite(number):
            raise TrialFailed(f"{value!r} gives {shorten(as_text(given), 80)!r}, which is not a number")
        return number

    def number(self, value: float | Template) -> float:
        return float(self.decimal(value))


class Unusable(Observation):
    """A failure that is no verdict on what was asked, such as a missing field. `negate` never makes it a pass."""

    passed: bool | None = False


class Classified(Observation):
    """An observation of a classifier, from which reports make the confusion matrix."""

    labelling: Labelling


@dataclass(frozen=True)
class Demand:
    """What a check expects, in the words that a repair prompt will use."""

    expected: str

    def saw(self, passed: bool, observed: str, evidence: Evidence | None, score: float | None = None) -> Observation:
        return Observation(passed=passed, expected=self.expected, observed=observed, evidence=evidence, score=score)

    def met(self, observed: str, evidence: Evidence | None) -> Observation:
        return self.saw(True, observed, evidence)

    def missed(
        self, observed: str, evidence: Evidence | None, facts: Iterable[str] = (), fix: JsonValue = None
    ) -> Observation:
        return self.saw(False, observed, evidence).model_copy(update={"facts": tuple(facts), "fix": fix})


def offering(fix: JsonValue, faults: Sequence[Observation]) -> list[Observation]:
    """Attaches a fix that mends all of the faults to the first of them."""
    return [*(first.model_copy(update={"fix": fix}) for first in faults[:1]), *faults[1:]]


class CheckedStep(NamedTuple):
    id: str
    kind: str
    may_call_tools: bool
    tools: Sequence[str] | None
    """The names of the step's tools, or None if they are not known before it runs."""
    is_recorded: bool


class Check(Rule, Kind):
    """A deterministic rule. Each kind is one subclass with its fields and its `evaluate`."""

    registry = Registry("redraft.checks")
    public_name = "CheckKind"
    offers_fix: ClassVar[bool] = False
    """Whether a built-in kind can offer a fix. A user's own kind is assumed to be able to."""
    takes_screenshots: ClassVar[bool] = False
    always_scores: ClassVar[bool] = False
    """Whether a built-in kind can give a score without `better` or `score_as`. A user's own kind is assumed to."""
    finds_words: ClassVar[bool] = False
    """Whether it divides text into words, which takes a dictionary in a script without spaces."""
    scores_every_trial: ClassVar[bool] = False
    """Whether its score is taken even where a failure or an error kept it from running. It must call nothing."""
    reads_scores: ClassVar[bool] = False
    """Whether it reads what the other checks and the judges gave, and so runs after them all."""
    reference_key: ClassVar[str | None] = None
    """The key that may hold a reference answer."""

    kind: str
    when: Condition | None = None
    """It applies only to the cases for which this holds, and is counted as skipped in the others."""
    turns: Turns | None = None
    """Of a conversation: the assistant's words and calls in the `last` turn, or in `all`."""
    step: str | None = None
    """The step whose output is checked. Left out: the last."""
    file: str | None = None
    """Check this one file of a folder."""
    field: FieldPath | None = None
    """Check this field of a structured output, such as `lines[0].amount`."""
    negate: bool = False
    """Pass where the check would fail, and fail where it would pass."""
    scope: Scope | None = None
    fix: bool = False
    """Try the fix that the check offers, which costs no call, before any repair by a model."""
    reveal: bool | None = None
    """True: its reference answer is a fact for the repair. False: the repair is told only that the check failed."""

    @property
    def is_secret(self) -> bool:
        """Whether the user wrote `reveal: false`. A model that explains or rewrites then learns only that it failed."""
        return self.reveal is False and "reveal" in self.model_fields_set

    @abstractmethod
    def evaluate(self, subject: Subject) -> Seen | Awaitable[Seen]:
        """Passes if every observation does. Give evidence for a pass too: under `negate` it is the defect.

        Make it async if it waits for anything.
        """

    def requirements(self, subject: Subject) -> Iterable[Requirement]:
        """What any output must be like to pass, `negate` included, as far as that can be told without one."""
        return ()

    def hold_back(self, subject: Subject) -> HoldBack | None:
        """Keeps back the part of a stream that already fails, or is None where only the whole output can tell.

        It decides no verdict, and text that it keeps back is still shown if the whole output passes.
        """
        return None

    def problems(self, step: CheckedStep) -> Iterable[Problem]:
        """The reasons why the check cannot work on this step. Their paths are relative to the check."""
        return ()

    def embedders(self) -> Iterable[str]:
        """The suite's embedding models that it calls."""
        return ()

    @property
    def most_usd(self) -> float:
        """What one run of it may cost, besides embeddings."""
        return 0

    @property
    def only_measures(self) -> bool:
        """Whether it has no threshold, so that it gives a score and never a verdict."""
        return False

    @property
    def fields_in_code(self) -> set[str]:
        """The fields of a case that it is seen to read other than through a template."""
        return set()

    @property
    def may_read_hidden(self) -> bool:
        """Whether it may read hidden fields in the loop. A score with no verdict reaches no prompt and no route."""
        return self.oracle or (self.scores_every_trial and self.only_measures)

    @property
    def may_score(self) -> bool:
        is_built_in = type(self).__module__.startswith("redraft.")
        return self.always_scores or not is_built_in or bool(self.better or self.score_as)

    @property
    def direction(self) -> Better:
        # A check with no score of its own gives 1 for a pass, negated or not.
        return self.better or ("lower" if self.negate and self.always_scores else "higher")

    @model_validator(mode="after")
    def _has_a_verdict_to_change(self) -> Self:
        if self.only_measures and (self.negate or self.soft):
            raise ValueError(f"it has no threshold, so `{'negate' if self.negate else 'soft'}` has nothing to change")
        return self

    @model_validator(mode="after")
    def _reads_turns_whole(self) -> Self:
        if self.turns == "all" and (self.field or self.fix):
            raise ValueError("`turns: all` reads several replies, so it takes neither `field` nor `fix`")
        return self

    def why_no_fix(self) -> str | None:
        """The reason why `fix: true` would do nothing on this check, if there is one."""
        if not self.offers_fix and type(self).__module__.startswith("redraft."):
            return f"a check of the kind '{self.kind}' never offers a fix"
        if self.oracle:
            return "an oracle offers no fix, since that could hold what is hidden"
        return "a check with `negate` offers no fix" if self.negate else None

    @property
    def reference_answer(self) -> Any:
        """The reference answer as the suite writes it, with its templates unfilled, or None if there is none."""
        given = getattr(self, self.reference_key) if self.reference_key and not self.negate else None
        return list(given) if isinstance(given, tuple) else given

    def demand(self, expected: str, opposite: str | None = None) -> Demand:
        """States what the check expects. `opposite` is what it expects under `negate`."""
        return Demand((opposite or f"anything but {expected}") if self.negate else expected)

    def with_amount(self, seen: Observation, amount: float) -> Observation:
        """Gives a count or a cost as the score, where `better` says which way is good. No direction suits them all."""
        return seen.model_copy(update={"score": amount}) if self.better else seen

    def conflict(self, observed: str) -> Unusable:
        return Unusable(
            expected="requirements that can all hold",
            observed=observed,
            evidence=Evidence.absent("any output that could pass"),
            failure="contract_conflict",
            # The check's own scope is for defects of the output, and would pay for a repair that cannot work.
            scope="human" if self.scope else None,
        )

    def conclude(self, seen: Seen) -> list[Observation]:
        """The check's final observations, with `negate` applied."""
        observations = [seen] if isinstance(seen, Observation) else list(seen)
        if not self.negate or (observations and all(isinstance(each, Measurement) for each in observations)):
            return observations
        if unusable := [o for o in observations if isinstance(o, Unusable) or o.failure == "contract_conflict"]:
            return unusable
        failed = [each for each in observations if not each.passed]
        negated = {"passed": bool(failed), "facts": (), "fix": None}
        return [each.model_copy(update=negated) for each in failed[:1] or observations]


AnyCheck = Annotated[Check, Check.registry]
