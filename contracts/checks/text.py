"""Checks that look for wording in an output's text."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Literal

import regex
from pydantic import AfterValidator

from redraft.contracts.base import shorten
from redraft.contracts.checks.base import Check, Subject, Templates, quoted
from redraft.contracts.checks.requirements import Place, Range, Requirement, Wording
from redraft.contracts.errors import TrialFailed
from redraft.contracts.findings import Evidence, Observation

_REGEX_SECONDS = 2
_MOST_MATCHES = 1000


def _compiles(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


def case_flags(ignore_case: bool) -> int:
    return regex.IGNORECASE | regex.FULLCASE if ignore_case else 0


def matches(pattern: str, text: str, flags: int = 0, most: int = _MOST_MATCHES) -> list[regex.Match[str]]:
    """For a user's pattern, which may backtrack without end."""
    try:
        return list(islice(regex.finditer(pattern, text, flags, timeout=_REGEX_SECONDS), most))
    except TimeoutError:
        raise TrialFailed(f"the pattern took more than {_REGEX_SECONDS} s") from None


def needing(text: str, place: Place, ignore_case: bool) -> Iterator[Requirement]:
    yield Wording(text, place, ignore_case)
    yield Range("words", least=len(text.split()))
    yield Range("characters", least=len(text.strip()))


class Contains(Check):
    kind: Literal["contains"]
    failure: str = "incomplete_answer"
    value: Templates
    """The text to find, or several."""
    match: Literal["any", "all"] = "any"
    ignore_case: bool = False
    whole_words: bool = False
    """Then "cat" is not found in "category", nor "9" in "19"."""

    def _find(self, value: str, text: str) -> regex.Match[str] | None:
        pattern = rf"(?<!\w){regex.escape(value)}(?!\w)" if self.whole_words else regex.escape(value)
        return regex.search(pattern, text, case_flags(self.ignore_case))

    def evaluate(self, subject: Subject) -> list[Observation]:
        values = subject.texts(self.value)
        hits = {value: self._find(value, subject.text) for value in values}
        listed = quoted(values, "or" if self.match == "any" else "and")
        all_of = "all of " if self.match == "all" and len(values) > 1 else ""
        demand = self.demand(f"text that contains {listed}", f"text that does not contain {all_of}{listed}")
        found = [Evidence.span(subject.text, *hit.span()) for hit in hits.values() if hit]
        missing = quoted((value for value, hit in hits.items() if not hit), "or")
        if found and (self.match == "any" or not missing):
            return [demand.met(f"text that contains {quoted([span.text])}", span) for span in found]
        return [demand.missed(f"text without {missing}", Evidence.absent(missing))]

    def requirements(self, subject: Subject) -> Iterator[Requirement]:
        values = subject.texts(self.value)
        for value in values:
            if not self.negate and (self.match == "all" or len(values) == 1):
                yield from needing(value, "anywhere", self.ignore_case)
            elif self.negate and not self.whole_words and (self.match == "any" or len(values) == 1):
                yield Wording(value, "anywhere", self.ignore_case, banned=True)


class Affix(Check):
    """Space around the text is ignored."""

    kind: Literal["starts_with", "ends_with"]
    failure: str = "schema_violation"
    value: Templates
    """The text, or several of which one will do."""
    ignore_case: bool = False

    @property
    def _place(self) -> Place:
        return "start" if self.kind == "starts_with" else "end"

    def evaluate(self, subject: Subject) -> Observation:
        values, text, verb = [value.strip() for value in subject.texts(self.value)], subject.text, self._place
        listed = quoted(values, "or")
        demand = self.demand(f"text that {verb}s with {listed}", f"text that does not {verb} with {listed}")
        start = len(text) - len(text.lstrip())
        end = max(start, len(text.rstrip()))
        flags = case_flags(self.ignore_case) | (regex.REVERSE if verb == "end" else 0)
        hit = regex.compile("|".join(map(regex.escape, values)), flags).match(text, start, end)
        width = max(20, *map(len, values))
        edge = (start, min(end, start + width)) if verb == "start" else (max(start, end - width), end)
        span = Evidence.span(text, *(hit.span() if hit else edge))
        return demand.saw(hit is not None, f"text that {verb}s with {quoted([span.text])}", span)

    def requirements(self, subject: Subject) -> Iterator[Requirement]:
        values = [value.strip() for value in subject.texts(self.value)]
        if self.negate:
            yield from (Wording(value, self._place, self.ignore_case, banned=True) for value in values)
        elif len(values) == 1:
            yield from needing(values[0], self._place, self.ignore_case)


class Regex(Check):
    kind: Literal["regex"]
    failure: str = "schema_violation"
    pattern: Pattern
    """Searched for anywhere in the text."""
    ignore_case: bool = False

    def evaluate(self, subject: Subject) -> list[Observation]:
        demand = self.demand(f"text that matches /{self.pattern}/", f"text with no match for /{self.pattern}/")
        # Under `negate` each match is a defect of its own.
        hits = matches(self.pattern, subject.text, case_flags(self.ignore_case), most=20 if self.negate else 1)
        return [
            demand.met(f'text that contains "{shorten(hit[0])}"', Evidence.span(subject.text, *hit.span()))
            for hit in hits
        ] or [demand.missed("text with no match", Evidence.absent(f"a match for /{self.pattern}/"))]
