"""The `search` step."""

from collections.abc import Sequence

from redraft.contracts.candidate import Passage, StepOutput
from redraft.contracts.models import Request
from redraft.contracts.steps import SearchStep
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.brief import Brief
from redraft.tasks.workshop import Workshop

_REWRITE = """\
This search did not find what an answer needed: {query}

The answer had these problems:
{problems}

Write one better search query. Reply with the query only."""


def extended(query: str, brief: Brief) -> str:
    return " ".join([query, *brief.evidence()])


def merged(old: Sequence[Passage], new: Sequence[Passage], most: int) -> tuple[Passage, ...]:
    """Old passages stay: an answer often needs one of them together with the one that was missed."""
    seen = {passage.id for passage in old}
    return (*old, *[passage for passage in new if passage.id not in seen][: max(0, most - len(old))])


async def run_search(shop: Workshop, trial: LiveTrial, step: SearchStep, brief: Brief) -> StepOutput:
    index, query = shop.indexes[step.corpus], step.query.render(trial.names())
    if brief.previous is None:
        return StepOutput.of_passages(index.search(query, step.top_k), query)
    old, most = brief.previous.passages or (), step.max_passages or 4 * step.top_k
    if len(old) >= most:
        return brief.previous
    if step.rewrite_with:
        request = Request.of(_REWRITE.format(query=query, problems=brief.problems()))
        call = shop.models[step.rewrite_with].call(request, f"step:{step.id}", "generator", lambda reply: reply)
        reply = await shop.gateway.call(trial.purse, call)
        query = extended(query, brief) if reply.finish == "length" else reply.text.strip() or query
    else:
        query = extended(query, brief)
    found = index.search(query, step.top_k, skip={passage.id for passage in old})
    return StepOutput.of_passages(merged(old, found, most), query)
