"""Checks that an output stays within its sources."""

from decimal import Decimal
from typing import Literal

import regex

from redraft.contracts.checks.base import Check, Subject
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.templates import Reference

_NUMBER = regex.compile(r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?")


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


class NumbersGrounded(Check):
    """Every number in the text occurs in the sources. 1,250 and 1250.00 are one number."""

    kind: Literal["numbers_grounded"]
    failure: str = "unsupported_claim"
    sources: tuple[Reference, ...]
    """Steps and case fields, such as `[passages, case.question]`."""

    def evaluate(self, subject: Subject) -> list[Observation]:
        sources = "\n".join(source.render(subject.names) for source in self.sources)
        known = set(map(_value, _NUMBER.findall(sources)))
        expected = "only numbers that are in the sources"
        return [
            Observation(
                passed=False,
                expected=expected,
                observed=f"{number[0]} is not in them",
                evidence=Evidence.span(subject.text, *number.span()),
            )
            for number in _NUMBER.finditer(subject.text)
            if _value(number[0]) not in known
        ] or [Observation(passed=True, expected=expected, observed="every number is in them")]
