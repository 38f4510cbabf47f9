"""Finding the run that a command names, and showing the progress of one that it starts."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.analysis.sides import Side
    from redraft.contracts.watcher import Watcher
    from redraft.ledger.client import HomeClient

LAST, LAST_PASSED = "last", "last-passed"


@contextmanager
def opened_run(name: str) -> Iterator[tuple["HomeClient", str]]:
    from redraft.ledger.client import HomeClient
    from redraft.ledger.recall import find_run

    with HomeClient() as client:
        yield client, find_run(client, name)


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


@contextmanager
def watched(briefly: bool = False) -> Iterator["Watcher"]:
    """Shows progress. What users' code prints goes to stderr, so that stdout holds only the result."""
    from redraft.cli.views.progress import TerminalWatcher

    with TerminalWatcher(briefly) as watcher, redirect_stdout(sys.stderr):
        yield watcher


@contextmanager
def measuring() -> Iterator["Watcher"]:
    """Shows progress, without the outcome of each trial: that a bad output is rejected is no news here."""
    from redraft.cli.views.progress import TerminalWatcher
    from redraft.contracts.trial import Finish

    class Quieter(TerminalWatcher):
        def finished(self, case: str, finish: Finish) -> None:
            self._outcomes[finish.outcome] += 1
            self._refresh()

    with Quieter() as watcher:
        yield watcher
