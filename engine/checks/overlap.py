"""Checks that score an output against a reference: ROUGE, BLEU, and similarity by embeddings."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal

import regex

from redraft.contracts.checks import Check, Subject, Templates, quoted
from redraft.contracts.findings import Observation
from redraft.contracts.segments import words
from redraft.engine.checks.similarity import Share

_EPSILON = 1e-9


class Scored(Check):
    reference_key = "value"

    value: Templates
    """The reference, or several."""
    min: Share

    @abstractmethod
    async def score(self, subject: Subject, references: Sequence[str]) -> float:
        """From 0 to 1."""

    async def evaluate(self, subject: Subject) -> Observation:
        references = subject.texts(self.value)
        score = await self.score(subject, references) if subject.text.strip() else 0
        like = f"like {quoted(references, 'or')}"
        demand = self.demand(f"text {like} ({self.kind} at least {self.min:g})", f"text that is not {like}")
        return demand.saw(
            score >= self.min - _EPSILON, f"{quoted([subject.text])} ({self.kind} {score:.2f})", subject.whole
        )


class _Words:
    """The library's own would drop every letter outside a to z."""

    def tokenize(self, text: str) -> list[str]:
        return [piece for a, b in words(text) for piece in regex.findall(r"[\w\p{M}]+", text[a:b].casefold())]


class Rouge(Scored):
    """The F-measure against the nearest reference, without letter case or punctuation."""

    min: Share = 0.75
    variant: Literal["rouge1", "rouge2", "rougeL"] = "rouge1"

    async def score(self, subject: Subject, references: Sequence[str]) -> float:
        from rouge_score.rouge_scorer import RougeScorer  # slow to import

        scores = RougeScorer([self.variant], tokenizer=_Words()).score_multi(references, subject.text)
        return float(scores[self.variant].fmeasure)


class Bleu(Scored):
    """SacreBLEU's score for one sentence, in lower case, over 100."""

    min: Share = 0.5

    async def score(self, subject: Subject, references: Sequence[str]) -> float:
        from sacrebleu.metrics.bleu import BLEU  # slow to import

        return BLEU(lowercase=True, effective_order=True).sentence_score(subject.text, references).score / 100


class Similarity(Scored):
    """The cosine between its embedding and the nearest reference's."""

    min: Share = 0.75
    model: str
    """An embedding model of the suite. Its calls count against the budget."""

    def embedders(self) -> tuple[str]:
        return (self.model,)

    async def score(self, subject: Subject, references: Sequence[str]) -> float:
        assert subject.embed
        output, *others = await subject.embed(self.model, [subject.text, *references])
        return max(float(output @ other) for other in others)
