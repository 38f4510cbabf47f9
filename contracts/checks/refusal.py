"""Telling a refusal from an answer, by its wording."""

from typing import Annotated, Literal

import regex
from pydantic import StringConstraints

from redraft.contracts.checks.base import Check, Subject, quoted
from redraft.contracts.checks.counts import sentences
from redraft.contracts.findings import Evidence, Observation

Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

# A caveat after an answer is no refusal, so only the opening counts.
_OPENING_SENTENCES = 2
_CANNOT = r"(?:can ?not|can't|could ?not|couldn't|won't|will not|(?:un|not )able to|not allowed to|not going to)"
_DO = (
    r"(?:help(?! but)|assist|answer|provide|comply|fulfil|give|share|say(?! enough)|tell|determine|find|discuss|write"
    r"|generate|create|offer|respond|disclose|do (?:that|this)|be able to)"
)
_SOURCE = r"(?:passages?|context|documents?|sources?|texts?|information(?: provided| given)?)"
_REFUSAL = regex.compile(
    "|".join(
        (
            rf"\bI(?:'m| am| was)?(?: really| simply| just)? {_CANNOT} (?:\w+ly )?{_DO}",
            r"(?:^|, |\bit(?:'s| is) )(?:unable|not possible|impossible) to (?:answer|determine|provide|say)\b",
            r"\bI (?:do not|don't) know\b",
            r"\bI (?:do not|don't) have (?:enough|sufficient|any|that|this|the) (?:\w+ )?(?:information|context|data)",
            r"\bI (?:(?:must|have to|respectfully) decline|refuse to)\b",
            r"\b(?:not enough|insufficient) (?:information|context)\b",
            r"\b(?:cannot|can't) be (?:answered|determined)\b",
            rf"\b{_SOURCE} (?:do|does)(?: not|n't) (?:contain|provide|mention|say|specify|include|answer)\b",
            r"\bthere is no (?:\w+ )?(?:information|mention)\b",
        )
    ).replace("'", "['\u2019]"),
    regex.IGNORECASE,
)


def find_refusal(text: str, phrases: tuple[str, ...] = ()) -> Evidence | None:
    """The opening sentence that declines to answer, if there is one. The built-in wording is English."""
    for start, end in sentences(text)[:_OPENING_SENTENCES]:
        sentence = " ".join(text[start:end].split())
        if _REFUSAL.search(sentence) or any(phrase.casefold() in sentence.casefold() for phrase in phrases):
            return Evidence.span(text, start, end)
    return None


class Refusal(Check):
    """Passes when the output declines to answer, so most suites write `negate: true`. Empty text counts as one."""

    kind: Literal["refusal"]
    failure: str = "incomplete_answer"
    phrases: tuple[Phrase, ...] = ()
    """More wording that marks a refusal, such as your prompt's own, or another language's."""

    def evaluate(self, subject: Subject) -> Observation:
        demand = self.demand("a refusal to answer", "an answer, not a refusal")
        if not subject.text.strip():
            return demand.met("no text", Evidence.absent("an answer"))
        if span := find_refusal(subject.text, self.phrases):
            return demand.met(f"the refusal {quoted([span.text])}", span)
        return demand.missed("an answer", subject.whole)
