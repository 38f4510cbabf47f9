from redraft.cli.options import RunName
from redraft.cli.runs import opened_run
from redraft.cli.terminal import say


def stop(run: RunName, /) -> None:
    """Ask a run to stop, wherever it runs. Calls in flight may end, and it can be resumed."""
    from redraft.ledger.operations import StopRun
    from redraft.ledger.recall import stored_spec

    with opened_run(run) as (client, run):
        client.perform(StopRun(run=run))
        is_live = stored_spec(client, run).kind == "live"
    then = "Its service goes on, in a new run." if is_live else f"To go on: redraft resume {run}"
    say(f"Run {run} is stopping. {then}")
