"""Commands that read results. None of them loads Prefect, unless `report --held-out` has work to do."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

from redraft.cli.terminal import INCOMPLETE, AsJson, RunName, console, print_json, say, table
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.ledger.client import HomeClient

_TRIALS_SHOWN = 40
_ROOM_FOR_TIMES = 100
_FORMAT_OF = {".csv": "csv", ".parquet": "parquet", ".xml": "junit", ".md": "markdown", ".html": "html"}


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
    from redraft.ledger.client import HomeClient

    with HomeClient() as client:
        runs = summaries(client) if client.exists else []
    if as_json:
        print_json(runs)
    elif not runs:
        say("No runs yet. Try: redraft demo")
    else:
        figures = ("trials", "first", "final", "errors", "spend")
        rows: list[tuple[object, ...]] = [
            (
                *(run.run, f"{run.created_at.astimezone():%m-%d %H:%M}"),
                *(run.suite if run.kind == "run" else f"{run.suite} ({run.kind})", run.status, f"{run.trials:,}"),
                *(percent(run.first_pass_rate), percent(run.pass_rate), run.outcomes["error"], run.spend.text),
            )
            for run in runs
        ]
        out, headers = console(), ["run", "began", "suite", "status", *figures]
        if out.width < _ROOM_FOR_TIMES:  # a run's id starts with its day
            headers, rows = [headers[0], *headers[2:]], [(row[0], *row[2:]) for row in rows]
        grid = table(headers, rows, right=figures)
        for header, column in zip(headers, grid.columns, strict=True):
            column.no_wrap = header != "suite"
        out.print(grid)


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
    from redraft.analysis.overfitting import cautions
    from redraft.analysis.summary import summary
    from redraft.analysis.trials import notable_trials, stories
    from redraft.cli.story_view import print_story
    from redraft.cli.summary_view import print_summary

    with opened_run(run) as (client, run):
        if case is None and as_json:
            print_json(summary(client, run))
        elif case is None:
            figures, notable = summary(client, run), notable_trials(client, run, _TRIALS_SHOWN)
            print_summary(client, figures, notable, with_trials=True, warnings=cautions(client, figures))
        else:
            every = stories(client, run, case)
            if not (chosen := [story for story in every if trial in (None, story.trial)]):
                raise BadInput(f"Case '{case}' has trials 1 to {len(every)}, and no trial {trial}.")
            if as_json:
                print_json({"run": run, "case": case, "trials": chosen})
            for story in () if as_json else chosen:
                print_story(story, prompts)


def report(run: RunName, /, *, by: list[str] | None = None, held_out: bool = False, as_json: AsJson = False) -> int:
    """Break a run down by check, failure class, route, round, model and case.

    Parameters
    ----------
    by
        Also give the pass rate for each value of this field of the cases. May be repeated.
    held_out
        Put every round's candidate before the held-out evaluators, once. Held-out judges cost money.
    """
    from redraft.analysis.cases import require_field
    from redraft.analysis.report import run_report
    from redraft.cli.report_view import CASES_SHOWN, print_report

    with opened_run(run) as (client, run):
        for field in by or ():
            require_field(client, run, field)  # before anything is spent
        scored = not held_out or _score_held_out(client, run)
        found = run_report(client, run, by or (), None if as_json else CASES_SHOWN)
    (print_json if as_json else print_report)(found)
    return 0 if scored else INCOMPLETE


def _score_held_out(client: "HomeClient", run: str) -> bool:
    """False where some candidates are still to be scored."""
    from redraft.analysis.overfitting import held_out_scoring
    from redraft.analysis.summary import summary

    earlier = held_out_scoring(client, run)
    if earlier and earlier["status"] == "finished":
        return True
    if summary(client, run).status == "running":
        raise BadInput(f"Run {run} is still running. Its rounds can be scored once it has ended.")
    from redraft import front
    from redraft.cli.running import watched

    with watched() as watcher:
        scoring = (
            front.resume(earlier["id"], watcher=watcher) if earlier else front.score_held_out(run, watcher=watcher)
        )
    if scoring is None:
        say(f"Run {run} has no complete candidate to score.", stderr=True)
    elif scoring.status != "finished":
        say(f"Held-out scoring is {scoring.status}: {scoring.reason}. The same command goes on with it.", stderr=True)
    return scoring is None or scoring.status == "finished"


@contextmanager
def written_to(path: Path | None) -> Iterator[BinaryIO]:
    """The file, or else stdout."""
    if path is None:
        yield sys.stdout.buffer
        return
    file = None
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with suppress(BrokenPipeError), path.open("wb") as file:  # it may name a pipe, as /dev/stdout does
            yield file
    except OSError as error:
        if file and path.is_file() and not path.is_symlink():
            path.unlink()  # a part could be taken for the whole
        raise BadInput(f"{path} cannot be written: {error.strerror}.") from None


def export(
    run: RunName,
    /,
    *,
    format: Literal["jsonl", "csv", "parquet", "junit", "markdown", "html"] | None = None,
    output: Path | None = None,
) -> None:
    """Write every trial of a run, or its report.

    Parameters
    ----------
    format
        By default it follows the ending of --output, or else is jsonl, which alone is exact and can be a baseline.
    output
        Write to this file in place of stdout.
    """
    from redraft.cli.exporting import WRITERS

    chosen = format or _FORMAT_OF.get(output.suffix.lower() if output else "", "jsonl")
    if chosen == "parquet" and output is None and sys.stdout.isatty():
        raise BadInput("Parquet is not text. Name a file with --output.")
    with opened_run(run) as (client, run), written_to(output) as file:
        WRITERS[chosen](client, run, file)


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
COMMANDS = (list_, show, report, export, sql)
