from itertools import chain
from typing import Annotated

from cyclopts import Parameter

from redraft.cli.options import AsJson
from redraft.cli.terminal import print_json, say
from redraft.contracts.errors import BadInput

_LATEST = 50


def list_(
    *, limit: int = _LATEST, all_: Annotated[bool, Parameter(name="--all")] = False, as_json: AsJson = False
) -> None:
    """List the latest runs, newest first. An experiment, such as a matrix or a study, takes one row.

    Parameters
    ----------
    limit
        How many to list.
    all_
        List every run, with a row for each run of a group. `--json` always has an entry for each.
    """
    from redraft.analysis.groups import listed_runs, runs_in_groups
    from redraft.analysis.summary import summaries
    from redraft.cli.views.run_list import print_runs
    from redraft.ledger.client import HomeClient

    if limit < 1:
        raise BadInput(f"--limit is at least 1, and not {limit}.")
    is_grouped = not (all_ or as_json)
    with HomeClient() as client:
        ids = listed_runs(client, is_grouped) if client.exists else []
        shown = ids if all_ else ids[:limit]
        groups = runs_in_groups(client, shown) if shown and is_grouped else {}
        runs = {run.run: run for run in summaries(client, list(chain(shown, *groups.values())))} if shown else {}
    if as_json:
        print_json([runs[run] for run in shown])
    elif not runs:
        say("No runs yet. Try: redraft demo")
    else:
        print_runs([(runs[run], [runs[each] for each in groups.get(run, ())]) for run in shown])
    if len(ids) > len(shown):
        say(f"These are the latest {len(shown):,} of {len(ids):,} runs. --all lists them all.", stderr=True)
