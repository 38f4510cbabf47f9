"""A rate never travels without its denominator and its interval."""

import math
from statistics import NormalDist

from redraft.contracts.base import Contract

_Z = NormalDist().inv_cdf(0.975)


class Rate(Contract):
    """With a 95% interval. The three figures are None where there is nothing to count."""

    value: float | None
    low: float | None
    high: float | None
    k: int
    n: int


def wilson(k: int, n: int) -> Rate:
    # Written out, since importing scipy.stats would add two seconds to every command.
    if not n:
        return Rate(value=None, low=None, high=None, k=k, n=n)
    centre = (k + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(k * (n - k) / n + _Z**2 / 4) / (n + _Z**2)
    return Rate(value=k / n, low=0 if k == 0 else centre - half, high=1 if k == n else centre + half, k=k, n=n)
