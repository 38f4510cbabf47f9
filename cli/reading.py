"""Commands that read results. None of them loads Prefect."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

from redraft.cli.terminal import AsJson, RunName, console, json_text, print_json, say, table
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.ledger.client import HomeClient

_TRIALS_SHOWN = 40


@contextmanager
def opened_run(name: str) -> Iterator[tuple["HomeClient", str]]:
    from redraft.ledger.client import HomeClient
    from redraft.ledger.recall import find_run

    with HomeClient() as client:
        yield client, find_run(client, name)


def list_(*, as_json: AsJson = False) -> None:
    """List the runs, newest first."""
    from redraft.analysis.summary import summaries
    from redraft.cli.summary_view import percent
    from redraft.contracts.money import dollars
    from redraft.ledger.client import HomeClient

    with HomeClient() as client:
        runs = summaries(client) if client.exists else []
    if as_json:
        print_json(runs)
    elif not runs:
        say("No runs yet. Try: redraft demo")
    else:
        figures = ("trials", "first", "final", "errors", "spend")
        rows = [
            (
                *(run.run, f"{run.created_at.astimezone():%m-%d %H:%M}", run.suite, run.status, f"{run.trials:,}"),
                *(percent(run.first_pass_rate), percent(run.pass_rate), run.outcomes["error"], dollars(run.spend.usd)),
            )
            for run in runs
        ]
        console().print(table(("run", "began", "suite", "status", *figures), rows, right=figures))


def show(
    run: RunName,
    case: str | None = None,
    /,
    *,
    trial: int | None = None,
    prompts: bool = False,
    as_json: AsJson = False,
) -> None:
    """Show a run's summary, or one case's trials round by round.

    Parameters
    ----------
    case
        A case's id.
    trial
        Only this trial of the case.
    prompts
        Also show each call's exact request and reply.
    """
    from redraft.analysis.summary import summary
    from redraft.analysis.trials import notable_trials, stories
    from redraft.cli.story_view import print_story
    from redraft.cli.summary_view import print_summary

    with opened_run(run) as (client, run):
        if case is None and as_json:
            print_json(summary(client, run))
        elif case is None:
            print_summary(summary(client, run), notable_trials(client, run, _TRIALS_SHOWN), with_trials=True)
        else:
            every = stories(client, run, case)
            if not (chosen := [story for story in every if trial in (None, story.trial)]):
                raise BadInput(f"Case '{case}' has trials 1 to {len(every)}, and no trial {trial}.")
            if as_json:
                print_json({"run": run, "case": case, "trials": chosen})
            for story in () if as_json else chosen:
                print_story(story, prompts)


@contextmanager
def written_to(path: Path | None) -> Iterator[BinaryIO]:
    """The file, or else stdout."""
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}.") from None


def export(run: RunName, /, *, format: Literal["jsonl"] = "jsonl", output: Path | None = None) -> None:
    """Write every trial of a run.

    Parameters
    ----------
    format
        One JSON object on each line.
    output
        Write to this file in place of stdout.
    """
    from redraft.analysis.trials import trial_results

    with opened_run(run) as (client, run), written_to(output) as file:
        for result in trial_results(client, run):
            file.write(json_text(result).encode() + b"\n")


def sql(query: str, /, *, as_json: AsJson = False) -> None:
    """Run one read-only query on the ledger. Try "SHOW TABLES".

    Parameters
    ----------
    query
        A SELECT in DuckDB's SQL.
    """
    from redraft.contracts.templates import as_text
    from redraft.ledger.client import HomeClient

    with HomeClient() as client:
        rows = client.rows(query)
    if as_json:
        print_json(rows)
    elif not rows:
        say("No rows.")
    else:
        console().print(table(list(rows[0]), [list(map(as_text, row.values())) for row in rows]))


TITLE = "Read"
COMMANDS = (list_, show, export, sql)
