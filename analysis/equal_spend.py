"""Two arms of a study at one mean cost."""

from bisect import bisect_right
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from redraft.analysis.study_arms import Courses, TrialKey
from redraft.contracts.base import Contract


class Point(Contract):
    cost: float
    """The mean for a trial."""
    acceptance: float


class AtSpend(NamedTuple):
    cost: float
    accepted: Mapping[TrialKey, float]
    """Each trial's contribution to the arm's acceptance, which is their mean."""


def curve(courses: Courses) -> list[Point]:
    """Had the arm stopped after each round.

    A limit on cost would not do: it drops the rounds that turned out expensive, which are those that reached a judge.
    """
    points = []
    for rounds in range(1, max(len(course.costs) for course in courses.values()) + 1):
        costs, accepted = zip(*(course.after(rounds) for course in courses.values()), strict=True)
        points.append(Point(cost=fmean(costs), acceptance=fmean(accepted)))
    return points


def at_spend_of(courses: Courses, other: Courses) -> AtSpend:
    """The arm, cut back to the other's mean cost if it cost more: a random share of trials gets the last round."""
    points, spend = curve(courses), fmean(course.costs[-1] for course in other.values())
    rounds = max(1, bisect_right([point.cost for point in points], spend))
    if rounds == len(points) or spend < points[0].cost:
        return AtSpend(points[rounds - 1].cost, {key: course.after(rounds)[1] for key, course in courses.items()})
    low, high = points[rounds - 1 : rounds + 1]
    share = (spend - low.cost) / (high.cost - low.cost)
    slope = (high.acceptance - low.acceptance) / (high.cost - low.cost)
    accepted = {}
    for key, course in courses.items():
        pairs = zip(course.after(rounds), course.after(rounds + 1), strict=True)
        cost, chance = (without + share * (with_round - without) for without, with_round in pairs)
        # The delta method: this term sums to zero, and carries the uncertainty of both arms' costs into the interval.
        accepted[key] = chance - slope * (cost - other[key].costs[-1])
    return AtSpend(spend, accepted)
