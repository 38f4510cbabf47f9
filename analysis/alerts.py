"""The alerts for an unattended run: a regression, drift, new escalations, a spent budget or a failure."""

from collections.abc import Collection, Iterator
from datetime import datetime

from redraft.analysis.bound_standing import bound_standing
from redraft.analysis.comparison import Comparison, compare
from redraft.analysis.drift import Drift, drift
from redraft.analysis.history import runs_before
from redraft.analysis.shared_sql import DECIDED, begun, same_variant
from redraft.analysis.sides import stored_side
from redraft.analysis.summary import RunSummary
from redraft.analysis.wording import score_drift_text, some, verdict_text
from redraft.contracts.base import Contract, counted, shorten
from redraft.contracts.run_kinds import kind_has
from redraft.contracts.schedule import Alert
from redraft.contracts.stops import ASKED_FOR, AT_A_CAP
from redraft.ledger.reader import AMONG, Reader
from redraft.ledger.recall import stored_spec

APPRAISED = "appraised"
"""The kind of document that records that a run's alerts were sent."""

_RUNS_SEARCHED = 20
_CASES_IN_DETAILS = 50


class Appraisal(Contract):
    """A run's comparison with the previous run, its drift, and the alerts that follow from them."""

    comparison: Comparison | None
    """It is None where this run, or every earlier one, has no result."""
    drift: Drift | None
    alerts: tuple[Alert, ...]


def _alerted_runs(reader: Reader, suite: str) -> set[str]:
    """The suite's earlier runs for which alerts were sent.

    A run from the command line sends no alert, so a change that it saw first is still reported for the next of these.
    """
    query = "SELECT id FROM runs WHERE id IN (SELECT body ->> 'run' FROM documents WHERE kind = $kind AND key = $suite)"
    return {row["id"] for row in reader.rows(query, {"kind": APPRAISED, "suite": suite})}


def _previous_run(reader: Reader, run: RunSummary, alerted: Collection[str]) -> str | None:
    """The newest earlier run with results for half of this run's cases.

    A tiny run could otherwise hide a regression.
    """
    ended = [row["id"] for row in runs_before(reader, run.suite, run.run)]
    runs = [*[each for each in ended if each in alerted][:_RUNS_SEARCHED], *ended[:_RUNS_SEARCHED]]
    rows = reader.rows(
        f"WITH result AS (SELECT DISTINCT run, case_id FROM ({begun(AMONG)}) WHERE decided) "
        "SELECT run, count(*) FILTER (case_id IN (SELECT case_id FROM result WHERE run = $run)) AS shared "
        "FROM result GROUP BY run",
        {"runs": [run.run, *runs], "run": run.run},
    )
    shared = {row["run"]: row["shared"] for row in rows}
    if not (own := shared.pop(run.run, 0)):
        return None
    earlier = [each for each in runs if each in shared]
    return next((str(each) for each in earlier if 2 * shared[each] >= own), earlier[0] if earlier else None)


def _newly_escalated(reader: Reader, run: RunSummary, alerted: Collection[str]) -> list[str]:
    """The cases that escalated in this run, and not in the last run that had a result for them."""
    rows = reader.rows(
        f"""
        WITH earlier AS (
            SELECT case_id, created_at, bool_or(outcome = 'escalated') AS escalated
            FROM trials JOIN runs ON runs.id = run
            WHERE suite = $suite AND {kind_has("whole_suite")}
                AND created_at < (SELECT created_at FROM runs WHERE id = $run)
                AND {same_variant("$run")} AND {DECIDED} AND (len($runs::VARCHAR[]) = 0 OR {AMONG})
            GROUP BY case_id, created_at
        )
        SELECT id FROM cases
        WHERE run = $run AND id IN (SELECT case_id FROM trials WHERE run = $run AND outcome = 'escalated')
            AND id NOT IN (SELECT case_id FROM earlier GROUP BY case_id HAVING arg_max(escalated, created_at))
        ORDER BY position
        """,
        {"suite": run.suite, "run": run.run, "runs": list(alerted)},
    )
    return [row["id"] for row in rows]


def _regression(comparison: Comparison) -> Alert:
    before, after = (side.pass_rate.value or 0 for side in (comparison.before, comparison.after))
    changed = " The contract changed between them." if comparison.contracts_differ else ""
    message = f"The pass rate is {after:.1%}, and was {before:.1%} in run {comparison.before.run}."
    scores = {name: change.model_dump(mode="json") for name, change in comparison.deciding_scores().items()}
    return Alert(
        kind="regression",
        message=(verdict_text(comparison) if scores else message) + changed,
        details={
            **({"scores": scores} if scores else {}),
            "previous_run": comparison.before.run,
            "before": before,
            "after": after,
            "difference": comparison.difference.model_dump(mode="json"),
            "cases": [shorten(flip.case) for flip in comparison.worse[:_CASES_IN_DETAILS]],
        },
    )


def _first_pass_regression(comparison: Comparison) -> Alert:
    details = {"previous_run": comparison.before.run, "stage": "first-pass"}
    return Alert(kind="regression", message=verdict_text(comparison, "first-pass"), details=details)


def _drifted(found: Drift) -> Alert:
    shares = [
        (each.failure, each.baseline.value or 0, each.latest.value or 0) for each in found.failures if each.flagged
    ]
    scores = [each for each in found.scores if each.flagged]
    said = [f"{name} is in {now:.1%} of trials, up from {was:.1%}." for name, was, now in shares]
    return Alert(
        kind="drift",
        message=" ".join([*said, *(f"Worse: {score_drift_text(each)}." for each in scores)]),
        details={
            "failures": [{"failure": name, "before": was, "after": now} for name, was, now in shares],
            **({"scores": [each.model_dump(mode="json") for each in scores]} if scores else {}),
        },
    )


def _escalation(cases: list[str]) -> Alert:
    return Alert(
        kind="escalation",
        message=f"{counted(len(cases), 'case')} newly escalated: {some(cases)}",
        details={"count": len(cases), "cases": [shorten(case) for case in cases[:_CASES_IN_DETAILS]]},
    )


def failure_alert(cause: str) -> Alert:
    """The alert for a run that could not begin, or that crashed."""
    return Alert(kind="failure", message=f"The run failed: {shorten(cause, 1000)}", details={})


def _cut_short(reader: Reader, run: RunSummary) -> Iterator[Alert]:
    if run.stop_code in AT_A_CAP:
        details = {
            "usd": None if run.spend.unpriced_calls and not run.spend.usd else run.spend.usd,
            "budget": run.budget.model_dump(exclude_none=True, exclude={"tenants"}),
        }
        yield Alert(
            kind="budget",
            message=f"After {counted(run.spend.calls, 'call')} ({run.spend.text}), {run.reason}.",
            details=details,
        )
    elif run.status != "finished" and run.stop_code not in ASKED_FOR:
        rows = reader.rows(
            "SELECT mode(detail) AS commonest FROM trials WHERE run = $run AND outcome = 'error'", {"run": run.run}
        )
        causes = ": ".join(dict.fromkeys(filter(None, (run.reason, rows[0]["commonest"]))))
        message = shorten(f"The run is {run.status}: {causes}", 500)
        yield Alert(kind="failure", message=message, details={"errors": run.outcomes["error"]})


def _newly_contradicted(reader: Reader, run: RunSummary) -> Iterator[Alert]:
    """The alert for an error bound that is contradicted, unless it was when alerts were last sent."""
    if not (standing := run.trust.error_bound) or standing.state != "contradicted":
        return
    query = "SELECT max(created_at)::VARCHAR AS sent FROM documents WHERE kind = $kind AND key = $suite"
    sent = reader.rows(query, {"kind": APPRAISED, "suite": run.suite})[0]["sent"]
    before = sent and bound_standing(reader, run.run, stored_spec(reader, run.run), datetime.fromisoformat(sent))
    if not before or before.state != "contradicted":
        yield from standing.alerts()


def appraise(reader: Reader, run: RunSummary, at_first_pass: bool = False) -> Appraisal:
    """Compares a suite's newest run, which has ended, with the earlier ones, and lists the alerts to send.

    With `at_first_pass`, a loss that repairs made up for is a regression too.
    """
    comparison = drifting = None
    alerted = _alerted_runs(reader, run.suite)
    if previous := _previous_run(reader, run, alerted):
        comparison = compare(stored_side(reader, previous), stored_side(reader, run.run))
        drifting = drift(reader, run.suite, kind="run", until=run.run)
        drifting = drifting if drifting.run == run.run else None
    alerts = []
    if comparison and comparison.verdict == "regression":
        alerts.append(_regression(comparison))
    elif comparison and comparison.has_hidden_loss and at_first_pass:
        alerts.append(_first_pass_regression(comparison))
    if drifting and drifting.drifted:
        alerts.append(_drifted(drifting))
    alerts += _newly_contradicted(reader, run)
    if cases := _newly_escalated(reader, run, alerted):
        alerts.append(_escalation(cases))
    return Appraisal(comparison=comparison, drift=drifting, alerts=(*alerts, *_cut_short(reader, run)))
