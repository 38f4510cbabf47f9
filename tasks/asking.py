"""Putting one request to one of a judge's models, until its reply can be read."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from redraft.contracts.entailment import Claims, claims_in
from redraft.contracts.errors import TrialFailed
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.judges import VERDICT_ASKS
from redraft.contracts.models import Message, Reply, Request
from redraft.contracts.templates import as_text
from redraft.ledger.operations import CallRole
from redraft.tasks.calls import Unreadable
from redraft.tasks.opinions import Opinion
from redraft.tasks.purse import Purse
from redraft.tasks.workshop import Workshop

T = TypeVar("T")


@dataclass(frozen=True)
class Member:
    """One model of one judge, at work on one trial."""

    shop: Workshop
    purse: Purse
    judge: str
    model: str
    role: CallRole
    seat: str = ""
    """Keeps the calls of a panel apart, so that no two of them share a reply."""
    versions: set[str] = field(default_factory=set)
    """Those that the provider has reported."""

    async def ask(self, topic: str, first: Request, understand: Callable[[str], T]) -> T:
        client = self.shop.models[self.model]

        def read(reply: Reply) -> T:
            if reply.finish == "length" or not reply.text.strip():
                limit = f"`max_tokens` ({client.model.max_tokens})"
                raise Unreadable(f"the verdict is cut off or empty: raise {limit} of model '{self.model}'", final=True)
            understood = understand(reply.text)
            self.versions.add(reply.model or "")
            return understood

        request, purpose = first, f"judge:{self.judge}/{topic}{self.seat}"
        for _ in range(VERDICT_ASKS):
            try:
                return await self.shop.gateway.call(self.purse, client.call(request, purpose, self.role, read, first))
            except Unreadable as error:
                if error.final:
                    raise
                complaint = str(error)
            again = f"An earlier reply could not be used: {complaint}. Reply with JSON only."
            content = f"{first.messages[0].content}\n\n{again}"
            request = first.model_copy(update={"messages": (Message(role="user", content=content),)})
        raise TrialFailed(f"no readable verdict in {VERDICT_ASKS} tries: {complaint}")


def _passage_texts(passages: Any) -> list[str]:
    items = passages if isinstance(passages, list) else [passages]
    return [as_text(item.get("text", item) if isinstance(item, dict) else item) for item in items if item is not None]


async def entailment_opinion(member: Member, topic: str, passages: Any, output: str, threshold: float) -> Opinion:
    """The threshold is applied here and not by the model, so that stored scores serve under any other."""
    spans = claims_in(output)
    asked = Claims(passages=tuple(_passage_texts(passages)), claims=tuple(output[start:end] for start, end in spans))
    scores: Sequence[float] = await member.ask(topic, Request.of(asked.model_dump_json()), json.loads)
    ranked = sorted(zip(scores, spans, strict=True))
    observations = tuple(
        Observation(
            passed=score >= threshold,
            expected="a sentence that follows from the passages",
            observed=f"its support is {score:.3g}, and the threshold {threshold:.3g}",
            evidence=Evidence.span(output, *span),
        )
        for score, span in [each for each in ranked if each[0] < threshold] or ranked[:1]
    )
    return Opinion(observations, score=ranked[0][0], quote=output[slice(*ranked[0][1])])
