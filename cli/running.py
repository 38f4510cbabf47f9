"""Commands that spend."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from redraft.cli.concluding import Ending, conclude
from redraft.cli.terminal import RunName, print_json, say

if TYPE_CHECKING:
    from redraft.contracts.watcher import Watcher


_PLAIN = Ending()


@contextmanager
def watched() -> Iterator["Watcher"]:
    """Shows progress. What users' code prints goes to stderr, so that stdout holds only the result."""
    from redraft.cli.progress import TerminalWatcher

    with TerminalWatcher() as watcher, redirect_stdout(sys.stderr):
        yield watcher


def _nothing_to_do(why: str, ending: Ending) -> int:
    say(why, stderr=True)
    if ending.as_json:
        print_json(None)
    return 0


def run(
    suite: Path,
    /,
    *,
    cases: Path | None = None,
    limit: int | None = None,
    trials: int = 1,
    concurrency: int = 16,
    cohort: int | None = None,
    budget: float | None = None,
    no_repair: bool = False,
    seed: int = 0,
    cache: bool = False,
    from_run: Annotated[str | None, Parameter(name="--from")] = None,
    pool: str | None = None,
    workers: int | None = None,
    ending: Ending = _PLAIN,
) -> int:
    """Run a suite: evaluate each case, and repair what fails.

    Parameters
    ----------
    suite
        The suite file.
    cases
        Use these cases in place of the suite's.
    limit
        Use only this many cases, from the top.
    trials
        Trials of each case.
    concurrency
        Calls in flight.
    cohort
        Trials in each Prefect graph. By default it follows the size of the run.
    budget
        The run's cap in USD, in place of the suite's.
    no_repair
        Evaluate once and repair nothing.
    seed
        Fixes the order in which trials begin.
    cache
        Reuse the replies of earlier runs, at no cost.
    from_run
        Grade this run's stored candidates again, and generate nothing that it has.
    pool
        Spread the cohorts over the workers of this Prefect work pool.
    workers
        How many flow runs share the work on the pool, each with its own calls in flight. By default 2.
    """
    from redraft import front
    from redraft.planning.cases import NothingNew

    ending.check(suite)
    try:
        with watched() as watcher:
            summary = front.run(
                suite,
                watcher=watcher,
                cases=cases,
                limit=limit,
                trials=trials,
                concurrency=concurrency,
                cohort=cohort,
                budget=budget,
                repair=not no_repair,
                seed=seed,
                cache=cache,
                from_run=from_run,
                pool=pool,
                workers=workers,
            )
    except NothingNew as nothing:
        return _nothing_to_do(str(nothing), ending)
    return conclude(summary, ending)


def resume(
    run: RunName,
    /,
    *,
    budget: float | None = None,
    reviewed: bool = False,
    pool: str | None = None,
    workers: int | None = None,
    ending: Ending = _PLAIN,
) -> int:
    """Go on where a run stopped, and try its errors again. No stored reply is bought twice.

    Parameters
    ----------
    budget
        A new cap in USD for the whole run, with what it has spent so far.
    reviewed
        Only carry out the edits and repairs that reviewers asked for.
    pool
        Spread the cohorts over the workers of this Prefect work pool.
    workers
        How many flow runs share the work on the pool, each with its own calls in flight. By default 2.
    """
    from redraft import front

    ending.check(run=run)
    with watched() as watcher:
        summary = front.resume(run, budget=budget, watcher=watcher, reviewed=reviewed, pool=pool, workers=workers)
    return conclude(summary, ending)


def repair(run: RunName, /, *, failure: str | None = None, budget: float | None = None, ending: Ending = _PLAIN) -> int:
    """Repair a run's failures from their stored steps, in a new run. Held-out failures are left alone.

    Parameters
    ----------
    failure
        Only the trials with a finding of this class.
    budget
        The new run's cap in USD, in place of the suite's.
    """
    from redraft import front

    ending.check(run=run)
    with watched() as watcher:
        summary = front.repair(run, failure=failure, budget=budget, watcher=watcher)
    if summary:
        return conclude(summary, ending)
    return _nothing_to_do(
        f"Nothing to repair: that run has no {f'{failure} ' if failure else ''}failure in its loop.", ending
    )


TITLE = "Run"
COMMANDS = (run, resume, repair)
