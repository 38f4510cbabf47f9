"""Reserve, settle and release.

The promise: at every grant, settled plus held is within every cap. It holds because one thread makes every
decision, and no answer leaves before its row is committed. The rows are the truth and are never changed. The
balances here are derived from them, and are thrown away whenever a commit fails.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from redraft.contracts.money import Amount, Budget, BudgetName, Cap
from redraft.ledger.database import Database
from redraft.ledger.lanes import WINDOW_SECONDS, Use, Window
from redraft.ledger.operations import Answer, Lease, Reserve, Room, Settle
from redraft.ledger.reader import MATRIX, Row

Clock = Callable[[], float]

_ASK_AGAIN_SECONDS = 0.02
_ASK_AGAIN_FOR_RATE_SECONDS = 0.1
_WAITER_LIFE_SECONDS = 3
# The states that each state may replace. Anything else is a second delivery.
_MAY_FOLLOW = {
    "settled": ("held", "uncertain"),
    "cached": ("held", "uncertain"),
    "released": ("held", "uncertain"),
    "uncertain": ("held",),
    "reconciled": ("uncertain", "reconciled"),
}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat()


@dataclass(slots=True)
class _Balance:
    settled: Amount = field(default_factory=Amount)
    held: Amount = field(default_factory=Amount)


@dataclass(slots=True)
class _Call:
    seq: int
    day: str
    epoch: int
    lane: str
    hold: Amount
    scale: float
    state: str = "held"
    charged: Amount = field(default_factory=Amount)
    settlements: int = 0
    use: Use | None = None

    def count_in(self, balance: _Balance, times: int = 1) -> None:
        if self.state == "held":
            balance.held = balance.held.plus(self.hold, times)
        else:
            balance.settled = balance.settled.plus(self.charged, times)

    @property
    def excess(self) -> float:
        """The bill as a multiple of the hold."""
        return max((bill / hold for bill, hold in zip(self.charged, self.hold, strict=True) if hold), default=0)


@dataclass
class _RunTotals:
    suite: str
    caps: dict[BudgetName, Cap]
    account: str
    """What `total` belongs to: the run, or its matrix."""
    total: _Balance = field(default_factory=_Balance)
    trials: defaultdict[int, _Balance] = field(default_factory=lambda: defaultdict(_Balance))
    calls: dict[str, _Call] = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)
    """For each lane that has billed above a hold, by how much its holds grow."""

    def learn_from(self, call: _Call) -> None:
        if call.state == "settled" and call.excess > 1:
            self.scales[call.lane] = max(self.scales.get(call.lane, 1), call.scale * call.excess)


@dataclass(slots=True)
class _Waiter:
    accounts: frozenset[Hashable]
    amount: Amount
    asked_at: float


class Balances:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._runs: dict[str, _RunTotals] = {}
        self._days: dict[tuple[str, str], _Balance] = {}
        self._matrices: dict[str, _Balance] = {}
        self._windows: dict[str, Window] = {}
        self._waiting: dict[str, _Waiter] = {}
        self._holds: list[Row] = []
        self._settlements: list[Row] = []

    @property
    def has_unwritten_rows(self) -> bool:
        return bool(self._holds or self._settlements)

    def write(self) -> None:
        """Call it inside the transaction whose commit lets the answers go."""
        self._database.insert("holds", self._holds)
        self._database.insert("settlements", self._settlements)
        self._holds, self._settlements = [], []

    def knows(self, run: str) -> bool:
        return run in self._runs or bool(self._database.execute("SELECT id FROM runs WHERE id = $run", {"run": run}))

    def forget(self, run: str) -> None:
        self._runs.pop(run, None)

    def reserve(self, ask: Reserve) -> Answer:
        totals, now = self._book(ask.lease.run), self._clock()
        if known := totals.calls.get(ask.call):
            return Answer(status="granted" if known.state == "held" else "ignored", amount=known.hold)
        created_at = timestamp(now)
        scale = totals.scales.get(ask.lane.name, 1.0)
        hold = Amount(*(math.ceil(part * scale) for part in ask.amount))
        call = _Call(ask.seq, created_at[:10], ask.lease.epoch, ask.lane.name, hold, scale)
        if obstacle := self._obstacle(totals, ask, call, now):
            return obstacle
        if ask.lane.requests_per_minute or ask.lane.tokens_per_minute:
            call.use = self._window(call.lane).add(now, hold.tokens)
        totals.calls[ask.call] = call
        for balance in self._balances(totals, call).values():
            call.count_in(balance)
        self._holds.append(
            {
                "call": ask.call,
                "run": ask.lease.run,
                "seq": ask.seq,
                "round": ask.round,
                "epoch": call.epoch,
                "suite": totals.suite,
                "day": call.day,
                "key": ask.key,
                "purpose": ask.purpose,
                "role": ask.role,
                "model": ask.model,
                "lane": call.lane,
                "nanousd": hold.nanousd,
                "tokens": hold.tokens,
                "scale": scale,
                "request": ask.request,
                "created_at": created_at,
            }
        )
        return Answer(status="granted", amount=hold)

    def _obstacle(self, totals: _RunTotals, ask: Reserve, call: _Call, now: float) -> Answer | None:
        """Refuses what can never fit. What only holds are in the way of waits its turn, holding nothing."""
        run = ask.lease.run
        accounts: dict[BudgetName, Hashable] = {
            "trial": (run, ask.seq),
            "run": totals.account,
            "day": (totals.suite, call.day),
        }
        lane_account = ("lane", call.lane)
        ahead = self._waiting_ahead(ask.call, now)
        wait = 0.0
        for name, balance in self._balances(totals, call).items():
            # A unit that the call does not use cannot stand in its way: a free call runs on an overdrawn budget.
            cap = Cap(*(limit if part else None for limit, part in zip(totals.caps[name], call.hold, strict=True)))
            if cap == Cap():
                continue
            needed = balance.settled.plus(call.hold).plus(ask.prepaid, name == "trial")
            if not cap.covers(needed):
                self._waiting.pop(ask.call, None)
                return Answer(status="refused", budget=name, amount=call.hold)
            for waiter in ahead:
                needed = needed.plus(waiter.amount, accounts[name] in waiter.accounts)
            if not cap.covers(needed.plus(balance.held)):
                wait = _ASK_AGAIN_SECONDS
        if ask.lane.requests_per_minute or ask.lane.tokens_per_minute:
            tokens = [call.hold.tokens, *(waiter.amount.tokens for waiter in ahead if lane_account in waiter.accounts)]
            if not self._window(call.lane).admits(ask.lane, now, len(tokens), sum(tokens)):
                wait = _ASK_AGAIN_FOR_RATE_SECONDS
        if wait:
            self._waiting[ask.call] = _Waiter(frozenset({*accounts.values(), lane_account}), call.hold, now)
            return Answer(status="wait", seconds=wait)
        self._waiting.pop(ask.call, None)
        return None

    def _waiting_ahead(self, call: str, now: float) -> list[_Waiter]:
        ahead = []
        for other, waiter in list(self._waiting.items()):
            if other == call:
                break
            if now - waiter.asked_at > _WAITER_LIFE_SECONDS:
                del self._waiting[other]
            else:
                ahead.append(waiter)
        return ahead

    def settle(self, entry: Settle) -> Answer:
        """Needs no lease: a bill is true even when it comes late."""
        totals = self._book(entry.run)
        call = totals.calls.get(entry.call)
        if call is None or call.state not in _MAY_FOLLOW[entry.state]:
            return Answer(status="ignored", amount=call.charged if call else Amount())
        balances = self._balances(totals, call).values()
        for balance in balances:
            call.count_in(balance, -1)
        billed = Amount(entry.nanousd, call.charged.tokens if entry.tokens is None else entry.tokens)
        call.charged = {"uncertain": call.hold, "settled": billed, "reconciled": billed}.get(entry.state, Amount())
        call.state = entry.state
        call.settlements += 1
        for balance in balances:
            call.count_in(balance)
        totals.learn_from(call)
        if call.use:
            self._window(call.lane).correct(call.use, call.charged.tokens)
        self._settlements.append(
            {
                "call": entry.call,
                "run": entry.run,
                "number": call.settlements,
                "state": call.state,
                "nanousd": call.charged.nanousd,
                "tokens": call.charged.tokens,
                "over_hold": call.excess > 1,
                "usage": entry.usage,
                "reply": entry.reply,
                "usable": entry.usable,
                "error": entry.error,
                "seconds": entry.seconds,
                "created_at": timestamp(self._clock()),
            }
        )
        return Answer(status="recorded", amount=call.charged)

    def abandon(self, lease: Lease) -> None:
        """Whatever an ended lease still holds may have been sent, and so may have been billed."""
        for name, call in self._book(lease.run).calls.items():
            if call.state == "held" and call.epoch == lease.epoch:
                error = "its process ended while the call was in flight"
                self.settle(Settle(call=name, run=lease.run, state="uncertain", error=error))

    def room(self, run: str, live_runs: set[str]) -> Room:
        totals = self._book(run)
        of_run = totals.caps["run"].left_after(totals.total.settled)
        of_day = totals.caps["day"].left_after(self._day(totals.suite, timestamp(self._clock())[:10]).settled)
        sharers = sum(self._book(other).suite == totals.suite for other in live_runs | {run})

        variants = sum(self._book(other).account == totals.account for other in live_runs | {run})

        def tighter(run_parts: int, day_parts: int) -> Cap:
            run_share = (None if limit is None else limit // run_parts for limit in of_run)
            day_share = (None if limit is None else limit // day_parts for limit in of_day)
            pairs = zip(run_share, day_share, strict=True)
            return Cap(*(min((limit for limit in pair if limit is not None), default=None) for pair in pairs))

        left = tighter(1, 1)
        return Room(left=left, share=tighter(variants, sharers), of_day=left == of_day != of_run)

    def _balances(self, totals: _RunTotals, call: _Call) -> dict[BudgetName, _Balance]:
        return {"trial": totals.trials[call.seq], "run": totals.total, "day": self._day(totals.suite, call.day)}

    def _book(self, run: str) -> _RunTotals:
        if run not in self._runs:
            (stored,) = self._database.execute(
                f"SELECT suite, spec -> 'budget' AS budget, {MATRIX} AS matrix FROM runs WHERE id = $run", {"run": run}
            )
            caps = Budget.model_validate(json.loads(stored["budget"])).caps()
            totals = _RunTotals(stored["suite"], caps, stored["matrix"] or run)
            for row in self._database.execute(
                "SELECT call, seq, day, epoch, lane, held_nanousd, held_tokens, scale, state, nanousd, tokens, "
                "settlements FROM calls WHERE run = $run",
                {"run": run},
            ):
                hold, charged = Amount(row["held_nanousd"], row["held_tokens"]), Amount(row["nanousd"], row["tokens"])
                call = _Call(row["seq"], row["day"], row["epoch"], row["lane"], hold, row["scale"], row["state"])
                call.charged, call.settlements = charged, row["settlements"]
                totals.calls[row["call"]] = call
                call.count_in(totals.total)
                call.count_in(totals.trials[call.seq])
                totals.learn_from(call)
            if matrix := stored["matrix"]:
                if matrix not in self._matrices:
                    among = f"run IN (SELECT id FROM runs WHERE {MATRIX} = $matrix)"
                    self._matrices[matrix] = self._stored(among, {"matrix": matrix})
                totals.total = self._matrices[matrix]
            self._runs[run] = totals
        return self._runs[run]

    def _stored(self, condition: str, names: Row) -> _Balance:
        (row,) = self._database.execute(
            "SELECT sum(nanousd) AS usd, sum(tokens) AS tokens, "
            "sum(held_nanousd) FILTER (state = 'held') AS held_usd, "
            f"sum(held_tokens) FILTER (state = 'held') AS held_tokens FROM calls WHERE {condition}",
            names,
        )
        usd, tokens, held_usd, held_tokens = (total or 0 for total in row.values())
        return _Balance(Amount(usd, tokens), Amount(held_usd, held_tokens))

    def _day(self, suite: str, day: str) -> _Balance:
        if (suite, day) not in self._days:
            self._days[suite, day] = self._stored("suite = $suite AND day = $day::DATE", {"suite": suite, "day": day})
        return self._days[suite, day]

    def _window(self, lane: str) -> Window:
        if lane not in self._windows:
            self._windows[lane] = Window()
            for row in self._database.execute(
                "SELECT epoch(created_at) AS sent, if(state = 'held', held_tokens, tokens) AS tokens FROM calls "
                "WHERE lane = $lane AND created_at > $since::TIMESTAMP ORDER BY created_at",
                {"lane": lane, "since": timestamp(self._clock() - WINDOW_SECONDS)},
            ):
                self._windows[lane].add(row["sent"], row["tokens"])
        return self._windows[lane]
