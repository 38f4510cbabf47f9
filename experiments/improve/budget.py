"""How much of an improvement's budget the search may use, so that enough is left to confirm its winner."""

from collections.abc import Sequence

from redraft.contracts.money import NANO, Amount, Budget
from redraft.experiments.group import Group
from redraft.experiments.improve.plan import ImprovePlan
from redraft.experiments.improve.results import Result

_MARGIN = 1.25
_CHARACTERS_OF_A_TOKEN = 3
_JUDGING_AND_HOLDS = """
    SELECT [max(held_nanousd), max(held_tokens)] AS hold, [
        total / count(DISTINCT seq) FILTER (role = 'holdout')
        FOR total IN [sum(nanousd) FILTER (role = 'holdout'), sum(tokens) FILTER (role = 'holdout')]
    ] AS judging FROM charges WHERE run = $run
"""


def _kept_for_confirming(group: Group, plan: ImprovePlan, unseen: Sequence[Result]) -> Amount:
    """What the new prompts may cost on the unseen cases: what the old ones did, with room to grow and a margin."""
    (calls,) = group.client.rows(_JUDGING_AND_HOLDS, {"run": group.id})
    judging, hold = (Amount(*(int(part or 0) for part in calls[name])) for name in ("judging", "hold"))
    tokens = sum(1 + each.repairs for each in unseen) * plan.max_growth / _CHARACTERS_OF_A_TOKEN
    usd_of_a_million = max((price.input for price in group.spec.prices.values() if price), default=0)
    growth = Amount(int(tokens * usd_of_a_million * NANO / 1e6), int(tokens))
    expected = Amount.total(each.cost for each in unseen).plus(judging, len(unseen))
    return Amount.total([Amount().plus(expected, _MARGIN), growth, hold])


def search_budget(group: Group, plan: ImprovePlan, unseen: Sequence[Result]) -> Budget:
    """The caps on the group's spend while it searches. `unseen` are the results of the prompts as they are."""
    kept = _kept_for_confirming(group, plan, unseen)
    usd, tokens = (
        None if cap is None else max(0, cap - part) for cap, part in zip(group.budget.caps()["run"], kept, strict=True)
    )
    return group.budget.model_copy(update={"run": None if usd is None else usd / NANO, "run_tokens": tokens})
