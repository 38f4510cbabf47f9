"""The difference between two rates that were measured on different cases."""

import math
from typing import Literal

import numpy as np

from redraft.analysis.paired import POWER_Z, Difference
from redraft.analysis.rates import TrialRate, Z


def _effective_counts(rate: TrialRate) -> list[int]:
    size = max(1, round(rate.effective_n))
    passes = round((rate.value or 0) * size)
    return [passes, size - passes]


def fisher_p(before: TrialRate, after: TrialRate, alternative: Literal["two-sided", "greater"] = "two-sided") -> float:
    """Fisher's exact test, on as many independent trials as each side is worth. `greater` asks if `after` is."""
    from scipy.stats import fisher_exact  # takes seconds to import, and most comparisons are paired

    return float(fisher_exact(np.array([_effective_counts(after), _effective_counts(before)]), alternative).pvalue)


def unpaired_difference(before: TrialRate, after: TrialRate, cases: int) -> Difference:
    """With Newcombe's interval, which joins the two Wilson intervals."""
    if not (before.n and after.n):
        return Difference(value=0, low=-1, high=1, p_value=1, n=cases)
    (a, a_low, a_high), (b, b_low, b_high) = ((r.value or 0, r.low or 0, r.high or 0) for r in (before, after))
    return Difference(
        value=b - a,
        low=b - a - math.hypot(b - b_low, a_high - a),
        high=b - a + math.hypot(b_high - b, a - a_low),
        p_value=fisher_p(before, after),
        n=cases,
    ).agreeing_with_test()


def unpaired_detectable(before: TrialRate, after: TrialRate) -> float | None:
    """The change from `before` towards the middle that the test finds four times in five."""
    if not (before.n and after.n):
        return None
    start = min(before.k, before.n - before.k) / before.n
    continuity = (1 / before.effective_n + 1 / after.effective_n) / 2
    for thousandths in range(1, math.floor((1 - start) * 1000) + 1):
        end = start + thousandths / 1000
        error = math.sqrt(start * (1 - start) / before.effective_n + end * (1 - end) / after.effective_n)
        pooled = (start * before.effective_n + end * after.effective_n) / (before.effective_n + after.effective_n)
        if end - start >= Z * math.sqrt(pooled * (1 - pooled) * 2 * continuity) + POWER_Z * error + continuity:
            return thousandths / 1000
    return None
