"""Everything that is known of a run, as one document for the terminal, a file or a page."""

from collections.abc import Sequence

from redraft.analysis.cases import Breakdown, CaseRate, Repeats, breakdown, case_rates, repeats
from redraft.analysis.checks import CheckRates, FailureRates, Refusals, check_rates, failure_rates, refusals
from redraft.analysis.costs import Costs, costs
from redraft.analysis.history import Unmoved, unmoved_cases
from redraft.analysis.overfitting import Caution, cautions, held_out_scoring
from redraft.analysis.repairs import RouteRecord, route_records
from redraft.analysis.rounds import RoundRecord, round_records
from redraft.analysis.summary import RunSummary, summary
from redraft.ledger.reader import Reader
from redraft.ledger.recall import stored_spec


class Report(RunSummary):
    warnings: tuple[Caution, ...]
    repeats: tuple[Repeats, ...]
    checks: tuple[CheckRates, ...]
    failures: tuple[FailureRates, ...]
    refusals: tuple[Refusals, ...]
    routes: tuple[RouteRecord, ...]
    rounds: tuple[RoundRecord, ...]
    held_out_run: str | None
    """The run that gave `rounds` their held-out rates."""
    costs: Costs
    by: tuple[Breakdown, ...]
    unmoved: Unmoved
    cases: tuple[CaseRate, ...]
    """The lowest rate first."""


def run_report(reader: Reader, run: str, by: Sequence[str] = (), most_cases: int | None = None) -> Report:
    groups = [breakdown(reader, run, field) for field in dict.fromkeys(by)]
    figures, suite = summary(reader, run), stored_spec(reader, run).suite
    scoring = (held_out_scoring(reader, run) or {}).get("id")
    checks, rounds = check_rates(reader, run, suite), round_records(reader, run, scoring)
    return Report(
        **dict(figures),
        warnings=tuple(cautions(reader, figures, rounds)),
        repeats=tuple(repeats(reader, run)),
        checks=tuple(checks),
        failures=tuple(failure_rates(reader, run)),
        refusals=tuple(refusals(suite, checks)),
        routes=tuple(route_records(reader, run)),
        rounds=tuple(rounds),
        held_out_run=scoring,
        costs=costs(reader, figures, suite),
        by=tuple(groups),
        unmoved=unmoved_cases(reader, run, figures.suite),
        cases=tuple(case_rates(reader, run, most_cases)),
    )
