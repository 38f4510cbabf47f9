from redraft.cli.options import AsJson
from redraft.cli.terminal import console, print_json, say, table

_ROOM_FOR_TIMES = 100


def list_(*, as_json: AsJson = False) -> None:
    """List the runs, newest first."""
    from redraft.analysis.summary import summaries
    from redraft.cli.views.summary import percent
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
                "\n".join(filter(None, (run.suite + f" ({run.kind})" * (run.kind != "run"), run.identity))),
                *(run.status, f"{run.trials:,}"),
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
