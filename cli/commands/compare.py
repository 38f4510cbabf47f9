from typing import Annotated

from cyclopts import Parameter

from redraft.cli.options import AsJson, GatedRate, stages_of
from redraft.cli.runs import LAST_PASSED, measuring, side_named
from redraft.cli.terminal import INCOMPLETE, MISSED, print_json

RunOrExport = Annotated[
    str, Parameter(help="A run's id, the start of one, `last`, `last-passed`, or a JSONL export of a run.")
]


def _judged(before: str, after: str, judge: str, budget: float | None, as_json: bool) -> int:
    from redraft import judging
    from redraft.cli.views.measurements import print_pairwise

    with measuring() as watcher:
        found = judging.pairwise(before, after, judge, budget=budget, watcher=watcher)
    (print_json if as_json else print_pairwise)(found)
    if not found.effort.is_complete:
        return INCOMPLETE
    return MISSED if found.better == "a" else 0


def compare(
    before: RunOrExport,
    after: RunOrExport,
    /,
    *,
    gate: GatedRate = "final",
    judge: str | None = None,
    budget: float | None = None,
    as_json: AsJson = False,
) -> int:
    """Test whether the second run is worse than the first. Exits 1 if it is, and 3 if either is incomplete.

    Parameters
    ----------
    gate
        The pass rate whose significant fall gives exit status 1. `both` takes either.
    judge
        Ask this judge of the suite which output is better, in both orders, in place of comparing pass rates.
    budget
        The cap in USD for that judge's calls.
    """
    if judge:
        return _judged(before, after, judge, budget, as_json)
    from redraft.analysis import comparison
    from redraft.cli.views.comparison import print_comparison

    new = side_named(after)
    old = side_named(before, new.run.suite, new.name) if new.run and before == LAST_PASSED else side_named(before)
    sides = old, new
    found = comparison.compare(*sides)
    (print_json if as_json else print_comparison)(found)
    if not all(side.complete and side.cases for side in sides):
        return INCOMPLETE
    return MISSED if "regression" in map(found.verdict_at, stages_of(gate)) else 0
