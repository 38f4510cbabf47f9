"""Commands that look after a home's data."""

from pathlib import Path

from redraft.cli.terminal import AsJson, console, plain, print_json, say, table
from redraft.contracts.errors import BadInput

_RUNS_SHOWN = 50


def backup(file: Path, /, *, replace: bool = False, as_json: AsJson = False) -> None:
    """Copy the ledger to one file. Runs can go on meanwhile.

    Parameters
    ----------
    file
        Where to write it.
    replace
        Overwrite the file if it exists.
    """
    import shlex

    from redraft.contracts.base import counted
    from redraft.ledger.backup import back_up
    from redraft.ledger.client import HomeClient

    with HomeClient() as client:
        runs = back_up(client, file, replace)
    size = file.stat().st_size
    if as_json:
        print_json({"file": file, "runs": runs, "bytes": size})
        return
    say(f"{file} holds {counted(runs, 'run')} in {size / 2**20:,.1f} MB.")
    say("To restore it, copy it into a new folder, and point REDRAFT_HOME there:")
    say(f"  mkdir -m 700 restored && cp {shlex.quote(str(file))} restored/ledger.duckdb")


def prune(*, older_than: float, forget_seen: bool = False, yes: bool = False, as_json: AsJson = False) -> None:
    """Remove old runs that nothing depends on. Without --yes, only list them.

    Parameters
    ----------
    older_than
        Days since a run ended.
    forget_seen
        Also remove runs of suites that take only unseen cases. Their cases then count as new.
    yes
        Remove them. It cannot be undone.
    """
    from redraft.contracts.base import counted
    from redraft.contracts.money import NANO, dollars
    from redraft.ledger.client import HomeClient
    from redraft.ledger.operations import Prune
    from redraft.ledger.pruning import OldRun

    if not 0 <= older_than < float("inf"):
        raise BadInput(f"--older-than is a number of days, such as 90, and not {older_than:g}.")
    with HomeClient() as client:
        ask = Prune(days=older_than, forget_seen=forget_seen, confirmed=yes)
        old = [OldRun.model_validate(run) for run in client.perform(ask)] if client.exists else []
    going, kept = [run for run in old if not run.kept_because], [run for run in old if run.kept_because]
    if as_json:
        print_json({"confirmed": yes, "removed": going, "kept": kept})
        return
    for title, runs in (("Old, but kept", kept), ("Removed" if yes else "Would remove", going)):
        if runs:
            more = f" (the first {_RUNS_SHOWN}; --json has all)" * (len(runs) > _RUNS_SHOWN)
            say(plain(f"{title}: {counted(len(runs), 'run')}{more}", "bold"))
            rows = [
                (r.run, r.suite, r.created_at[:10], f"{r.trials:,}", dollars(r.nanousd / NANO), r.kept_because or "")
                for r in runs[:_RUNS_SHOWN]
            ]
            headers = ("run", "suite", "began", "trials", "spend", "because" if runs is kept else "")
            console().print(table(headers, rows, right=("trials", "spend")))
            say()
    if not going:
        say("There is nothing to remove.")
    elif yes:
        say("New runs reuse the space. To shrink the file itself, restore a backup. Prefect's records are untouched.")
    else:
        say("Nothing has been removed. Add --yes to remove them, after `redraft backup FILE` if you may want them.")
