"""The page of an improvement. Where that followed a regression, the page has its causes too."""

from fastapi import APIRouter, Response

from redraft.experiments import wording
from redraft.experiments.explain.explaining import explanation_of
from redraft.experiments.explain.report import Explanation
from redraft.experiments.improve.report import SEARCH_NOTE, Improvement, Regression
from redraft.server.pages.visit import NotFound, Visit, Visiting

router = APIRouter()


def _causes(visit: Visit, regression: Regression | None) -> Explanation | None:
    if not regression or len(runs := visit.runs("id IN ($a, $b)", a=regression.run, b=regression.baseline)) < 2:
        return None  # they may have been pruned since

    def compute() -> Explanation:
        if regression.explanation:
            return explanation_of(visit.reader, regression.explanation)
        return explanation_of(visit.reader, regression.run, regression.baseline, stage=regression.stage)

    version = visit.version(*runs), visit.amendments
    return visit.recall(("causes", regression), version, sum(run["trials"] for run in runs), compute)


@router.get("/improvements/{name}")
def improvement(visit: Visiting, name: str) -> Response:
    first = visit.run(name)
    if first["kind"] != "improve":
        raise NotFound(f"Run {name} is not the first run of an improvement.")
    if not (found := Improvement.latest(visit.reader, first["id"])):
        return visit.page("unfinished_improvement.html", first=first)
    runs = [found.confirmation.before.run, found.confirmation.after.run] if found.confirmation else []
    trials = visit.reader.rows(
        "SELECT run, case_id, seq FROM trials WHERE list_contains($runs::VARCHAR[], run)", {"runs": runs}
    )
    seqs = {(row["run"], row["case_id"]): row["seq"] for row in trials}
    shown = {"found": found, "seqs": seqs, "explanation": _causes(visit, found.regression)}
    return visit.page("improvement.html", first=first, wording=wording, note=SEARCH_NOTE, **shown)
