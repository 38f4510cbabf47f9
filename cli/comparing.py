"""Commands that tell a change from noise."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from redraft.cli.terminal import INCOMPLETE, MISSED, AsJson, print_json
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.analysis.sides import Side
    from redraft.analysis.wording import Stage

RunOrExport = Annotated[
    str, Parameter(help="A run's id, the start of one, `last`, `last-passed`, or a JSONL export of a run.")
]
GatedRate = Literal["first-pass", "final", "both"]
LAST, LAST_PASSED = "last", "last-passed"


def stages_of(gate: GatedRate) -> tuple["Stage", ...]:
    return ("first-pass", "final") if gate == "both" else (gate,)


def side_named(name: str, suite: str | None = None, besides: str | None = None, with_results: bool = False) -> "Side":
    """`last` passes over runs that were made to measure and the run `besides`, and prefers one of `suite`."""
    from redraft.analysis.gate_records import last_passed
    from redraft.analysis.history import newest_run
    from redraft.analysis.sides import exported_side, stored_side
    from redraft.ledger.client import HomeClient
    from redraft.ledger.recall import find_run

    if set(name) & set("./\\") or (name not in (LAST, LAST_PASSED) and Path(name).is_file()):
        return exported_side(Path(name))
    with HomeClient() as client:
        if name != LAST_PASSED:
            return stored_side(
                client, newest_run(client, suite, besides, with_results) if name == LAST else find_run(client, name)
            )
        if not (run := last_passed(client, suite, besides)):
            of_suite = f" of the suite '{suite}'" if suite else ""
            raise BadInput(f"No earlier run{of_suite} has finished without missing a gate.")
        return stored_side(client, run)


def _judged(before: str, after: str, judge: str, budget: float | None, as_json: bool) -> int:
    from redraft import judging
    from redraft.cli.calibrating import measuring
    from redraft.cli.measuring_view import print_pairwise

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
    from redraft.cli.comparison_view import print_comparison

    new = side_named(after)
    old = side_named(before, new.run.suite, new.name) if new.run and before == LAST_PASSED else side_named(before)
    sides = old, new
    found = comparison.compare(*sides)
    (print_json if as_json else print_comparison)(found)
    if not all(side.complete and side.cases for side in sides):
        return INCOMPLETE
    return MISSED if "regression" in map(found.verdict_at, stages_of(gate)) else 0


def _suite_name(given: str) -> str:
    if not (Path(given).is_file() or given.endswith((".yaml", ".yml"))):
        return given
    from redraft.readers.suite import read_suite

    return read_suite(Path(given)).suite.name


def drift(suite: str, /, *, factor: float | None = None, runs: int = 10, as_json: AsJson = False) -> int:
    """Look for a failure class that is up in a suite's newest run. Exits 1 if there is one.

    Parameters
    ----------
    suite
        The suite file, or its name.
    factor
        Flag only a class that is up to this many times its earlier share. By default, 3 times or by 10 points.
    runs
        How many earlier runs make the baseline.
    """
    from redraft.analysis.drift import drift as find_drift
    from redraft.cli.comparison_view import print_drift
    from redraft.ledger.client import HomeClient

    if factor is not None and not (math.isfinite(factor) and factor >= 1):
        raise BadInput(f"--factor is a number of 1 or more, such as 3, and not {factor:g}.")
    if runs < 1:
        raise BadInput(f"--runs is a count of 1 or more, and not {runs}.")
    name = _suite_name(suite)
    with HomeClient() as client:
        found = find_drift(client, name, factor, runs)
    (print_json if as_json else print_drift)(found)
    if not (found.complete and found.has_results):
        return INCOMPLETE
    return MISSED if found.drifted else 0


TITLE = "Compare"
COMMANDS = (compare, drift)
