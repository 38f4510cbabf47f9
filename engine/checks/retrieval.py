"""Checks on the ids of passages: those that were found, and those that are cited."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import regex
from pydantic import JsonValue, NonNegativeInt, PositiveInt

from redraft.contracts.base import counted, shorten
from redraft.contracts.checks import Check, Subject, Templates, as_list, offering
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fences import fences
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.segments import Span
from redraft.contracts.templates import as_text
from redraft.engine.checks.grounding import MOST_EXPLAINED, Sources, located, pieces, rewritten
from redraft.engine.checks.nearest import most_alike, sentence_at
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


def _likely_source(claim: str, passages: Mapping[str, str]) -> Iterator[str]:
    if (nearest := most_alike(claim, list(passages.values()))) is not None:
        name, text = list(passages.items())[nearest]
        yield f'The passage nearest to "{shorten(claim, 80)}" has the id {name}: "{shorten(text, 300)}"'


class Citations(Check):
    """Each citation, such as `[refunds]` or `[2, 5]`, names a passage of the sources. A field may list the ids."""

    offers_fix = True

    failure: str = "schema_violation"
    """A wrong id is fixed by rewriting, not by retrieving more."""
    sources: Sources
    """Retrieval steps, or case fields that hold passages or ids."""
    min: NonNegativeInt = 1
    """The fewest citations that the output must have."""
    pattern: Pattern | None = None
    """For another style of citation. Its first group is the id."""

    def _spans(self, subject: Subject, text: str, known: Collection[str]) -> Iterator[Span]:
        data = subject.output.data
        hits = matches(filled(self.pattern, subject), text) if self.pattern else _bracketed(text)
        if not hits and self.field and isinstance(data, list) and not any(isinstance(i, dict | list) for i in data):
            yield 0, len(text)
        for start, end in (hit.span(1 if hit.re.groups else 0) for hit in hits):
            if text[start:end] in known:  # an id may have a comma in it
                yield start, end
            elif start >= 0:
                yield from (one.span() for one in _ONE_OF_SEVERAL.finditer(text, start, end))

    def _fix(self, subject: Subject, known: Collection[str]) -> JsonValue:
        """An id in another letter case. The nearest id, or the likely passage, could be the wrong one."""

        def rewrite(text: str) -> str:
            for start, end in reversed(list(self._spans(subject, text, known))):
                if len(same := [name for name in known if name.lower() == text[start:end].lower()]) == 1:
                    text = text[:start] + same[0] + text[end:]
            return text

        return rewritten(subject, rewrite)

    def evaluate(self, subject: Subject) -> list[Observation]:
        sources = {source: source.evaluate(subject.names) for source in self.sources}
        known = dict.fromkeys(name for source, value in sources.items() for name in _ids(value, source))
        items = (item for value in sources.values() for item in as_list(value) if isinstance(item, dict))
        passages = {as_text(item["id"]): as_text(item.get("text", "")) for item in items}
        choices = shorten(", ".join(name if self.pattern else f"[{name}]" for name in known), 400) or "(there are none)"
        demand = self.demand(f"citations of these passages only: {choices}", f"no citation of {choices}")
        cited: list[Evidence] = []
        faults: list[Observation] = []
        for path, text in pieces(subject):
            for span in self._spans(subject, text, known):
                cited.append(citation := located(path, text, *span))
                if citation.text not in known:
                    facts = _likely_source(sentence_at(text, *span), passages) if len(faults) < MOST_EXPLAINED else ()
                    faults.append(
                        demand.missed(f'a citation of "{citation.text}", which is not one of them', citation, facts)
                    )
        if faults and self.fix:
            faults = offering(self._fix(subject, known), faults)
        if len(cited) < self.min:
            enough = self.demand(f"at least {counted(self.min, 'citation')}, chosen from {choices}")
            facts = _likely_source(subject.text, passages)
            faults.append(enough.missed(counted(len(cited), "citation"), Evidence.absent("a citation"), facts))
        return faults or [demand.met(counted(len(cited), "citation"), cited[0] if cited else subject.whole)]


class RetrievalRecall(Check):
    """The passages that a retrieval step found include enough of the gold ones."""

    reference_key = "value"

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
