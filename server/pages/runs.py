"""The pages for the list of runs, for one run and for one trial."""

import asyncio
import base64
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from urllib.parse import quote

from fastapi import APIRouter, Response

from redraft.analysis.agreement import agreement_reports
from redraft.analysis.checks import failure_rates
from redraft.analysis.groups import IS_LISTED, combined, rate_range, runs_in_groups
from redraft.analysis.history import seconds_at_work
from redraft.analysis.labels import label_reports
from redraft.analysis.overfitting import cautions
from redraft.analysis.repairs import route_records
from redraft.analysis.retrieval import QUESTIONS_SHOWN, failure_sources
from redraft.analysis.shared_sql import HAS_RESULTS
from redraft.analysis.summary import RunSummary
from redraft.analysis.trial_list import TrialFilter, matching_trials, paths, trial_lines
from redraft.analysis.trials import stories_of
from redraft.calibration.certification.stored_labels import stored_label
from redraft.contracts.run_kinds import has_trait, kind_has
from redraft.contracts.suite import Suite
from redraft.experiments.explain.population import can_be_explained
from redraft.experiments.tune.bound.report import stored_report
from redraft.experiments.wording import an_experiment
from redraft.ledger.operations import StopRun
from redraft.ledger.pictures import stored_picture
from redraft.ledger.reader import GROUP
from redraft.ledger.recall import group_runs, stored_spec
from redraft.ledger.resume_requests import ResumeRequest
from redraft.review.item import follow_ups
from redraft.review.new_cases import Redaction, cases_from, kept_text, not_yet_among
from redraft.server.pages.flow_picture import flow_picture
from redraft.server.pages.judges import has_report
from redraft.server.pages.measures import ranking_figures
from redraft.server.pages.timeline import follow_up_timelines, timeline
from redraft.server.pages.visit import NotFound, Visit, Visiting, go_to

router = APIRouter()

_RUNS_SHOWN, _SUITES_SHOWN, _TREND_RUNS = 25, 6, 30


@router.get("/")
def runs(visit: Visiting) -> Response:
    paging, suite = visit.paging(_RUNS_SHOWN), visit.query.get("suite")
    of_suite = "($suite IS NULL OR suite = $suite)"
    has_row = f"{IS_LISTED} AND ({kind_has('history')} OR status = 'running' OR {GROUP} NOT NULL)"
    scope = f"{of_suite} AND (({has_row}) OR $every)"
    names = {"suite": suite, "every": "all" in visit.query}
    listed = visit.runs(scope, f"LIMIT {paging.size} OFFSET {paging.offset}", **names)
    (counts,) = visit.reader.rows(
        f"SELECT count(*) FILTER ({scope}) AS listed, count(*) FILTER ({of_suite}) AS every FROM runs", names
    )
    ended = f"{of_suite} AND {kind_has('whole_suite')} AND status != 'running' AND {HAS_RESULTS} AND {GROUP} IS NULL"
    newest = f"SELECT suite FROM runs WHERE {ended} GROUP BY 1 ORDER BY max(created_at) DESC LIMIT {_SUITES_SHOWN}"
    recent = f"QUALIFY row_number() OVER (PARTITION BY suite ORDER BY created_at DESC) <= {_TREND_RUNS}"
    trending = visit.runs(f"{ended} AND suite IN ({newest}) {recent}", suite=suite)
    groups = {} if names["every"] else runs_in_groups(visit.reader, [run["id"] for run in listed])
    members = visit.runs("list_contains($ids::VARCHAR[], id)", ids=list(chain(*groups.values()))) if groups else []
    summaries = visit.summaries([*listed, *members, *trending])
    # A group's figures are shown only once those of all its runs are ready.
    ready = {group: [summaries[run] for run in ids] for group, ids in groups.items() if summaries.keys() >= set(ids)}
    shown = {run: each for run, each in summaries.items() if run not in groups}
    trends: defaultdict[str, list[RunSummary]] = defaultdict(list)
    for run in trending:
        if (summary := summaries.get(run["id"])) and summary.pass_rate.n:
            trends[run["suite"]].insert(0, summary)
    return visit.page(
        "runs.html",
        runs=listed,
        summaries=shown | {group: combined(runs) for group, runs in ready.items()},
        groups=ready,
        rate_range=rate_range,
        trends=trends,
        paging=paging.of(counts["listed"]),
        hidden=counts["every"] - counts["listed"],
    )


@router.get("/runs/{name}")
def run(visit: Visiting, name: str) -> Response:
    reader, resumer, run, paging = visit.reader, visit.site.resumer, visit.run(name), visit.paging()
    wanted = TrialFilter.model_validate({key: visit.query.get(key) for key in TrialFilter.model_fields})
    spec, summary = stored_spec(reader, name), visit.summaries([run]).get(name)
    version, size = visit.version(run), run["trials"]
    seqs, total = matching_trials(reader, name, wanted, paging.offset, paging.size)
    visit.is_live |= resumer.is_doing(name)
    leases = visit.site.writer.ledger.leases
    return visit.page(
        "run.html",
        run=run,
        spec=spec,
        summary=summary,
        warnings=summary and visit.recall(("cautions", name), version, size, lambda: cautions(reader, summary)),
        flow=flow_picture(paths(reader, name), bool(spec.suite.get("judges"))) if size else None,
        failures=visit.recall(("failures", name), version, size, lambda: failure_rates(reader, name)),
        routes=visit.recall(("routes", name), version, size, lambda: route_records(reader, name)),
        measured=visit.recall(
            ("labels", name),
            version,
            size,
            lambda: (label_reports(reader, name), failure_sources(reader, name, spec.suite, QUESTIONS_SHOWN)),
        ),
        agreement=visit.recall(("agreement", name), version, size, lambda: agreement_reports(reader, name, spec.suite)),
        children=visit.runs("parent = $run", "LIMIT 12", run=name),
        wanted=wanted,
        lines=trial_lines(reader, name, seqs),
        paging=paging.of(total),
        has_tenants=reader.rows("SELECT 1 FROM trials WHERE run = $run AND tenant NOT NULL LIMIT 1", {"run": name}),
        is_stopping=leases.is_stopping(name),
        gives_up=leases.grace(name) is not None,
        seconds=seconds_at_work(reader, name),
        resumer=resumer,
        experiment=spec.group and an_experiment(spec.group.kind),
        has_bound_report=spec.group and spec.group.kind == "tune" and stored_report(reader, spec.group.id),
        can_be_explained=can_be_explained(run["kind"]),
        measures_a_judge=has_trait(run["kind"], "measures_judge"),
        is_calibrated=run["kind"] == "calibration" and has_report(reader, name),
        **ranking_figures(visit, run),
    )


@router.post("/runs/{name}/stop")
async def stop(visit: Visiting, name: str) -> Response:
    grace = 0 if "now" in await visit.form() else None
    group = await asyncio.to_thread(group_runs, visit.reader, name)
    for run in visit.site.writer.ledger.leases.runs() & {name, *group}:
        await visit.perform(StopRun(run=run, grace=grace))
    return go_to(f"/runs/{name}")


@router.post("/runs/{name}/resume")
async def resume(visit: Visiting, name: str) -> Response:
    run, form = await asyncio.to_thread(visit.run, name), await visit.form()
    request = ResumeRequest.model_validate({"run": name, "reviewed": "reviewed" in form, "budget": form.get("budget")})
    if request.reviewed or run["status"] != "running":
        visit.site.resumer.ask(request, await asyncio.to_thread(stored_spec, visit.reader, name))
    return go_to(f"/runs/{name}")


def cases_download(visit: Visit, name: str, trials: Mapping[str, Sequence[int]], form: Mapping[str, str]) -> Response:
    """A file of new cases from each run's trials, without what the form asks to redact."""
    fields = [field.strip() for field in form.get("redact", "").split(",") if field.strip()]
    reader, redaction, found = visit.reader, Redaction(fields, [form["pattern"]] if "pattern" in form else ()), []
    for run, seqs in trials.items():
        found += cases_from(reader, Suite.stored(stored_spec(reader, run).suite), run, seqs, redaction)
        visit.note_seen(run, seqs, "exported")
    rows = not_yet_among([], found)
    headers = {
        "content-disposition": f'attachment; filename="cases-{quote(name, safe="")}.jsonl"',
        "redraft-cases": kept_text(sum(map(len, trials.values())), len(found), len(rows)),
    }
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return Response(lines, media_type="application/jsonl", headers=headers)


@router.post("/runs/{name}/cases")
async def cases(visit: Visiting, name: str) -> Response:
    """Downloads, as new cases, the trials that the run's page lists under its filters."""
    form, reader = await visit.form(), visit.reader
    wanted = TrialFilter.model_validate({key: visit.query.get(key) for key in TrialFilter.model_fields})

    def download() -> Response:
        seqs, _ = matching_trials(reader, visit.run(name)["id"], wanted, 0, None)
        return cases_download(visit, name, {name: seqs}, form)

    return await asyncio.to_thread(download)


@router.get("/runs/{name}/trials/{seq:int}")
def trial(visit: Visiting, name: str, seq: int) -> Response:
    reader, run = visit.reader, visit.run(name)
    if seq >= run["trials"]:
        raise NotFound(f"Run {name} has no such trial.")
    spec, (story,), later = stored_spec(reader, name), stories_of(reader, name, [seq]), follow_ups(reader, name, seq)
    names = {"run": name, "case": story.case}
    visit.note_seen(name, [seq], "opened")
    asked = reader.rows("FROM reviews WHERE run = $run AND seq = $seq", {"run": name, "seq": seq})
    later_calls = [call for each in later if each.story for call in each.story.calls]
    visit.is_live = (run["status"] == "running" and not story.has_ended) or visit.site.resumer.is_doing(name)
    return visit.page(
        "trial.html",
        run=run,
        spec=spec,
        story=story,
        rounds=timeline(spec, story),
        follow_ups=list(zip(later, follow_up_timelines(spec, story, later), strict=True)),
        later_calls=[call for call in later_calls if call.role != "code" and call.state != "cached"],
        is_verdict=has_trait(run["kind"], "measures_judge"),
        asked=asked[0] if asked else None,
        labelled=stored_label(reader, name, story.case) if run["kind"] == "calibration" else None,
        siblings=reader.rows(
            "SELECT seq, trial, outcome, seq IN (SELECT seq FROM reviewed WHERE run = $run AND action != 'accept') "
            "AS is_faulted FROM trials WHERE run = $run AND case_id = $case ORDER BY trial LIMIT 100",
            names,
        ),
        can_review=story.has_ended and not story.removed and has_trait(run["kind"], "history"),
        resumer=visit.site.resumer,
    )


@router.get("/pictures/{name}")
def picture(visit: Visiting, name: str) -> Response:
    if not (found := stored_picture(visit.reader, name)):
        raise NotFound("There is no such picture.")
    return Response(base64.b64decode(found.data), media_type=found.media_type)
