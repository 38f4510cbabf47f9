"""The Python front door. The commands call these same functions."""

import asyncio
import contextvars
from collections.abc import Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from pydantic import ValidationError

from redraft.analysis.summary import RunSummary, summary
from redraft.analysis.trials import TrialResult, trial_results
from redraft.contracts.candidate import Case
from redraft.contracts.errors import BadInput, RedraftError
from redraft.contracts.records import RunOptions
from redraft.contracts.suite import Suite
from redraft.flows.job import Job, prepare, prepare_again, suite_cases, with_changes
from redraft.flows.launch import launch
from redraft.ledger.client import HomeClient
from redraft.ledger.recall import find_run, stored_cases, stored_spec
from redraft.readers.cases import cases_of, read_cases
from redraft.readers.suite import LoadedSuite, build_suite, read_suite
from redraft.tasks.watching import Watcher

__all__ = [
    "BadInput",
    "RedraftError",
    "RunSummary",
    "TrialResult",
    "Watcher",
    "aresume",
    "arun",
    "load_suite",
    "plan",
    "results",
    "resume",
    "run",
]

T = TypeVar("T")
SuiteSource = str | Path | Mapping[str, Any] | Suite | LoadedSuite


class Options(TypedDict, total=False):
    """The flags of `redraft run`."""

    cases: str | Path | Iterable[Mapping[str, Any]] | None
    limit: int | None
    trials: int
    concurrency: int
    cohort: int | None
    budget: float | None
    repair: bool
    seed: int
    cache: bool


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    # A notebook's loop is already running, and cannot be entered again.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, work).result()


def load_suite(source: SuiteSource, folder: str | Path = ".") -> LoadedSuite:
    """From a file, or from a mapping with the file's keys, whose paths are then relative to `folder`."""
    if isinstance(source, LoadedSuite):
        return source
    return read_suite(Path(source)) if isinstance(source, str | Path) else build_suite(source, Path(folder))


def _cases(loaded: LoadedSuite, given: str | Path | Iterable[Mapping[str, Any]] | None) -> list[Case]:
    if given is None:
        return suite_cases(loaded)
    return read_cases(Path(given)) if isinstance(given, str | Path) else cases_of(given)


def _refusal(error: ValidationError) -> BadInput:
    problem = error.errors()[0]
    return BadInput(f"{'budget' if error.title == 'Budget' else problem['loc'][0]}: {problem['msg']}.")


def plan(suite: SuiteSource, **options: Unpack[Options]) -> Job:
    """Checks all that can be checked without spending. Raises BadInput."""
    given, limit = options.pop("cases", None), options.pop("limit", None)
    if limit is not None and limit < 1:
        raise BadInput("limit: Input should be greater than 0.")
    try:
        loaded = with_changes(load_suite(suite), budget=options.pop("budget", None), repair=options.pop("repair", True))
        run_options = RunOptions.model_validate(options)
    except ValidationError as error:
        raise _refusal(error) from None
    return prepare(loaded, _cases(loaded, given)[:limit], run_options)


async def arun(suite: SuiteSource, *, watcher: Watcher | None = None, **options: Unpack[Options]) -> RunSummary:
    """Runs a suite. A run that is cut short returns too: see its `status`."""
    job = plan(suite, **options)
    with HomeClient() as client:
        return summary(client, await launch(job, client, watcher or Watcher()))


def run(suite: SuiteSource, *, watcher: Watcher | None = None, **options: Unpack[Options]) -> RunSummary:
    """`arun`, for code that is not async."""
    return _wait_for(arun(suite, watcher=watcher, **options))


async def aresume(run: str, *, budget: float | None = None, watcher: Watcher | None = None) -> RunSummary:
    """Goes on with a run as it was stored, and tries its errors again. `budget` replaces the run's cap."""
    with HomeClient() as client:
        run = find_run(client, run)
        if (before := summary(client, run)).status == "finished":
            return before
        try:
            job = prepare_again(stored_spec(client, run), stored_cases(client, run), budget)
        except ValidationError as error:
            raise _refusal(error) from None
        return summary(client, await launch(job, client, watcher or Watcher(), run))


def resume(run: str, *, budget: float | None = None, watcher: Watcher | None = None) -> RunSummary:
    """`aresume`, for code that is not async."""
    return _wait_for(aresume(run, budget=budget, watcher=watcher))


def results(run: str) -> list[TrialResult]:
    """Every trial of a run: its outcome, output, repairs and findings."""
    with HomeClient() as client:
        return list(trial_results(client, find_run(client, run)))
