"""The `search` step: BM25 over a corpus."""

import logging
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from redraft.contracts.candidate import Passage, StepOutput
from redraft.contracts.models import Request
from redraft.contracts.steps import PlannedCall
from redraft.contracts.templates import Template
from redraft.engine.steps.base import StepKind, StepRun, merged
from redraft.readers.corpus import read_corpus

# bm25s's own pattern drops one-character words, and so the 7 of "route 7".
_WORD = r"(?u)\b\w+\b"
_REWRITE = """\
This search did not find what an answer needed: {query}

The answer had these problems:
{problems}

Write one better search query. Reply with the query only."""


class SearchIndex:
    """Built at the first search, since `validate` needs only the passages."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self.passages = passages

    @cached_property
    def _index(self) -> tuple[Any, set[str]]:
        import bm25s  # slow, and many suites have no search

        logging.getLogger("bm25s").setLevel(logging.WARNING)
        documents, bm25 = _terms([f"{each.title or ''} {each.text}" for each in self.passages]), bm25s.BM25()
        if vocabulary := {term for terms in documents for term in terms}:
            bm25.index(documents, show_progress=False)
        return bm25, vocabulary

    def search(self, query: str, count: int, skip: Collection[str] = ()) -> list[Passage]:
        """The best passages that share a word with the query."""
        bm25, vocabulary = self._index
        if not (terms := [term for term in _terms([query])[0] if term in vocabulary]):
            return []
        scores = bm25.get_scores(terms)
        best = (-scores).argsort(kind="stable")[: count + len(skip)]
        found = (self.passages[position] for position in best if scores[position] > 0)
        return [passage for passage in found if passage.id not in skip][:count]


def _terms(texts: list[str]) -> list[list[str]]:
    import bm25s
    import Stemmer

    stemmer = Stemmer.Stemmer("english")
    terms: list[list[str]] = bm25s.tokenize(
        texts, token_pattern=_WORD, stopwords="en", stemmer=stemmer, return_ids=False, show_progress=False
    )
    return terms


class SearchStep(StepKind):
    """BM25 over a corpus."""

    may_call_tools = False
    loads = ("corpus",)

    role: Literal["retrieval"] = "retrieval"
    corpus: str
    """Rows with `id` and `text`, and optionally `title`."""
    query: Template
    top_k: PositiveInt = 3
    rewrite_with: str | None = None
    """A model that rewrites the query for a repair. Left out: the query is extended with what is missing."""

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.max_passages is not None and self.max_passages < self.top_k:
            raise ValueError(f"`max_passages` ({self.max_passages}) is less than `top_k` ({self.top_k})")
        return self

    def model_names(self) -> dict[str, str]:
        return {"rewrite_with": self.rewrite_with} if self.rewrite_with else {}

    def files(self) -> tuple[str, ...]:
        return (self.corpus, *super().files())

    def planned_calls(self) -> Iterator[PlannedCall]:
        return (PlannedCall(model, when="repair") for model in self.model_names().values())

    @property
    def _most(self) -> int:
        return self.max_passages or 4 * self.top_k

    def most_output_bytes(self, resource: SearchIndex) -> int:
        return sum(sorted(len(passage.model_dump_json().encode()) for passage in resource.passages)[-self._most :])

    def load(self, folder: Path) -> SearchIndex:
        return SearchIndex(read_corpus(folder / Path(self.corpus).expanduser()))

    async def run(self, run: StepRun) -> StepOutput:
        query, feedback = self.query.render(run.names), run.feedback
        if feedback.previous is None:
            return StepOutput.of_passages(run.resource.search(query, self.top_k), query)
        if len(old := feedback.previous.passages or ()) >= self._most:
            return feedback.previous
        if self.rewrite_with:
            request = Request.of(_REWRITE.format(query=query, problems=feedback.text))
            reply = await run.send(run.model_call(self.rewrite_with, request, "", lambda reply: reply))
            query = feedback.extend_query(query) if reply.finish == "length" else reply.text.strip() or query
        else:
            query = feedback.extend_query(query)
        found = run.resource.search(query, self.top_k, skip={passage.id for passage in old})
        return StepOutput.of_passages(merged(old, found, self._most), query)

    def as_retrieval(self, run: StepRun, output: StepOutput) -> StepOutput:
        return output
