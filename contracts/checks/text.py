"""Checks on an output's text."""

import string
import unicodedata
from typing import Literal, Self

import regex
from pydantic import NonNegativeInt, field_validator, model_validator

from redraft.contracts.base import counted, shorten
from redraft.contracts.checks.base import Check, Subject
from redraft.contracts.errors import TrialFailed
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.templates import Computed, Template

_REGEX_SECONDS = 2


def quoted(texts: list[str], joiner: str) -> str:
    return f" {joiner} ".join(f'"{shorten(text)}"' for text in texts)


def normalise(text: str) -> str:
    """An answer without case, punctuation, English articles or extra spaces, as SQuAD compares them."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    kept = "".join(c for c in folded if c not in string.punctuation and not unicodedata.category(c).startswith("P"))
    words = kept.split()
    # An answer that is only an article or a sign, such as "A" or "?", must not equal every other such answer.
    return " ".join(word for word in words if word not in ("a", "an", "the")) or kept.strip() or folded.strip()


class Contains(Check):
    kind: Literal["contains"]
    failure: str = "incomplete_answer"
    value: Template | tuple[Template, ...]
    """The text to find, or several."""
    match: Literal["any", "all"] = "any"
    ignore_case: bool = False

    def evaluate(self, subject: Subject) -> Observation:
        values = subject.texts(self.value)
        flags = regex.IGNORECASE | regex.FULLCASE if self.ignore_case else 0
        hits = {value: regex.search(regex.escape(value), subject.text, flags) for value in values}
        found = [hit for hit in hits.values() if hit]
        missing = quoted([value for value, hit in hits.items() if not hit], "and")
        expected = f"text that contains {quoted(values, 'or' if self.match == 'any' else 'and')}"
        if found and (self.match == "any" or not missing):
            evidence = Evidence.span(subject.text, *found[0].span())
            return Observation(passed=True, expected=expected, observed=f'has "{evidence.text}"', evidence=evidence)
        return Observation(
            passed=False, expected=expected, observed=f"lacks {missing}", evidence=Evidence.absent(missing)
        )


class Regex(Check):
    kind: Literal["regex"]
    failure: str = "schema_violation"
    pattern: str
    """Searched for anywhere in the text."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            regex.compile(pattern)
        except regex.error as error:
            raise ValueError(f"is not a valid regular expression: {error}") from None
        return pattern

    def evaluate(self, subject: Subject) -> Observation:
        try:
            hit = regex.search(self.pattern, subject.text, timeout=_REGEX_SECONDS)
        except TimeoutError:
            raise TrialFailed(f"the pattern took more than {_REGEX_SECONDS} s") from None
        expected = f"text that matches /{self.pattern}/"
        if hit is None:
            return Observation(
                passed=False, expected=expected, observed="no match", evidence=Evidence.absent("a match")
            )
        evidence = Evidence.span(subject.text, *hit.span())
        return Observation(passed=True, expected=expected, observed=f'has "{shorten(hit[0])}"', evidence=evidence)


class WordCount(Check):
    kind: Literal["word_count"]
    min: NonNegativeInt | Computed | None = None
    max: NonNegativeInt | Computed | None = None
    failure: str = "schema_violation"

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs `min`, `max` or both")
        if isinstance(self.min, int) and isinstance(self.max, int) and self.min > self.max:
            raise ValueError(f"can never pass: `min` is {self.min} and `max` is {self.max}")
        return self

    def evaluate(self, subject: Subject) -> Observation:
        words = [word.span() for word in regex.finditer(r"\S+", subject.text)]
        least = None if self.min is None else int(subject.number(self.min))
        most = None if self.max is None else int(subject.number(self.max))
        bounds = [f"{side} {n}" for side, n in (("at least", least), ("at most", most)) if n is not None]
        expected, observed = " and ".join(bounds) + " words", counted(len(words), "word")
        if most is not None and len(words) > most:
            excess = Evidence.span(subject.text, words[most][0], words[-1][1])
            return Observation(passed=False, expected=expected, observed=observed, evidence=excess)
        if least is not None and len(words) < least:
            lacking = Evidence.absent(counted(least - len(words), "more word"))
            return Observation(passed=False, expected=expected, observed=observed, evidence=lacking)
        whole = Evidence.span(subject.text, 0, len(subject.text))
        return Observation(passed=True, expected=expected, observed=observed, evidence=whole)


class ExactMatch(Check):
    """Equal to one of the answers, apart from case, punctuation, articles and spacing."""

    kind: Literal["exact_match"]
    value: Template | tuple[Template, ...]
    """The right answer, or a list of them."""

    def evaluate(self, subject: Subject) -> Observation:
        answers = subject.texts(self.value)
        return Observation(
            passed=normalise(subject.text) in map(normalise, answers),
            expected=f"the answer {quoted(answers, 'or')}",
            observed=quoted([subject.text], ""),
            evidence=Evidence.span(subject.text, 0, len(subject.text)),
        )
