from redraft.cli.options import AsJson, Cases, SuiteFile
from redraft.cli.runs import watched
from redraft.cli.terminal import MISSED, plain, print_json, say


def validate(
    suite: SuiteFile, /, *, cases: Cases = None, trials: int = 1, call: bool = False, as_json: AsJson = False
) -> int:
    """Check a suite, and print its graph, its routes and what a run can cost. Spends nothing without --call.

    Parameters
    ----------
    trials
        Trials of each case, for the estimate.
    call
        Also make the smallest real call to each model, and say what works. Exits 1 if one does not.
    """
    from redraft.cli.views.plan import describe, print_calls, print_plan
    from redraft.flows.connection_test import call_models
    from redraft.front import load_suite, plan
    from redraft.ledger.client import HomeClient
    from redraft.planning.authority import standings_of, uncertified
    from redraft.planning.cases import NothingNew, with_seen_cases

    with watched() as watcher:
        try:
            job = plan(suite, cases=cases, trials=trials)
        except NothingNew as nothing:
            say(f"{nothing} The figures below are for all of them.", stderr=True)
            job = plan(with_seen_cases(load_suite(suite)), trials=trials)
        calls = call_models(job, watcher) if call else []
    with HomeClient() as client:
        standings = standings_of(client, job.loaded)
    for problem in uncertified(job.suite, standings):
        say(plain(f"A run would be refused: {problem.message}", "yellow"), stderr=True)
    if as_json:
        print_json(describe(job) | {"standings": standings} | ({"calls": calls} if call else {}))
    else:
        print_plan(describe(job))
        print_calls(calls)
    return 0 if all(each.works for each in calls) else MISSED
