"""Asking a judge which of two outputs is better, once in each order."""

from collections.abc import Mapping, Sequence
from functools import partial

from redraft.contracts.assessment import Assessment
from redraft.contracts.criteria import Criterion
from redraft.contracts.findings import Observation
from redraft.contracts.rules import Rule
from redraft.contracts.templates import Names
from redraft.tasks.asking import Member
from redraft.tasks.rubric import pairwise_request
from redraft.tasks.verdicts import read_preference

_FOR_THE_FIRST = {"first": 1.0, "tie": 0.5, "second": 0.0}


async def preferences(
    member: Member,
    step: str,
    criteria: Sequence[Criterion],
    names: Names,
    shown: Mapping[str, str],
    pair: tuple[str, str],
) -> list[Assessment]:
    """A verdict for each order. Its score is 1 where the pair's first output won, 0 where it lost, 0.5 for a tie."""
    assessments = []
    for order, outputs in (("original", pair), ("swapped", (pair[1], pair[0]))):
        request = pairwise_request(criteria, names, shown, outputs)
        better = await member.ask(order, request, partial(read_preference, outputs="\n".join(pair)))
        score = _FOR_THE_FIRST[better] if order == "original" else 1 - _FOR_THE_FIRST[better]
        seen = [Observation(passed=True, expected="a preference", observed=better)]
        assessments.append(Assessment(f"{member.judge}.{order}", "judge", Rule(id=order), step, seen, score=score))
    return assessments
