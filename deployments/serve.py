"""`redraft serve`: the servers and the schedules, in the foreground."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from redraft.contracts.errors import Problem, RedraftError
from redraft.contracts.secrets import public_url
from redraft.deployments.journal import note
from redraft.deployments.overlap import only_server
from redraft.deployments.regressions import require_improvable
from redraft.deployments.suites import read_suites
from redraft.flows.prefect_server import import_flows, uses_embedded
from redraft.gateway.webhook import webhook_problems
from redraft.ledger.client import HomeClient
from redraft.ledger.home import Address, Settings
from redraft.ledger.resume_runner import running_resumes
from redraft.planning.cases import with_seen_cases
from redraft.planning.options import plan
from redraft.readers.suite import LoadedSuite
from redraft.runner.interrupts import handling_signals

if TYPE_CHECKING:
    from redraft.deployments.ticks import ServedSuite

_POLL_SECONDS = 2


def keep_up(client: HomeClient) -> None:
    """Sends each server a request, which keeps it from stopping when idle, and restarts it if it has died."""
    client.rows("SELECT 1")
    if uses_embedded():
        client.start_prefect(wait=False)


@contextmanager
def holding_servers(client: HomeClient) -> Iterator[None]:
    """Starts the servers, and stops them afterwards unless they were up before or a run is using them."""
    home = client.home
    is_ours = not (Settings.load().url or Address.of_living(home.server_file))
    try:
        note(f"Redraft's UI: {client.printed_url('/', sys.stderr.isatty())}")
        keep_up(client)
        yield
    finally:
        with suppress(RedraftError):
            if is_ours and client.exists and not client.rows("SELECT id FROM runs WHERE status = 'running'"):
                home.stop_servers()


def _check(loaded: LoadedSuite) -> None:
    suite = loaded.suite
    unscheduled = [Problem((), "`schedule` is missing. Add one, such as `schedule: {interval: 1h}`.")]
    loaded.refuse([*(() if suite.schedule else unscheduled), *webhook_problems(suite)])
    # Which cases are new is for each tick to ask, and asking would start the home.
    unseen = getattr(suite.cases, "unseen", False)
    with redirect_stdout(sys.stderr):
        plan(whole := with_seen_cases(loaded) if unseen else loaded)
        require_improvable(whole)


class _Service:
    def __init__(self, client: HomeClient) -> None:
        self._client = client
        self._served: list[ServedSuite] = []
        self._stopping = False
        self._errors: dict[str, str] = {}

    def stopping_on_signals(self) -> AbstractContextManager[None]:
        def stop(*_: object) -> None:
            self._stopping = True
            for suite in self._served:
                suite.interrupt(again=True)

        numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        return handling_signals(numbers, stop)

    @contextmanager
    def _logging_errors(self, subject: str) -> Iterator[None]:
        """Logs an outage when it begins and when it ends, and not at every poll."""
        try:
            yield
        except RedraftError as error:
            if self._errors.get(subject) != str(error):
                self._errors[subject] = str(error)
                note(str(error), subject)
        else:
            if self._errors.pop(subject, None):
                note("Working again.", subject)

    def _open(self, suites: Sequence[LoadedSuite]) -> None:
        """Registers the schedules. An error this early is likely to be in a setting, so it ends the command."""
        if suites:
            import_flows()
            from redraft.deployments.ticks import ServedSuite

            self._served = [ServedSuite(loaded, self._client) for loaded in suites]
        if uses_embedded():
            note(f"Prefect's UI: {self._client.start_prefect(wait=True).url}/v2 (`redraft status` has its password)")
        else:
            note(f"Prefect: {public_url(os.environ['PREFECT_API_URL'])}")
        for suite in self._served:
            suite.open()

    def _poll(self) -> None:
        with self._logging_errors("home"):
            keep_up(self._client)
        for suite in self._served:
            with self._logging_errors(suite.name):
                suite.poll()

    def _close(self) -> None:
        for suite in self._served:
            suite.interrupt(again=False)
        # All are paused before any is waited for, in case this process is killed meanwhile.
        for suite in self._served:
            try:
                suite.pause()
            except RedraftError as error:
                note(f"Its schedule could not be paused. {error}", suite.name)
        for suite in self._served:
            with suppress(RedraftError):  # the run has ended, whether or not Prefect can be told
                suite.wait()

    def run(self, suites: Sequence[LoadedSuite]) -> None:
        try:
            self._open(suites)
            note("Ready. Ctrl-C or SIGTERM stops it.")
            with running_resumes(self._client, note):
                while not self._stopping:
                    self._poll()
                    due = time.monotonic() + _POLL_SECONDS
                    # Not an Event, which is not safe to set from a signal handler.
                    while not self._stopping and time.monotonic() < due:
                        time.sleep(0.1)
                note("Stopping.")
        finally:
            self._close()


def serve(files: Sequence[Path]) -> None:
    """Runs the suites on their schedules until Ctrl-C or SIGTERM. Any BadInput is raised before anything starts."""
    suites = read_suites(files)
    for loaded in suites:
        _check(loaded)
    with HomeClient() as client, ExitStack() as stack:
        for loaded in suites:
            stack.enter_context(only_server(client.home, loaded.suite.name))
        service = _Service(client)
        with service.stopping_on_signals(), holding_servers(client):
            service.run(suites)
    note("Stopped.")
