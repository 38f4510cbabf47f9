"""Studies, judges and spending."""

import json
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from redraft.analysis import study_wording
from redraft.analysis.calibration.cascade import cascade_text
from redraft.analysis.calibration.report import Calibration
from redraft.analysis.history import AMONG
from redraft.analysis.shared_sql import UNFINISHED
from redraft.analysis.spend import DaySpend, spend_report
from redraft.analysis.study import StudyRuns, is_scored, planned_arms, source_of, study_report, study_runs
from redraft.contracts.base import Contract
from redraft.ledger.reader import Row
from redraft.ledger.recall import stored_spec
from redraft.server.pages.charts import Axis
from redraft.server.pages.visit import NotFound, Visiting

router = APIRouter()

_DAYS_DRAWN, _ROWS_SHOWN, _DISAGREEMENTS_SHOWN = 30, 20, 25
# A run that was resumed has the report of each ending.
_CALIBRATIONS = """
    SELECT if(kind = 'calibration', id, key) AS id, created_at, body -> 'report' AS report FROM documents
    WHERE kind IN ('calibration', 'calibration_report')
    QUALIFY row_number() OVER (PARTITION BY if(kind = 'calibration', id, key) ORDER BY created_at DESC) = 1
"""


@router.get("/studies")
def studies(visit: Visiting) -> Response:
    found, paging = visit.runs("kind = 'study' AND parent IS NULL"), visit.paging(_ROWS_SHOWN)
    first = visit.run(visit.query["study"]) if "study" in visit.query else found[0] if found else None
    if first and first["kind"] == "tune":  # its held-out scores link here, as a study's do
        return RedirectResponse(f"/runs/{first['id']}")
    report, is_whole, flags = None, False, ""
    if first:
        parts, known = [first, *visit.runs("parent = $run", run=first["id"])], study_runs(visit.reader, first["id"])
        version, budget = visit.version(*parts), stored_spec(visit.reader, first["id"]).budget
        flags = max(study_wording.more_budget(budget, part["reason"]) for part in parts)
        # As in the command, errors count as failures. Trials that never ran would mislead.
        cut_short = visit.reader.rows(
            f"SELECT 1 FROM trials WHERE {AMONG} AND {UNFINISHED} LIMIT 1",
            {"runs": [first["id"], *known.values()]},
        )
        has_arms = all(source_of(arm, known) for arm in planned_arms(stored_spec(visit.reader, first["id"])))
        if is_whole := not cut_short and has_arms:
            runs, size = StudyRuns(first=first["id"], **known), 5 * sum(part["trials"] for part in parts)
            report = visit.recall(
                ("study", runs.first),
                version,
                size,
                lambda: is_scored(visit.reader, runs.first) and study_report(visit.reader, runs),
            )
            is_whole = report is not False
    names = {
        "studies": paging.slice(found),
        "first": first,
        "is_whole": is_whole,
        "study": report,
        "more_budget": flags,
    }
    return visit.page("studies.html", paging=paging.of(len(found)), Axis=Axis, wording=study_wording, **names)


def _calibration(row: Row) -> Row:
    """One that an earlier release kept has no disagreements."""
    return {**row, "report": Calibration.model_validate({"disagreements": (), **json.loads(row["report"])})}


@router.get("/judges")
def judges(visit: Visiting) -> Response:
    reader, paging = visit.reader, visit.paging(_ROWS_SHOWN)
    source = f"FROM ({_CALIBRATIONS}) WHERE report NOT NULL"
    rows = reader.rows(f"{source} ORDER BY created_at DESC LIMIT {paging.size} OFFSET {paging.offset}")
    chosen = (
        reader.rows(f"{source} AND id = $id", {"id": visit.query["calibration"]})
        if "calibration" in visit.query
        else None
    )
    if chosen == []:
        raise NotFound(f"There is no calibration '{visit.query['calibration']}' in this home.")
    (total,) = reader.rows(f"SELECT count(*) AS n FROM ({source})")
    newest = "kind = 'run' QUALIFY row_number() OVER (PARTITION BY suite ORDER BY created_at DESC) = 1"
    summaries = visit.summaries(visit.runs(newest, f"LIMIT {_ROWS_SHOWN}"))
    listed = list(map(_calibration, rows))
    shown = _calibration(chosen[0]) if chosen else next(iter(listed), None)
    disputed = shown["report"].disagreements[: visit.number("shown", _DISAGREEMENTS_SHOWN)] if shown else ()
    seqs = shown and reader.rows(
        "SELECT case_id, seq FROM trials WHERE run = $run AND case_id IN (SELECT unnest($ids::VARCHAR[]))",
        {"run": shown["id"], "ids": [each.id for each in disputed]},
    )
    return visit.page(
        "judges.html",
        seqs={row["case_id"]: row["seq"] for row in seqs or ()},
        disputed=disputed,
        cascade_text=cascade_text,
        stored={row["id"] for row in reader.rows(f"SELECT id {source}")},
        in_use=[(run, judge) for run in summaries.values() for judge in run.trust.judges],
        calibrations=listed,
        chosen=shown,
        paging=paging.of(total["n"]),
    )


class _SpendFilter(Contract):
    day: date | None
    suite: str | None


@router.get("/spending")
def spending(visit: Visiting) -> Response:
    runs, paging = visit.runs(), visit.paging(_ROWS_SHOWN)
    version, size = (visit.version(*runs), visit.amendments), sum(run["trials"] for run in runs)
    wanted = _SpendFilter.model_validate({key: visit.query.get(key) for key in _SpendFilter.model_fields})
    report = visit.recall(
        ("spending", wanted), version, size, lambda: spend_report(visit.reader, None, wanted.day, wanted.suite)
    )
    by_day: defaultdict[object, list[DaySpend]] = defaultdict(list)
    for row in report.by_day if report else ():
        by_day[row.day].append(row)
    today = datetime.now(UTC).date()
    last = report.by_day[0].day if report and report.by_day else today
    days = [last - timedelta(days=back) for back in reversed(range(_DAYS_DRAWN))]
    caps = visit.reader.rows(
        "SELECT suite, (arg_max(spec, created_at) ->> '$.budget.day')::DOUBLE AS usd FROM runs "
        "GROUP BY 1 HAVING usd NOT NULL"
    )
    return visit.page(
        "spending.html",
        report=report,
        wanted=wanted,
        suites=sorted({run["suite"] for run in runs}),
        days=[(day, by_day[day]) for day in days],
        today=today,
        caps={row["suite"]: row["usd"] for row in caps},
        paging=paging.of(len(report.by_day) if report else 0),
        Axis=Axis,
    )
