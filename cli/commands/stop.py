from redraft.cli.options import RunName
from redraft.cli.runs import opened_run
from redraft.cli.terminal import say
from redraft.contracts.run_kinds import has_trait


def stop(run: RunName, /, *, now: bool = False) -> None:
    """Ask a run to stop, wherever it runs. Calls in flight end first, and it can be resumed.

    For a run of an experiment, such as a matrix or a study, it stops the whole group.

    Parameters
    ----------
    now
        Give up the calls in flight. They are charged as uncertain, and a resume makes them again.
    """
    from redraft.ledger.operations import StopRun
    from redraft.ledger.recall import group_runs, stored_spec

    with opened_run(run) as (client, run):
        running = {row["id"] for row in client.rows("SELECT id FROM runs WHERE status = 'running'")}
        group = group_runs(client, run)
        for each in running.intersection(group) or [run]:
            client.perform(StopRun(run=each, grace=0 if now else None))
        is_live = has_trait(stored_spec(client, run).kind, "serves_requests")
    then = "Its service continues in a new run." if is_live else f"To continue it: redraft resume {run}"
    stopping = f"The group of run {run}" if len(group) > 1 else f"Run {run}"
    say(f"{stopping} is stopping. {then}")
