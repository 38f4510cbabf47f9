"""Checks that an output stays within its sources."""

import unicodedata
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Annotated, Any

import regex
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from redraft.contracts.base import counted
from redraft.contracts.cells import unpacked
from redraft.contracts.checks import Check, Subject, quoted
from redraft.contracts.errors import KeyPath
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.folded_text import plain
from redraft.contracts.numerals import UNSIGNED, spelt_numbers, value_of
from redraft.contracts.segments import words
from redraft.contracts.templates import Reference, as_text
from redraft.engine.checks.differences import path_of

Sources = Annotated[
    tuple[Reference, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1),
]

# Digits that number a part of a text, and claim nothing.
_LABEL = regex.compile(
    r"""
      ^[ \t>*#_-]*+ \(?\d{1,2}[.)] (?=[*_]*+[ \t]++\S)
    | \b(?:passage|source|document|step) [ ]\#?\d{1,2} (?:[ ]and[ ]\d{1,2})? (?![.,]?\d)
    | \b(?:passages|sources|documents|steps) [ ]\d{1,2} (?:(?:,[ ]?|,?[ ](?:and|or|&|to)[ ]|-)\d{1,2})++ (?![.,]?\d)
    | \[\^?\d{1,2}(?:[,;-][ ]?\d{1,2})*+\]
    """,
    regex.VERBOSE | regex.MULTILINE | regex.IGNORECASE,
)
_BRACKETED = regex.compile(r"\[([^\[\]\n]+)\]")
_QUOTE = regex.compile(r'(?|(?<!\w)"([^"\s][^"]*+)"|“([^“”]++)”|«([^«»]++)»|„([^„“”]++)[“”]|「([^「」]++)」)')
_ELLIPSIS = regex.compile(r"\[?\.{3}\]?")
_DASHES = str.maketrans("\u2013\u2014", "--")


def _is_passage(value: Any) -> bool:
    return isinstance(value, dict) and "id" in value and "text" in value


def _evidence_in(value: Any) -> Iterator[str]:
    """The text that can support a claim. A passage's id cannot, nor can an agent's own words and arguments."""
    if isinstance(value, dict):
        if value.keys() == {"answer", "calls"}:
            value = value["calls"]
        elif {"name", "arguments", "result"} <= value.keys():
            value = [value["result"]]
        elif _is_passage(value):
            value = [item for key, item in value.items() if key != "id"]
        else:
            value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _evidence_in(item)
    elif value is not None:
        yield as_text(value)


def _passage_ids(value: Any) -> set[str]:
    return {as_text(item["id"]) for item in value if _is_passage(item)} if isinstance(value, list) else set()


def _leaves(value: Any, keys: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*keys, key))
    else:
        yield keys, value


def pieces(subject: Subject) -> Iterator[tuple[str | None, str]]:
    """The text, or each value of a structured output with its path, so that JSON's own marks are not read as prose."""
    if isinstance(subject.output.data, dict | list):
        yield from ((path_of(keys), as_text(leaf)) for keys, leaf in _leaves(subject.output.data) if leaf is not None)
    else:
        yield None, subject.text


def located(path: str | None, text: str, start: int, end: int) -> Evidence:
    return Evidence(kind="path", text=text[start:end], path=path) if path else Evidence.span(text, start, end)


def _without_labels(text: str, ids: Collection[str] = ()) -> str:
    """Blanked, so that offsets stay as they were."""

    def blank_citation(cited: regex.Match[str]) -> str:
        known = cited[1] in ids or all(part.strip() in ids for part in regex.split("[,;]", cited[1]))
        return " " * len(cited[0]) if known else cited[0]

    return _BRACKETED.sub(blank_citation, _LABEL.sub(lambda label: " " * len(label[0]), text))


def _numbers_in(source: str) -> set[Decimal]:
    # The space keeps 1½ from becoming 11/2.
    text = unicodedata.normalize("NFKC", regex.sub(r"(?=\p{No})", " ", source))
    if not text.lstrip().startswith(("{", '["', "[{")):  # in a tool's JSON, [2] is data
        text = _without_labels(text)
    # 7 250 may be one number or two.
    found = UNSIGNED.findall(text) + UNSIGNED.findall(text.replace(" ", "\u00a0"))
    return set(map(value_of, found)) | spelt_numbers(text)


class NumbersGrounded(Check):
    """Every number in the text occurs in the sources. 1,250 and 1250.00 are one number."""

    failure: str = "unsupported_claim"
    sources: Sources
    """Steps and case fields, such as `[passages, case.question]`."""

    def evaluate(self, subject: Subject) -> list[Observation]:
        sources = [unpacked(source.evaluate(subject.names)) for source in self.sources]
        known = set().union(*map(_numbers_in, _evidence_in(sources)))
        ids = set().union(*map(_passage_ids, sources))
        demand = self.demand("only numbers that are in the sources", "a number that is not in the sources")
        return [
            demand.missed(f"{number[0]}, which is not in them", located(path, text, *number.span()))
            for path, text in pieces(subject)
            for number in UNSIGNED.finditer(_without_labels(text, ids))
            if value_of(number[0]) not in known
        ] or [demand.met("only numbers that are in them", subject.whole)]


def _folded(text: str) -> str:
    return " ".join(plain(text).translate(_DASHES).casefold().split())


def _is_verbatim(quote: str, source: str) -> bool:
    position = 0
    for part in filter(None, (part.strip(" .,;:!?。、") for part in _ELLIPSIS.split(_folded(quote)))):
        # "3 days" is not in "13 days". Scripts that are written without spaces have no such edges.
        edge = r"[\d\p{Cased}]"
        found = regex.compile(rf"(?:(?<!{edge})|(?!{edge})){regex.escape(part)}(?:(?!{edge})|(?<!{edge}))")
        if not (hit := found.search(source, position)):
            return False
        position = hit.end()
    return True


class Quotes(Check):
    """Whatever is in double quotation marks is in one source, apart from case, spacing and closing punctuation."""

    failure: str = "unsupported_claim"
    sources: Sources
    min: NonNegativeInt = 0
    """The fewest quotes that the output must have."""
    min_words: PositiveInt = 1
    """Shorter quotes are passed over."""
    marked: bool = True
    """False for a field that is a quote, or a list of them, without quotation marks."""

    def _quotes(self, subject: Subject) -> Iterator[Evidence]:
        for path, text in pieces(subject):
            for start, end in [quote.span(1) for quote in _QUOTE.finditer(text)] if self.marked else [(0, len(text))]:
                if len(words(text[start:end])) >= self.min_words:
                    yield located(path, text, start, end)

    def evaluate(self, subject: Subject) -> list[Observation]:
        sources = list(
            map(_folded, _evidence_in([unpacked(source.evaluate(subject.names)) for source in self.sources]))
        )
        demand = self.demand("quotes copied word for word from the sources", "a quote that is not in the sources")
        quotes = list(self._quotes(subject))
        faults = [
            demand.missed(f"{quoted([quote.text])}, which is not in them", quote)
            for quote in quotes
            if not any(_is_verbatim(quote.text, source) for source in sources)
        ]
        if len(quotes) < self.min:
            enough = self.demand(f"at least {counted(self.min, 'quote')} from the sources, in quotation marks")
            faults.append(enough.missed(counted(len(quotes), "quote"), Evidence.absent("a quote")))
        return faults or [demand.met(f"{counted(len(quotes), 'quote')}, none of them invented", subject.whole)]
