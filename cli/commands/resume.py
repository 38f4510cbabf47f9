from redraft.cli.ending import NO_FLAGS, Ending, conclude
from redraft.cli.options import PoolName, RunName, Workers
from redraft.cli.runs import watched


def resume(
    run: RunName,
    /,
    *,
    budget: float | None = None,
    reviewed: bool = False,
    pool: PoolName = None,
    workers: Workers = None,
    ending: Ending = NO_FLAGS,
) -> int:
    """Go on where a run stopped, and try its errors again. No stored reply is paid for twice.

    Parameters
    ----------
    budget
        A new cap in USD for the whole run, with what it has spent so far.
    reviewed
        Only carry out the edits and repairs that reviewers asked for.
    """
    from redraft import front

    ending.check(run=run)
    with watched() as watcher:
        summary = front.resume(run, budget=budget, watcher=watcher, reviewed=reviewed, pool=pool, workers=workers)
    return conclude(summary, ending)
