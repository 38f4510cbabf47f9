"""BM25 over a corpus."""

import logging
from collections.abc import Collection, Sequence

from redraft.contracts.candidate import Passage

# bm25s's own pattern drops one-character words, and so the 7 of "route 7".
_WORD = r"(?u)\b\w+\b"


class SearchIndex:
    def __init__(self, passages: Sequence[Passage]) -> None:
        # Slow to import, and many suites have no search.
        import bm25s
        import Stemmer

        logging.getLogger("bm25s").setLevel(logging.WARNING)
        self._passages = passages
        self._tokenize = bm25s.tokenize
        self._stemmer = Stemmer.Stemmer("english")
        self._bm25 = bm25s.BM25()
        documents = self._terms([f"{passage.title or ''} {passage.text}" for passage in passages])
        self._vocabulary = {term for terms in documents for term in terms}
        if self._vocabulary:
            self._bm25.index(documents, show_progress=False)

    def _terms(self, texts: list[str]) -> list[list[str]]:
        terms: list[list[str]] = self._tokenize(
            texts, token_pattern=_WORD, stopwords="en", stemmer=self._stemmer, return_ids=False, show_progress=False
        )
        return terms

    def search(self, query: str, count: int, skip: Collection[str] = ()) -> list[Passage]:
        """The best passages that share a word with the query."""
        terms = [term for term in self._terms([query])[0] if term in self._vocabulary]
        if not terms:
            return []
        scores = self._bm25.get_scores(terms)
        best = (-scores).argsort(kind="stable")[: count + len(skip)]
        found = (self._passages[position] for position in best if scores[position] > 0)
        return [passage for passage in found if passage.id not in skip][:count]
