"""Backing a home up, and pruning it."""

import shutil
import time

from redraft.contracts.review import Decision
from redraft.ledger.operations import EndLease, KeepDocument, Prune, RecordDecision
from redraft.ledger.store import Ledger
from tests.test_ledger import Desk

DAY = 86_400


def ran(desk, run, **spec):
    lease = desk.begin(run, spec=spec)
    desk.reserve(f"call of {run}")
    desk.settle(f"call of {run}", 0.1)
    desk.ledger.perform(EndLease(lease=lease, status="finished"))


def test_pruning_keeps_whatever_is_depended_on(tmp_path):
    desk = Desk(tmp_path / "ledger.duckdb")
    for run in ("plain", "parent", "calibrated", "reviewed"):
        ran(desk, run)
    ran(desk, "sibling", parent="parent", kind="holdout")
    ran(desk, "seen", suite={"name": "traces", "cases": {"unseen": True}})
    desk.begin("running")
    desk.ledger.perform(KeepDocument(id="calibrated", kind="calibration", key="k", body="{}"))
    seen = {"seen_run": "reviewed", "seen_seq": 0, "seen_round": 1, "automatic": "escalated"}
    trial = {"run": "reviewed", "seq": 0, "number": 1, "case_id": "a", "trial": 1}
    desk.ledger.perform(RecordDecision(decision=Decision(id="d", reviewer="Ann", action="accept", **seen, **trial)))
    desk.now += 40 * DAY
    ran(desk, "child", parent="parent", kind="repair")
    ran(desk, "today's")
    desk.now += 1

    def going(**ask):
        return [old.run for old in desk.ledger.perform(Prune(**ask)) if not old.kept_because]

    assert going(days=41) == []
    assert going(days=30) == going(days=0) == ["plain"]
    assert sorted(going(days=30, forget_seen=True)) == ["plain", "seen"]
    assert going(days=30, confirmed=True) == ["plain"]
    rows = desk.ledger.database.rows
    for table in rows("SELECT table_name FROM duckdb_columns() WHERE column_name = 'run'"):
        assert rows(f"FROM {table['table_name']} WHERE run = 'plain'") == []
    assert (len(rows("FROM runs")), len(desk.calls())) == (8, 7)
    desk.lease = desk.lease.model_copy(update={"run": "plain"})
    assert desk.settle("call of plain", 0.2) == "ignored"
    desk.ledger.database.close()


def test_a_backup_taken_during_a_run_restores_what_was_pruned(project, own_home):
    own_home.folder.mkdir()
    past = Desk(own_home.database)
    past.now = time.time() - 40 * DAY
    ran(past, "old")
    past.begin("going")
    past.reserve("in flight")
    past.ledger.database.close()

    def runs():
        return {row["id"]: row["status"] for row in project.sql("FROM runs")}

    assert project.type("backup", "copy.duckdb", "--json").json["runs"] == 2
    for target in ("copy.duckdb", "missing/copy.duckdb", own_home.database):
        refused = project.type("backup", target)
        assert (refused.status, str(target) in refused.err) == (2, True)
    assert ("Would remove: 1 run" in project.type("prune", "--older-than", 30).out, len(runs())) == (True, 2)
    assert project.type("prune", "--older-than", 30, "--yes").status == 0
    assert runs() == {"going": "running"}

    restored = Ledger(shutil.copy(project.folder / "copy.duckdb", project.folder / "ledger.duckdb"))
    calls = restored.database.rows("SELECT call, state FROM calls ORDER BY call")
    restored.database.close()
    assert calls == [{"call": "call of old", "state": "settled"}, {"call": "in flight", "state": "uncertain"}]
    assert restored.leases.runs() == set()
