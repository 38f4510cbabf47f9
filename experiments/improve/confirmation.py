"""The one test of the winning prompts against the suite's own, on cases that the search never saw."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from redraft.analysis.differences import paired_difference
from redraft.contracts.money import NANO
from redraft.contracts.suite import Suite
from redraft.experiments.development import likeness
from redraft.experiments.improve.report import Arm, Confirmation
from redraft.experiments.improve.results import Result


def _arm(run: str, results: Sequence[Result], is_priced: bool) -> Arm:
    return Arm(
        run=run,
        right_at_once=sum(each.right_at_once for each in results),
        right=sum(each.right for each in results),
        repairs=sum(each.repairs for each in results),
        tokens=fmean(each.cost.tokens for each in results),
        usd=fmean(each.cost.nanousd for each in results) / NANO if is_priced else None,
    )


def independent_failures(suite: Suite, results: Sequence[Result]) -> int:
    """How many cases have a wrong first attempt, where alike ones count as one."""
    return len({likeness(each.case, suite) for each in results if not each.right_at_once})


def confirmation(
    suite: Suite, runs: tuple[str, str], before: Sequence[Result], new: Mapping[str, Result], is_priced: bool
) -> Confirmation:
    """Compares the two sets of prompts case by case.

    `before` has only decided results. An error with the new prompts counts against them, so no error can make a gain.
    """
    after = [new[each.case.id] for each in before]
    units = [likeness(each.case, suite) for each in before]
    moves = {old.case.id: now.right_at_once - old.right_at_once for old, now in zip(before, after, strict=True)}
    return Confirmation(
        cases=len(before),
        before=_arm(runs[0], before, is_priced),
        after=_arm(runs[1], after, is_priced),
        gain=paired_difference([r.right_at_once for r in before], [r.right_at_once for r in after], units),
        final_gain=paired_difference([r.right for r in before], [r.right for r in after], units),
        mended=tuple(case for case, move in moves.items() if move > 0),
        broken=tuple(case for case, move in moves.items() if move < 0),
    )
