"""Tests of whether something is more common among some trials than among others.

The trials of one case or cluster count as no more than their effective number, and each family of tests is adjusted
for its size, so that noise is seldom named.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

from redraft.analysis.differences import ALPHA, fisher_p, holm, paired_difference
from redraft.analysis.rates import Tally, TrialRate
from redraft.experiments.explain.population import Population
from redraft.experiments.explain.report import Change
from redraft.experiments.explain.trials import GradedTrial

K = TypeVar("K", bound=Hashable)

LEAST_UNITS = 3
"""Fewer cases or clusters than this make no pattern."""
_LEAST_RATIO, _LEAST_DIFFERENCE = 1.5, 0.2
_LEAST_SHARED_CASES = 0.9


def tallies_of(trials: Sequence[GradedTrial], marks: Callable[[GradedTrial], Iterable[K]]) -> defaultdict[K, Tally]:
    """For each mark, the share of the trials that have it. A trial must give each of its marks once."""
    sizes = Counter(trial.unit for trial in trials)
    none = Tally(units=len(sizes), n=len(trials), nn=sum(size * size for size in sizes.values()))
    sums: defaultdict[K, list[int]] = defaultdict(lambda: [0, 0, 0])
    for (mark, unit), k in Counter((mark, trial.unit) for trial in trials for mark in marks(trial)).items():
        own = sums[mark]
        own[:] = own[0] + k, own[1] + k * k, own[2] + k * sizes[unit]
    return defaultdict(lambda: none, {mark: none._replace(k=k, kk=kk, kn=kn) for mark, (k, kk, kn) in sums.items()})


def rate_among(trials: Sequence[GradedTrial], members: Collection[GradedTrial]) -> TrialRate:
    return tallies_of(trials, lambda trial: [True] if trial in members else [])[True].rate()


def unit_count(trials: Iterable[GradedTrial]) -> int:
    return len({trial.unit for trial in trials})


def is_much_higher(bad: Tally | TrialRate, good: Tally | TrialRate) -> bool:
    """Whether a gap is large enough to matter. Among enough trials, any gap is significant."""
    if not (bad.k and good.n):
        return False
    high, low = bad.k / bad.n, good.k / good.n
    return high >= _LEAST_RATIO * low or high - low >= _LEAST_DIFFERENCE


def excess_p(bad: TrialRate, good: TrialRate) -> float:
    """The p-value of a test that the first rate is the higher. It is 1 where the gap is too small to matter."""
    return fisher_p(good, bad, "greater") if is_much_higher(bad, good) else 1


class Excess(NamedTuple):
    bad: TrialRate
    good: TrialRate
    p_value: float


def excesses(bad: Mapping[K, Tally], good: defaultdict[K, Tally], families: int = 1) -> dict[K, Excess]:
    """The marks that are clearly more common among the bad trials, with the clearest first.

    Which marks are tested depends only on how common they are overall. `families` is how many such calls share the
    chance of a false finding.
    """
    tested = [mark for mark in {**good, **bad} if (mark in bad and bad[mark].k) + good[mark].k >= LEAST_UNITS]
    large = [mark for mark in tested if mark in bad and is_much_higher(bad[mark], good[mark])]
    rates = {mark: (bad[mark].rate(), good[mark].rate()) for mark in large}
    found = {mark: Excess(*pair, excess_p(*pair) * len(tested) * families) for mark, pair in rates.items()}
    return dict(sorted((item for item in found.items() if item[1].p_value < ALPHA), key=lambda item: item[1].p_value))


class Rise(NamedTuple):
    before: TrialRate
    after: TrialRate
    change: Change
    p_value: float


def _by_case(trials: Sequence[GradedTrial]) -> dict[str, list[GradedTrial]]:
    cases = defaultdict(list)
    for trial in trials:
        cases[trial.case.id].append(trial)
    return cases


def rises(population: Population, causes: Sequence[tuple[set[GradedTrial], set[GradedTrial]]]) -> list[Rise]:
    """Tests each cause for a rise, case by case where the two sides have the same cases.

    A cause is given as its trials, and the failures that may or may not be its own, since they could not be read. Those
    count towards it before and not after, so that they can never make it seem to rise.
    """
    old, new = _by_case(population.before), _by_case(population.after)
    shared = [] if population.is_live else [case for case in new if case in old]
    is_paired = len(shared) >= _LEAST_SHARED_CASES * len(new)

    def p_value(at_most: set[GradedTrial], at_least: set[GradedTrial]) -> float:
        if not is_paired:
            return fisher_p(rate_among(population.before, at_most), rate_among(population.after, at_least), "greater")
        difference = paired_difference(
            [fmean(trial in at_most for trial in old[case]) for case in shared],
            [fmean(trial in at_least for trial in new[case]) for case in shared],
            [new[case][0].unit for case in shared],
        )
        return difference.p_value / 2 if difference.value > 0 else 1

    found, p_values = [], holm([p_value(members | unknown, members - unknown) for members, unknown in causes])
    for (members, unknown), adjusted in zip(causes, p_values, strict=True):
        before, after = rate_among(population.before, members), rate_among(population.after, members)
        is_new = not before.k and unknown.isdisjoint(population.before)
        change: Change = "no_rise_shown" if adjusted >= ALPHA else "new" if is_new else "grown"
        found.append(Rise(before, after, change, adjusted))
    return found
