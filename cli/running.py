"""Commands that spend."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from redraft.cli.terminal import INCOMPLETE, MISSED, AsJson, RunName, plain, print_json, say
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.analysis.summary import RunSummary


def _a_rate(_: object, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise BadInput(f"--min-pass is a rate from 0 to 1, such as 0.9, and not {value:g}.")


MinPass = Annotated[
    float | None, Parameter(help="Exit 1 if the pass rate is under this, such as 0.9.", validator=_a_rate)
]


def conclude(summary: "RunSummary", as_json: bool, min_pass: float | None) -> int:
    """Prints how a run ended, and gives the exit status."""
    from redraft.analysis.trials import notable_trials
    from redraft.cli.summary_view import print_summary
    from redraft.ledger.client import HomeClient

    if as_json:
        print_json(summary)
        if summary.reason:
            say(f"Run {summary.run} is {summary.status}: {summary.reason}", stderr=True)
    else:
        with HomeClient() as client:
            print_summary(summary, notable_trials(client, summary.run, 200), with_trials=False)
    if summary.status != "finished":
        return INCOMPLETE
    if min_pass is not None and (rate := summary.pass_rate.value or 0) < min_pass:
        say(plain(f"The pass rate is {rate:.1%}, under the required {min_pass:.1%}.", "red"), stderr=True)
        return MISSED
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
    min_pass: MinPass = None,
    seed: int = 0,
    cache: bool = False,
    as_json: AsJson = False,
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
    """
    from redraft import front
    from redraft.cli.progress import TerminalWatcher

    with TerminalWatcher() as watcher:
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
        )
    return conclude(summary, as_json, min_pass)


def resume(run: RunName, /, *, budget: float | None = None, min_pass: MinPass = None, as_json: AsJson = False) -> int:
    """Go on where a run stopped, and try its errors again. No stored reply is bought twice.

    Parameters
    ----------
    budget
        A new cap in USD for the whole run, with what it has spent so far.
    """
    from redraft import front
    from redraft.cli.progress import TerminalWatcher

    with TerminalWatcher() as watcher:
        summary = front.resume(run, budget=budget, watcher=watcher)
    return conclude(summary, as_json, min_pass)


TITLE = "Run"
COMMANDS = (run, resume)
