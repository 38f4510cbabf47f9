"""The page of an improvement. Where that followed a regression, the page has its causes too."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from redraft.experiments import wording
from redraft.experiments.improve.report import SEARCH_NOTE, Improvement
from redraft.server.pages.visit import Visiting

router = APIRouter()


@router.get("/improvements/{name}")
def improvement(visit: Visiting, name: str) -> Response:
    first = visit.run(name)
    if not (found := Improvement.latest(visit.reader, first["id"])):
        return RedirectResponse(f"/runs/{first['id']}")
    runs = [found.confirmation.before.run, found.confirmation.after.run] if found.confirmation else []
    trials = visit.reader.rows(
        "SELECT run, case_id, seq FROM trials WHERE list_contains($runs::VARCHAR[], run)", {"runs": runs}
    )
    seqs = {(row["run"], row["case_id"]): row["seq"] for row in trials}
    return visit.page("improvement.html", first=first, found=found, seqs=seqs, wording=wording, note=SEARCH_NOTE)
