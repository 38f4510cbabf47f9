"""Commands for a person who watches or reviews."""

import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from redraft.cli.terminal import AsJson, RunName, plain, print_json, say
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.ledger.client import HomeClient


def _open_browser(url: str) -> None:
    import os
    import webbrowser

    # Without a display, `webbrowser` would start a text browser in this terminal.
    if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        webbrowser.open(url)


def _wake(client: "HomeClient") -> None:
    """Loads the pages, and starts the embedded Prefect server if links lead there."""
    import httpx

    with suppress(httpx.HTTPError):
        httpx.get(client.page_url(), follow_redirects=True, trust_env=False, timeout=30)
    if client.home.prefect_folder.is_dir():
        with suppress(BadInput):  # the home is on another machine
            client.start_prefect(wait=False)


def ui(run: str | None = None, /, *, no_open: bool = False, stay: bool = False, as_json: AsJson = False) -> None:
    """Open the web UI. Its server goes on after this command has ended.

    Parameters
    ----------
    run
        Open this run's page: its id, the start of one, or `last`.
    no_open
        Only print the link.
    stay
        Keep running, and carry out the resumes and reviews asked for in the UI with this terminal's keys.
    """
    from redraft.ledger.attending import attending
    from redraft.ledger.client import HomeClient
    from redraft.ledger.recall import find_run

    with HomeClient() as client:
        url = client.page_url(f"/runs/{find_run(client, run)}" if run else "/")
        _wake(client)
        if as_json:
            print_json({"url": url})
        else:
            say(url)
        if not (no_open or as_json):
            _open_browser(url)
        if stay:
            say(plain("Resumes and reviews from the UI run here. Ctrl-C ends this.", "dim"), stderr=True)
            sys.stdout.flush()
            with suppress(KeyboardInterrupt), attending(client, lambda line: say(line, stderr=True)):
                threading.Event().wait()


def stop(run: RunName, /) -> None:
    """Ask a run to stop, wherever it runs. Calls in flight may end, and it can be resumed."""
    from redraft.cli.reading import opened_run
    from redraft.ledger.operations import StopRun

    with opened_run(run) as (client, run):
        client.perform(StopRun(run=run))
    say(f"Run {run} is stopping. To go on: redraft resume {run}")


def review(
    run: str | None = None,
    case: str | None = None,
    /,
    *,
    trial: int = 1,
    accept: bool = False,
    reject: bool = False,
    edit: str | None = None,
    repair: Literal["artifact", "step", "plan", "retrieval"] | None = None,
    step: str | None = None,
    failure: str | None = None,
    note: str | None = None,
    reviewer: str | None = None,
    sample: int = 3,
    later: bool = False,
    labels: Annotated[Path | None, Parameter(name="--export-labels")] = None,
    as_json: AsJson = False,
) -> int:
    """Decide on escalated trials, and on a sample of the others. With --json alone, list them.

    Parameters
    ----------
    run
        Only this run. By default, all escalations and a sample of each suite's newest run.
    case
        Only this case, whether or not it is in the queue.
    trial
        Which of the case's trials.
    accept
        Accept the case's output, without being asked.
    reject
        Reject it.
    edit
        Replace it with this text, which is then checked.
    repair
        Repair it at this scope.
    step
        With --repair, the step to run, where several have that scope.
    failure
        The class of what is wrong.
    note
        Stored with the decision. A repair is told of it.
    reviewer
        Your name. By default, your login.
    sample
        How many accepted and how many rejected trials to draw for each failure class.
    later
        Store edits and repairs, and leave running them to `redraft resume RUN --reviewed`.
    labels
        Write the decisions on the run's suite to this file, as rows for `calibrate`.
    """
    from redraft.analysis.queue import review_queue
    from redraft.analysis.reviewing import default_reviewer
    from redraft.cli.reviewing import Desk, write_labels
    from redraft.contracts.review import CriterionVerdict
    from redraft.ledger.client import HomeClient
    from redraft.ledger.recall import find_run

    given = {"accept": accept, "reject": reject, "edit": edit is not None, "repair": repair is not None}
    actions = [name for name, is_given in given.items() if is_given]
    if len(actions) > 1:
        raise BadInput(f"--{actions[0]} and --{actions[1]} are two decisions. Give one.")
    if actions and case is None:
        raise BadInput(f"--{actions[0]} needs a trial: redraft review RUN CASE --{actions[0]}")
    if not actions and (failure or note or step or (as_json and case)):
        raise BadInput("Give the decision too: --accept, --reject, --edit TEXT or --repair SCOPE.")
    with HomeClient() as client:
        run = run and find_run(client, run)
        desk = Desk(client, default_reviewer() if reviewer is None else reviewer)
        if labels:
            write_labels(client, run or find_run(client, "last"), labels)
            return 0
        if run and case and actions:
            said = {
                "action": actions[0],
                "scope": repair,
                "step": step,
                "failure": failure,
                "note": note,
                "output": edit,
            }
            desk.record(
                desk.find(run, case, trial), CriterionVerdict.model_validate({"reviewer": desk.reviewer, **said})
            )
        elif run and case:
            desk.ask_about(desk.find(run, case, trial), "")
        elif as_json:
            print_json(review_queue(client, run, sample))
            return 0
        else:
            desk.work_through(review_queue(client, run, sample))
        return desk.conclude(later, as_json)


TITLE = "Watch and review"
COMMANDS = (ui, review, stop)
