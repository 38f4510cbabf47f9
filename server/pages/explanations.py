"""The page of an explanation, from which a cause's trials open and become cases."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import cast

from fastapi import APIRouter, Response

from redraft.analysis.rates import Stage
from redraft.analysis.trial_list import trial_lines
from redraft.experiments import wording
from redraft.experiments.explain.explaining import explanation_of
from redraft.experiments.explain.readings import explanations_of
from redraft.experiments.explain.report import PROPOSALS_NOTE, Explanation, TrialRef
from redraft.ledger.recall import group_runs
from redraft.server.pages.runs import cases_download
from redraft.server.pages.visit import NotFound, Visit, Visiting

router = APIRouter(prefix="/explanations")


def _computed(visit: Visit, name: str) -> Explanation:
    baseline, since, until = (visit.query.get(key) for key in ("baseline", "since", "until"))
    stage = cast(Stage, visit.query.get("stage", "final"))
    # A baseline may also name a file, which an address must not make the server read.
    return explanation_of(visit.reader, name, baseline and visit.run(baseline)["id"], since, until, stage)


def _recalled(visit: Visit, name: str) -> Explanation | None:
    run = visit.run(name)
    ids = [name, run["parent"], visit.query.get("baseline"), *group_runs(visit.reader, name)]
    runs = visit.runs(
        "list_contains($ids::VARCHAR[], id) OR ($stretch AND suite = $suite AND kind = $kind)",
        ids=list(filter(None, ids)),
        stretch="since" in visit.query,
        suite=run["suite"],
        kind=run["kind"],
    )
    (given,) = visit.reader.rows("SELECT count(*) AS n FROM feedback")
    key = ("explanation", name, *(visit.query.get(key) for key in ("baseline", "since", "until", "stage")))
    version = visit.version(*runs), visit.amendments, given["n"]
    return visit.recall(key, version, sum(each["trials"] for each in runs), lambda: _computed(visit, name))


def _listed(explanation: Explanation, wanted: str | None) -> tuple[str, tuple[TrialRef, ...]]:
    """The title and the trials of the list that the address asks for."""
    lists = {group.id: (group.name, group.trials) for group in explanation.groups}
    for number, proposal in enumerate(explanation.proposals, 1):
        lists[f"caught-{number}"] = f"{proposal.name}: the wrong answers that it catches", proposal.caught_trials
        lists[f"stopped-{number}"] = f"{proposal.name}: the right answers that it stops", proposal.stopped_trials
    if wanted not in lists:
        raise NotFound("This explanation has no such cause. The run may have changed since the link was made.")
    return lists[wanted]


def _by_run(trials: Iterable[TrialRef]) -> dict[str, list[int]]:
    seqs = defaultdict(list)
    for trial in trials:
        seqs[trial.run].append(trial.seq)
    return seqs


@router.get("/{name}")
def explanation(visit: Visiting, name: str) -> Response:
    found, paging = _recalled(visit, name), visit.paging()
    if found and "cause" in visit.query:
        title, trials = _listed(found, visit.query["cause"])
        shown = paging.slice(trials)
        lines = {
            (run, line.seq): line
            for run, seqs in _by_run(shown).items()
            for line in trial_lines(visit.reader, run, seqs)
        }
        rows = [(trial, lines[trial.run, trial.seq]) for trial in shown]
        return visit.page("cause.html", explanation=found, title=title, lines=rows, paging=paging.of(len(trials)))
    for run, seqs in found.shown_trials().items() if found else ():
        visit.note_seen(run, seqs, "opened")
    others = [each for each in explanations_of(visit.reader, found.run) if each != found.group] if found else []
    return visit.page("explanation.html", explanation=found, others=others, wording=wording, note=PROPOSALS_NOTE)


@router.post("/{name}/cases")
async def cases(visit: Visiting, name: str) -> Response:
    """Downloads the trials of one cause as new cases."""
    form = await visit.form()

    def download() -> Response:
        _, trials = _listed(_recalled(visit, name) or _computed(visit, name), visit.query.get("cause"))
        return cases_download(visit, name, _by_run(trials), form)

    return await asyncio.to_thread(download)
