"""Commands that tell a change from noise."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from redraft.cli.terminal import INCOMPLETE, MISSED, AsJson, print_json
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.analysis.sides import Side

RunOrExport = Annotated[str, Parameter(help="A run's id, the start of one, `last`, or a JSONL export of a run.")]


def side_named(name: str, suite: str | None = None, besides: str | None = None) -> "Side":
    """`last` passes over runs that were made to measure and the run `besides`, and prefers one of `suite`."""
    from redraft.analysis.history import newest_run
    from redraft.analysis.sides import exported_side, stored_side
    from redraft.ledger.client import HomeClient
    from redraft.ledger.recall import find_run

    if set(name) & set("./\\") or (name != "last" and Path(name).is_file()):
        return exported_side(Path(name))
    with HomeClient() as client:
        return stored_side(client, newest_run(client, suite, besides) if name == "last" else find_run(client, name))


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
    judge: str | None = None,
    budget: float | None = None,
    as_json: AsJson = False,
) -> int:
    """Test whether the second run is worse than the first. Exits 1 if it is, and 3 if either is incomplete.

    Parameters
    ----------
    judge
        Ask this judge of the suite which output is better, in both orders, in place of comparing pass rates.
    budget
        The cap in USD for that judge's calls.
    """
    if judge:
        return _judged(before, after, judge, budget, as_json)
    from redraft.analysis import comparison
    from redraft.cli.comparison_view import print_comparison

    sides = side_named(before), side_named(after)
    found = comparison.compare(*sides)
    (print_json if as_json else print_comparison)(found)
    if not all(side.complete for side in sides):
        return INCOMPLETE
    return MISSED if found.verdict == "regression" else 0


def _suite_name(given: str) -> str:
    if not (Path(given).is_file() or given.endswith((".yaml", ".yml"))):
        return given
    from redraft.readers.suite import read_suite

    return read_suite(Path(given)).suite.name


def drift(suite: str, /, *, factor: float = 3, runs: int = 10, as_json: AsJson = False) -> int:
    """Look for a failure class that is up in a suite's newest run. Exits 1 if there is one.

    Parameters
    ----------
    suite
        The suite file, or its name.
    factor
        Flag a class that is significantly up, to at least this many times its earlier share.
    runs
        How many earlier runs make the baseline.
    """
    from redraft.analysis.drift import drift as find_drift
    from redraft.cli.comparison_view import print_drift
    from redraft.ledger.client import HomeClient

    if not (math.isfinite(factor) and factor >= 1):
        raise BadInput(f"--factor is a number of 1 or more, such as 3, and not {factor:g}.")
    if runs < 1:
        raise BadInput(f"--runs is a count of 1 or more, and not {runs}.")
    name = _suite_name(suite)
    with HomeClient() as client:
        found = find_drift(client, name, factor, runs)
    (print_json if as_json else print_drift)(found)
    if not found.complete:
        return INCOMPLETE
    return MISSED if found.drifted else 0


TITLE = "Compare"
COMMANDS = (compare, drift)
