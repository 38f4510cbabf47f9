"""The ledger by itself, on a real file and a clock that the test moves."""

import pytest

from redraft.contracts.errors import BadInput, LeaseLost
from redraft.contracts.money import Amount, Budget, to_nano
from redraft.contracts.records import Checkpoint, RunSpec, TrialUpdate
from redraft.ledger.leases import LEASE_SECONDS
from redraft.ledger.operations import (
    Backlog,
    BeginRun,
    ClaimRun,
    EndLease,
    JoinRun,
    Lane,
    Renew,
    Reserve,
    SaveTrials,
    Settle,
    StopRun,
    TakeCohort,
)
from redraft.ledger.processes import Holder, this_machine
from redraft.ledger.store import Ledger


class Desk:
    def __init__(self, path):
        self.now = 1_800_000_000.0
        self.path = path
        self.ledger = Ledger(path, lambda: self.now)

    def reopen(self):
        self.ledger.database.close()
        self.ledger = Ledger(self.path, lambda: self.now)

    def begin(self, run="r", machine=None, trials=1, spec=None, **budget):
        spec = RunSpec(
            suite={"name": "s"},
            suite_file=None,
            folder=".",
            file_hashes={},
            contract_version="c",
            steps_version="s",
            prices={},
            budget=Budget(**budget),
        ).model_copy(update=spec)
        holder = Holder.here().model_copy(update={"machine": machine} if machine else {})
        self.lease = self.ledger.perform(
            BeginRun(
                run=run, spec=spec, holder=holder, cases=[("a", "{}")], order=[(0, n + 1, None) for n in range(trials)]
            )
        )
        return self.lease

    def join(self, **holder):
        holder = Holder.here().model_copy(update={"machine": "elsewhere", **holder})
        return self.ledger.perform(JoinRun(lead=self.lease, holder=holder, worker=holder.id))

    def take(self, lease, size, cohort=1, affordable=None):
        return self.ledger.perform(TakeCohort(lease=lease, cohort=cohort, size=size, affordable=affordable))

    def room(self, lease):
        return self.ledger.perform(Renew(lease=lease))

    def outlast(self, *survivors):
        """Time passes until every lease but theirs has lapsed."""
        self.now += LEASE_SECONDS + 1
        for lease in survivors:
            self.room(lease)
        self.ledger.reap()

    def status(self, run="r"):
        return self.ledger.database.rows("SELECT status FROM runs WHERE id = $run", {"run": run})[0]["status"]

    def reserve(self, call, usd=0.25, tokens=10, lease=None, **limits):
        ask = Reserve(
            call=call,
            lease=lease or self.lease,
            seq=0,
            round=1,
            key=call,
            purpose="step:reply",
            role="generator",
            model="m",
            lane=Lane(name="m", **limits),
            amount=Amount(to_nano(usd), tokens),
            request="{}",
        )
        self.answer = self.ledger.post([ask])[0]
        return self.answer.status

    def settle(self, call, usd, tokens=1, state="settled"):
        return self.ledger.post(
            [Settle(call=call, run=self.lease.run, state=state, nanousd=to_nano(usd), tokens=tokens)]
        )[0].status

    def calls(self):
        return {row["call"]: (row["state"], row["nanousd"] / 1e9) for row in self.ledger.database.rows("FROM calls")}


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path / "ledger.duckdb")
    yield desk
    desk.ledger.database.close()


def test_calls_wait_for_holds_in_turn_and_do_not_give_up(desk):
    desk.begin(trial=1)
    assert [desk.reserve(call, 0.3) for call in "abc"] == ["granted"] * 3
    assert [desk.reserve("large", 0.3), desk.reserve("small", 0.05)] == ["wait", "wait"]
    desk.settle("a", 0.002)
    assert [desk.reserve("large", 0.3), desk.reserve("small", 0.05)] == ["granted", "granted"]
    assert desk.reserve("huge", 0.999) == "refused"


def test_reserving_and_settling_twice_count_once(desk):
    desk.begin(day=0.5)
    assert [desk.reserve("a"), desk.reserve("a"), desk.reserve("b")] == ["granted"] * 3
    assert [desk.settle("a", 0.1), desk.settle("a", 0.2), desk.reserve("a")] == ["recorded", "ignored", "ignored"]
    assert desk.calls() == {"a": ("settled", 0.1), "b": ("held", 0)}


def test_what_was_spent_before_a_crash_is_still_spent(desk):
    desk.begin(trial=1)
    desk.reserve("a", 0.8)
    desk.settle("a", 0.8)
    desk.reopen()
    assert [desk.reserve("b", 0.200000001), desk.reserve("c", 0.2)] == ["refused", "granted"]


def test_an_ended_lease_leaks_no_hold_and_its_late_bill_still_counts(desk):
    old = desk.begin(machine="elsewhere")
    desk.reserve("a")
    with pytest.raises(BadInput, match="already running"):
        desk.ledger.perform(ClaimRun(run="r", holder=Holder.here()))
    desk.now += LEASE_SECONDS + 1
    assert desk.ledger.perform(ClaimRun(run="r", holder=Holder.here())).epoch == 2
    assert desk.calls() == {"a": ("uncertain", 0.25)}
    assert desk.reserve("b") == "lease_lost"
    with pytest.raises(LeaseLost):
        desk.ledger.perform(SaveTrials(lease=old, updates=[TrialUpdate(seq=0, checkpoint=Checkpoint())]))
    desk.settle("a", 0.01)
    assert desk.calls() == {"a": ("settled", 0.01)}


def test_a_day_spans_runs_and_ends_at_midnight(desk):
    first = desk.begin("first", day=0.3)
    desk.reserve("a")
    desk.ledger.perform(EndLease(lease=first, status="interrupted"))
    desk.begin("second", day=0.3)
    assert (desk.reserve("b"), desk.answer.budget) == ("refused", "day")
    desk.now += 86_400
    assert desk.reserve("b") == "granted"


def test_a_bill_above_its_hold_is_recorded_in_full_and_later_holds_grow(desk):
    desk.begin()
    desk.reserve("a", 0.1)
    desk.settle("a", 0.3)
    desk.reopen()
    desk.reserve("b", 0.1)
    assert desk.answer.amount.nanousd >= to_nano(0.3)
    assert desk.ledger.database.rows("SELECT call, nanousd FROM calls WHERE over_hold") == [
        {"call": "a", "nanousd": to_nano(0.3)}
    ]


def test_requests_a_minute_hold_across_a_restart(desk):
    desk.begin()
    assert [desk.reserve(call, requests_per_minute=2) for call in "abc"] == ["granted", "granted", "wait"]
    desk.reopen()
    desk.now += 59
    assert desk.reserve("c", requests_per_minute=2) == "wait"
    desk.now += 2
    assert desk.reserve("c", requests_per_minute=2) == "granted"


def test_tokens_a_minute_count_holds_until_the_real_figure_is_known(desk):
    desk.begin()
    assert [desk.reserve(call, tokens=600, tokens_per_minute=1000) for call in "ab"] == ["granted", "wait"]
    desk.settle("a", 0, tokens=100)
    assert desk.reserve("b", tokens=600, tokens_per_minute=1000) == "granted"


def test_a_silent_worker_loses_only_its_own_trials_and_holds_and_its_late_bill_counts(desk):
    desk.begin(trials=5)
    silent, other = desk.join(), desk.join()
    assert [desk.take(silent, 2), desk.take(other, 2), desk.take(silent, 2)] == [[0, 1], [2, 3], [0, 1]]
    desk.reserve("a", lease=silent)
    desk.reserve("b", lease=other)
    desk.reopen()
    assert desk.room(other).backlog == Backlog(free=1, elsewhere=2)
    desk.outlast(other)
    assert (desk.status(), desk.room(other).stop) == ("running", False)
    assert desk.calls() == {"a": ("uncertain", 0.25), "b": ("held", 0)}
    assert desk.take(other, 2, cohort=2) == [0, 1]
    assert desk.reserve("c", lease=silent) == "lease_lost"
    with pytest.raises(LeaseLost):
        desk.ledger.perform(SaveTrials(lease=silent, updates=[TrialUpdate(seq=0, checkpoint=Checkpoint())]))
    desk.settle("a", 0.01)
    assert desk.calls()["a"] == ("settled", 0.01)


def test_workers_share_one_budget_and_one_rate_limit_whoever_leaves(desk):
    desk.begin(trials=9, day=1)
    first, second, third = desk.join(), desk.join(), desk.join()
    assert [desk.take(first, 3, affordable=4), desk.take(second, 3, affordable=4)] == [[0, 1, 2], [3]]
    assert [desk.reserve("a", 0.6, lease=first), desk.reserve("b", 0.6, lease=second)] == ["granted", "wait"]
    desk.settle("a", 0.1)
    assert desk.reserve("b", 0.6, lease=second, tokens=600, tokens_per_minute=1000) == "granted"
    assert desk.reserve("c", 0.1, lease=first, tokens=600, tokens_per_minute=1000) == "wait"
    desk.ledger.perform(EndLease(lease=third, status="finished"))
    desk.settle("b", 0.1, tokens=100)
    assert desk.reserve("c", 0.1, lease=first, tokens=600, tokens_per_minute=1000) == "granted"


def test_workers_stop_when_their_leader_dies_and_the_run_ends_with_the_last(desk):
    desk.begin(machine="elsewhere")
    worker = desk.join()
    desk.reserve("a", lease=worker)
    desk.outlast(worker)
    assert (desk.status(), desk.room(worker).stop, desk.calls()) == ("running", True, {"a": ("held", 0)})
    with pytest.raises(LeaseLost):
        desk.join()
    with pytest.raises(BadInput, match="still stopping"):
        desk.ledger.perform(ClaimRun(run="r", holder=Holder.here()))
    desk.ledger.perform(EndLease(lease=worker, status="finished"))
    assert desk.status() == "interrupted"


def test_a_stop_reaches_every_worker_and_the_leaders_end_is_theirs_too(desk):
    lead = desk.begin()
    worker = desk.join()
    desk.reserve("a", lease=worker)
    assert desk.room(lead).model_dump().keys() == {"left", "share"}
    desk.ledger.perform(StopRun(run="r"))
    assert desk.room(worker).stop
    with pytest.raises(LeaseLost):
        desk.join()
    desk.ledger.perform(EndLease(lease=lead, status="interrupted"))
    assert (desk.status(), desk.calls(), desk.ledger.leases.runs()) == (
        "interrupted",
        {"a": ("uncertain", 0.25)},
        set(),
    )


def test_a_worker_with_the_homes_host_name_is_timed_like_any_other(desk):
    desk.begin()
    stranger = Holder.here().process.model_copy(update={"started": -100})
    frozen, clone = desk.join(machine=this_machine()), desk.join(machine=this_machine(), process=stranger)
    desk.outlast(clone)
    assert (frozen in desk.ledger.leases, clone in desk.ledger.leases) == (False, True)


@pytest.mark.parametrize(
    ("budget", "of_day"), [({"day": 1}, True), ({"day": 1, "run": 2}, True), ({"day": 2, "run": 1}, False)]
)
def test_room_names_the_tighter_cap_only_to_a_client_that_asks(desk, budget, of_day):
    lease = desk.begin(spec={"budget": Budget(**budget)})
    assert desk.ledger.perform(Renew(lease=lease, which_cap=True)).of_day == of_day
    assert desk.ledger.perform(Renew(lease=lease)).model_dump().keys() == {"left", "share"}
