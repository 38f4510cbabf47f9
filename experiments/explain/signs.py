"""What can set failed trials apart besides their hard findings: a soft check, a tool call, or a field of the case."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from redraft.contracts.base import shorten
from redraft.contracts.templates import as_text
from redraft.experiments.explain.contrasts import LEAST_UNITS
from redraft.experiments.explain.population import Population
from redraft.experiments.explain.trials import GradedTrial

Signs = Mapping[GradedTrial, Sequence["Sign"]]

_WORDS = {
    "soft": "the soft check `{}` failed",
    "error": "a call to `{}` went wrong",
    "called": "`{}` was called",
    "not_called": "`{}` was never called",
}
_LONGEST_VALUE = 60
_MOST_VALUES = 100
_FEW_NUMBERS = 8
_MOST_TOOLS = 50


class Sign(NamedTuple):
    kind: Literal["soft", "error", "called", "not_called", "field"]
    subject: str
    """The check, the tool or the field."""
    value: str = ""
    """For a field, what is true of it, such as `is "de"`."""

    @property
    def text(self) -> str:
        return f"`{self.subject}` {self.value}" if self.kind == "field" else _WORDS[self.kind].format(self.subject)

    @property
    def public_text(self) -> str:
        """The text without any value of a case."""
        return f"`{self.subject.partition('.')[0]}` has certain values" if self.kind == "field" else self.text


def fault_signs(trials: Sequence[GradedTrial]) -> Signs:
    """Each trial's failed soft checks, and the tools whose calls went wrong.

    Not only the first such call counts, since a harmless error often comes before the one that matters.
    """

    def of(trial: GradedTrial) -> list[Sign]:
        wrong = dict.fromkeys(Sign("error", call.tool) for call in trial.calls or () if call.went_wrong)
        return [*(Sign("soft", check) for check in trial.soft_failures), *wrong]

    return {trial: of(trial) for trial in trials}


def tool_signs(trials: Sequence[GradedTrial]) -> Signs:
    """For each of the commonest tools, whether a trial called it."""
    called = {trial: {call.tool for call in trial.calls} for trial in trials if trial.calls is not None}
    common = Counter(tool for tools in called.values() for tool in sorted(tools)).most_common(_MOST_TOOLS)
    pairs = {tool: (Sign("not_called", tool), Sign("called", tool)) for tool, _ in common}
    signs = {trial: [pair[tool in tools] for tool, pair in pairs.items()] for trial, tools in called.items()}
    return {trial: signs.get(trial, []) for trial in trials}


def _leaves(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The fields, with those of a mapping such as `metadata` in place of it."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", item) for key, item in value.items() if not isinstance(item, dict))
        else:
            yield name, value


def _quarters(amounts: Mapping[GradedTrial, float], unit: str = "") -> Iterator[tuple[GradedTrial, str]]:
    """Marks the highest and the lowest quarter of some amounts."""
    ordered = sorted(amounts.values())
    low, high = ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
    for trial, amount in amounts.items() if low < high else ():
        if amount <= low or amount >= high:
            yield trial, f"is at most {low:,g}{unit}" if amount <= low else f"is at least {high:,g}{unit}"


def _facts(values: Mapping[GradedTrial, Any]) -> Iterator[tuple[GradedTrial, str]]:
    """What can be said of one field in each trial."""
    numbers = {trial: value for trial, value in values.items() if type(value) in (int, float) and abs(value) < 1e300}
    if len(set(numbers.values())) > _FEW_NUMBERS:
        yield from _quarters(numbers)
        return
    texts = {trial: value for trial, value in values.items() if isinstance(value, str)}
    if len(set(texts.values())) > max(_FEW_NUMBERS, len(texts) / 10):
        yield from _quarters({trial: len(text) for trial, text in texts.items()}, " characters long")
    for trial, value in values.items():
        verb, items = ("holds", value) if isinstance(value, list) else ("is", [value])
        words = (f'"{i}"' if isinstance(i, str) else as_text(i) for i in items if not isinstance(i, dict | list))
        yield from ((trial, f"{verb} {word}") for word in dict.fromkeys(words) if len(word) <= _LONGEST_VALUE)


def field_signs(population: Population, trials: Sequence[GradedTrial]) -> Signs:
    """The values of each trial's inputs that several cases share. Hidden fields are never among them."""
    by_field: defaultdict[str, dict[GradedTrial, Any]] = defaultdict(dict)
    for trial in trials:
        for name, value in _leaves(population.inputs(trial)):
            by_field[name][trial] = value
    signs: dict[GradedTrial, list[Sign]] = {trial: [] for trial in trials}
    for name, values in by_field.items():
        facts = list(_facts(values))
        units = Counter(fact for fact, _ in dict.fromkeys((fact, trial.unit) for trial, fact in facts))
        common = (fact for fact, count in units.most_common(_MOST_VALUES) if count >= LEAST_UNITS)
        known = {fact: Sign("field", shorten(name, _LONGEST_VALUE), fact) for fact in common}
        for trial, fact in facts:
            if fact in known:
                signs[trial].append(known[fact])
    return signs
