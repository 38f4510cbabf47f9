"""Checks on the ids of passages: those that were found, and those that are cited."""

from collections.abc import Collection, Iterator
from typing import Any

import regex
from pydantic import NonNegativeInt, PositiveInt

from redraft.contracts.base import counted, shorten
from redraft.contracts.checks import Check, Subject, Templates, as_list
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fences import fences
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.templates import as_text
from redraft.engine.checks.grounding import Sources, located, pieces
from redraft.engine.checks.similarity import Share
from redraft.engine.checks.text import Pattern, filled, matches

# Brackets that are not code, a link, a tick box or an editor's mark.
_CITATION = regex.compile(r"`[^`\n]+`(*SKIP)(*FAIL)|\[(?!(?:[ xX]|sic|\.{3}|…)\])\^?([^\[\]\n]+)\](?!\()")
_ONE_OF_SEVERAL = regex.compile(r"[^,;\s](?:[^,;]*[^,;\s])?")


def _bracketed(text: str) -> list[regex.Match[str]]:
    code = [range(fence.start, fence.end) for fence in fences(text)]
    return [hit for hit in _CITATION.finditer(text) if not any(hit.start() in fence for fence in code)]


def _ids(value: Any, origin: str) -> list[str]:
    """From passages, or from a list of ids."""
    is_list = isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))
    items = as_list(value)
    if not is_list or any(isinstance(item, dict) and "id" not in item for item in items):
        raise TrialFailed(f"{origin} is not a list of ids or of passages with ids: {shorten(as_text(value), 80)!r}")
    return [as_text(item["id"] if isinstance(item, dict) else item) for item in items]


class Citations(Check):
    """Each citation, such as `[refunds]` or `[2, 5]`, names a passage of the sources. A field may list the ids."""

    failure: str = "schema_violation"
    """A wrong id is fixed by rewriting, not by retrieving more."""
    sources: Sources
    """Retrieval steps, or case fields that hold passages or ids."""
    min: NonNegativeInt = 1
    """The fewest citations that the output must have."""
    pattern: Pattern | None = None
    """For another style of citation. Its first group is the id."""

    def _cited(self, subject: Subject, known: Collection[str]) -> Iterator[Evidence]:
        data = subject.output.data
        lists_ids = self.field and isinstance(data, list) and not any(isinstance(item, dict | list) for item in data)
        for path, text in pieces(subject):
            hits = matches(filled(self.pattern, subject), text) if self.pattern else _bracketed(text)
            if lists_ids and not hits:
                yield located(path, text, 0, len(text))
            for start, end in (hit.span(1 if hit.re.groups else 0) for hit in hits):
                if text[start:end] in known:  # an id may have a comma in it
                    yield located(path, text, start, end)
                elif start >= 0:
                    yield from (located(path, text, *one.span()) for one in _ONE_OF_SEVERAL.finditer(text, start, end))

    def evaluate(self, subject: Subject) -> list[Observation]:
        known = dict.fromkeys(name for source in self.sources for name in _ids(source.evaluate(subject.names), source))
        choices = shorten(", ".join(name if self.pattern else f"[{name}]" for name in known), 400) or "(there are none)"
        demand = self.demand(f"citations of these passages only: {choices}", f"no citation of {choices}")
        cited = list(self._cited(subject, known))
        faults = [
            demand.missed(f'a citation of "{citation.text}", which is not one of them', citation)
            for citation in cited
            if citation.text not in known
        ]
        if len(cited) < self.min:
            enough = self.demand(f"at least {counted(self.min, 'citation')}, chosen from {choices}")
            faults.append(enough.missed(counted(len(cited), "citation"), Evidence.absent("a citation")))
        return faults or [demand.met(counted(len(cited), "citation"), cited[0] if cited else subject.whole)]


class RetrievalRecall(Check):
    """The passages that a retrieval step found include enough of the gold ones."""

    failure: str = "unsupported_claim"
    value: Templates
    """The gold ids."""
    min: Share = 1
    top_k: PositiveInt | None = None
    """Count only this many passages, from the first."""

    def evaluate(self, subject: Subject) -> Observation:
        gold = list(dict.fromkeys(map(as_text, subject.items(self.value))))
        if not gold:
            raise TrialFailed(f"{self.value!r} gives no gold ids")
        given = subject.text if subject.data is None else subject.data
        found = _ids(given, "the checked output (set `step` to the retrieval step)")[: self.top_k]
        missing = [name for name in gold if name not in found]
        hits = len(gold) - len(missing)
        demand = self.demand(
            f"{'all' if self.min == 1 else f'at least {self.min:.0%}'} of the passages {', '.join(gold)}"
        )
        observed = f"{hits} of {len(gold)} among {shorten(', '.join(found)) or 'no passages'}"
        if hits / len(gold) >= self.min:
            first = next((index for index, name in enumerate(found) if name in gold), None)
            at = subject.whole if first is None else Evidence(kind="path", text=found[first], path=f"$[{first}]")
            return demand.met(observed, at)
        return demand.missed(observed, Evidence.absent(", ".join(missing)))
