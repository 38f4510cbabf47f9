from pathlib import Path


def serve(*suites: Path) -> None:
    """Run the home server, Prefect and the suites' schedules in the foreground, until Ctrl-C or SIGTERM.

    Parameters
    ----------
    suites
        Suite files with a `schedule`. With none, it only keeps the servers up.
    """
    from redraft.deployments.serve import serve as serve_suites

    serve_suites(suites)
