"""Every way to run, against every way to end.

Each row of the table is a class in `tests/ways.py`, and each column is a function here. A cell is `works`, `ignores`
(the run rightly plays no part), or the name of the refusal that the user must get.
"""

import sys
from contextlib import ExitStack
from typing import get_args

import pytest

from redraft.contracts.run_kinds import TRAITS, RunKind
from redraft.gateway import batches
from redraft.runner import lease
from tests import ways
from tests.e2e.test_pool import prefect_worker
from tests.project import PrefectApi, Project, as_the_users_own
from tests.stand_in import StandIn, fault
from tests.ways import ONE_CALL_USD, Refused, healthy

TABLE = """
         gate      stop        budget  error  no_price  no_price_cap  held_out  compare   drift    export  review
Plain    works     works       works   works  works     unpriced      works     works     works    works   works
Matrix   works     works       works   works  works     unpriced      works     works     works    works   works
Batch    works     works       works   works  works     unpriced      works     works     works    works   works
Pool     works     works       works   works  works     unpriced      works     works     works    works   works
Live     no_gates  no_callers  works   works  works     unpriced      works     works     works    works   works
Study    no_gates  works       works   works  works     unpriced      works     measures  ignores  works   measures
Tune     no_gates  works       works   works  works     unpriced      works     measures  ignores  works   measures
Improve  no_gates  works       works   works  works     unpriced      works     measures  ignores  works   measures
Recheck  works     works       works   works  works     unpriced      works     works     ignores  works   works
Repair   works     works       works   works  works     unpriced      works     works     ignores  works   works
Review   works     works       works   works  works     unpriced      works     follows   ignores  works   follows
"""
REFUSALS = {
    "no_gates": "min.pass",
    "no_callers": "holds a service's requests, whose callers have gone, so it cannot be resumed",
    "unpriced": "price of .* is not known",
    "measures": "was made to measure something",
    "follows": "only carries out reviewers' decisions",
}
# These kinds take no case through the loop, so most columns mean nothing to them. These tests cover their endings.
TESTED_ELSEWHERE = {
    "calibration": "test_calibration.py",
    "stability": "test_calibration.py",
    "probe": "test_calibration.py",
    "pairwise": "test_calibration.py",
    "label": "test_labelling.py",
    "holdout": "test_held_out_reports.py",
    "blind_retry": "test_equal_spend.py",
    "validate": "test_validate_call.py",
}
COLUMNS, *_LINES = map(str.split, TABLE.strip().splitlines())
ROWS = {getattr(ways, name): dict(zip(COLUMNS, cells, strict=True)) for name, *cells in _LINES}


def gate(row):
    """A missed gate gives exit status 1, though the run is finished."""
    way = row.fresh()
    assert way.start("--min-pass", 0.9) == 1
    assert {run["status"] for run in way.runs()} == {"finished"}


def stop(row):
    """A run that is stopped and resumed ends as one that was left alone."""
    way = row.fresh()
    status = way.start_and_stop()
    stop_codes, resumed = way.stop_codes(), way.resume()
    assert (status, stop_codes, resumed) == (3, {"requested"}, 0)
    assert way.outcomes() == row.finished().outcomes()


def budget(row):
    """It stays within a budget that runs out, and a resume with more pays for nothing twice."""
    way, cap = row.fresh(), 1.05 * ONE_CALL_USD
    status = way.start("--budget", cap)
    assert 0 < way.spent_usd() <= cap
    if isinstance(way, ways.Live):
        assert [result.reason for result in way.results] == ["passed", *["budget"] * 4]
        return
    assert (status, way.stop_codes()) == (3, {"out_of_budget"})
    assert way.resume("--budget", 1) == 0
    assert (way.outcomes(), way.spent_usd()) == (row.finished().outcomes(), row.finished().spent_usd())


def error(row):
    """The model fails on one case. That trial is neither passed nor failed, and a resume mends it."""
    way = row.fresh()
    way.answer_with(lambda seen: fault(400) if "<<mended>>" in seen.text else healthy(seen))
    status = way.start()
    assert {case for case, trial in way.exported().items() if trial["outcome"] == "error"} == way.copies_of("mended")
    if isinstance(way, ways.Live):
        return
    assert (status, way.stop_codes()) == (3, {"trial_errors"})
    way.answer_with(healthy)
    assert (way.resume(), way.stop_codes()) == (0, set())
    if isinstance(way, ways.Study):  # Its arms are run again with the recovered trial, so it has more runs.
        assert way.accepted() == way.expected_accepted()
    else:
        assert way.outcomes() == row.finished().outcomes()


def no_price(row):
    """With no cap in USD the run works, and its cost is unknown, which is not the same as free."""
    way = row.fresh(price=None)
    assert not way.start()
    assert way.outcomes().total() and all(run["status"] == "finished" for run in way.runs())
    assert {trial["usd"] for trial in way.exported().values()} == {None}


def no_price_cap(row):
    """A cap in USD cannot hold a model whose price is unknown, so nothing is sent."""
    way = row.fresh(price=None)
    try:
        way.start("--budget", 1)
    finally:
        assert way.provider.requests == []


def held_out(row):
    """An answer that passes the loop and fails the held-out check is not accepted, and no model hears of that."""
    way = row.finished()
    assert way.accepted() == way.expected_accepted()
    assert not [seen.text for seen in way.requests if '"right"' in seen.text]


def compare(row):
    way = row.finished()
    found = way.type("compare", way.earlier, way.run, "--json").json
    assert (found["after"]["pass_rate"]["k"], found["after"]["cases"]) == (way.expected_accepted(), len(way.cases))
    assert ([flip["case"] for flip in found["better"]], found["worse"]) == (["mended"], [])


def drift(row):
    """Drift is about the pipeline, so it passes over a run that did not make all of its own outputs."""
    way = row.finished()
    found = way.type("drift", way.project.name, "--json").json
    assert [(each["failure"], each["latest"]["k"]) for each in found["failures"]] == [
        ("incomplete_answer", 4 * way.copies)
    ]
    assert found["run"] in (way.earlier, *(run["id"] for run in way.runs()))
    return "ignores" if found["run"] == way.earlier else "works"


def export(row):
    way = row.finished()
    exported = way.exported()
    assert {case: exported[case]["outcome"] for case in way.cases} == way.expected_outcomes()
    assert len(exported) == len(way.cases) * way.copies


def review(row):
    way = row.finished()
    queue = way.type("review", way.run, "--json").json["items"]
    assert {"mended", "mended-wrong"} <= {item["case"] for item in queue}
    way.type("review", way.run, "stuck", "--edit", "right Regards", "--reviewer", "Bo")
    assert way.exported()["stuck"]["review"]["state"] == "accepted"


class Row:
    """Makes the runs of one way. The cells that only read a finished run share it."""

    def __init__(self, way, folders, stack):
        self._way, self._folders, self._stack, self._finished = way, folders, stack, None

    def fresh(self, **settings):
        provider = StandIn()
        self._stack.callback(provider.close)
        project = Project(self._folders.mktemp("way"), provider)
        return self._way(project, **settings)

    def finished(self):
        if not self._finished:
            way = self.fresh(has_earlier=True)
            assert not way.start()
            assert {(run["kind"], run["status"]) for run in way.runs()} == {(kind, "finished") for kind in way.kinds}
            way.requests, self._finished = way.requests_of_trials(), way
        return self._finished


def serve_a_pool(stack, patch, prefect):
    """Starts a real worker on the shared Prefect server."""
    stack.enter_context(as_the_users_own(prefect, patch))
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    template["variables"]["properties"]["command"]["default"] = f"{sys.executable} -m prefect.engine"
    with PrefectApi(auth=tuple(prefect.login.split(":")), trust_env=False, timeout=60) as api:
        pool = {"name": ways.Pool.name, "type": "process", "base_job_template": template}
        assert api.post(f"{prefect.url}/api/work_pools/", json=pool).status_code in (201, 409)
    stack.enter_context(prefect_worker(ways.Pool.name))


@pytest.fixture(
    scope="module",
    params=[pytest.param(way, marks=pytest.mark.xdist_group(way.__name__)) for way in ROWS],
    ids=lambda way: way.__name__.lower(),
)
def row(request, shared_home, tmp_path_factory):
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(batches, "QUIET_SECONDS", 0.1)
        patch.setattr(lease, "_HEARTBEAT_SECONDS", 0.2)
        patch.setattr("redraft.live.runs._CHECK_SECONDS", 0.2)
        if request.param is ways.Pool:
            serve_a_pool(stack, patch, request.getfixturevalue("prefect"))
        yield ROWS[request.param], Row(request.param, tmp_path_factory, stack)


@pytest.mark.parametrize("column", COLUMNS)
def test_each_cell_works_or_is_refused_with_a_reason(row, column):
    cells, runs = row
    if cells[column] in REFUSALS:
        with pytest.raises(Refused, match=REFUSALS[cells[column]]):
            globals()[column](runs)
    else:
        assert (globals()[column](runs) or "works") == cells[column]


def test_every_kind_of_run_has_its_traits_and_its_row():
    assert set(get_args(RunKind)) == set(TRAITS) == set(TESTED_ELSEWHERE).union(*(way.kinds for way in ROWS))
