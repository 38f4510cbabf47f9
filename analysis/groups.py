"""A group of runs as one row of a list."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from redraft.analysis.spend import Spend
from redraft.analysis.summary import ReviewCounts, RunSummary
from redraft.analysis.wording import share_text
from redraft.contracts.money import Budget
from redraft.contracts.stops import RunStatus
from redraft.ledger.reader import GROUP, Reader

IS_LISTED = f"coalesce({GROUP}, id) = id"
"""SQL on `runs` for those that have a row in a list: a run in no group, or the first run of one."""
# A group has the first of these that any of its runs has.
_STATUSES: tuple[RunStatus, ...] = ("running", "interrupted", "incomplete", "finished")


def listed_runs(reader: Reader, grouped: bool) -> list[str]:
    """The ids of the runs, newest first. With `grouped`, only the first run of each group is among them."""
    query = f"SELECT id FROM runs WHERE {IS_LISTED if grouped else 'true'} ORDER BY created_at DESC"
    return [row["id"] for row in reader.rows(query)]


def runs_in_groups(reader: Reader, ids: Sequence[str]) -> dict[str, list[str]]:
    """The runs of those groups whose ids are among these, by group, with the first run first."""
    found = defaultdict(list)
    for row in reader.rows(
        f"SELECT id, {GROUP} AS group_id FROM runs WHERE list_contains($ids::VARCHAR[], {GROUP}) "
        "ORDER BY id != group_id, created_at",
        {"ids": ids},
    ):
        found[row["group_id"]].append(row["id"])
    return dict(found)


def combined(runs: Sequence[RunSummary]) -> RunSummary:
    """The first run's summary with the status, trials and spend of them all. For the rates, use `rate_range`."""
    # What a search left unfinished is not needed once the experiment has gone on to confirm its choice.
    needed = runs if runs[-1].has_lowered_cap else [run for run in runs if not run.has_lowered_cap]
    totals = {
        "status": min((run.status for run in needed), key=_STATUSES.index),
        "trials": sum(run.trials for run in runs),
        "outcomes": {outcome: sum(run.outcomes[outcome] for run in runs) for outcome in runs[0].outcomes},
        "spend": Spend.total([run.spend for run in runs]),
        "gates": tuple(gate for run in runs for gate in run.gates),
        "review": ReviewCounts(open=sum(run.review.open for run in runs)),
        "models": tuple(dict.fromkeys(model for run in runs for model in run.models)),
    }
    # A resume may have changed the cap of only some of the runs, so the first run's is not shown as the group's.
    return runs[0].model_copy(update=totals | {"variant": None, "budget": Budget()})


def rate_range(runs: Sequence[RunSummary], rate: Literal["first_pass_rate", "pass_rate"]) -> str:
    """The lowest and highest rate of the variants. The rates of other runs in a group mean nothing alone."""
    values = sorted(value for run in runs if run.variant and (value := getattr(run, rate).value) is not None)
    return " to ".join(dict.fromkeys(map(share_text, values[:1] + values[-1:]))) or "-"
