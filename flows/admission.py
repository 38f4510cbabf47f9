"""How many more trials may begin. A tight budget should give fewer finished trials, not many half-done ones."""

import math
from collections.abc import Sequence

from redraft.contracts.money import Amount
from redraft.engine.state import Trial
from redraft.ledger.operations import Room


class Admission:
    def __init__(self, first_guess: Amount) -> None:
        self._first_guess = first_guess
        self._total = Amount()
        self._seen = 0
        self._cohorts: dict[Trial, tuple[Sequence[Trial], set[Trial]]] = {}
        """For each trial that is not yet learnt from: its cohort, and those of them that are still going."""

    def began(self, cohort: Sequence[Trial]) -> None:
        self._cohorts |= dict.fromkeys(cohort, (cohort, set(cohort)))

    def ended(self, trial: Trial) -> None:
        """The first trials to end are the cheap ones, so it learns from a cohort once nine in ten have ended."""
        cohort, going = self._cohorts.get(trial, ((), set()))
        going.discard(trial)
        if cohort and len(going) <= len(cohort) // 10:
            costs = [each.calls.spent for each in cohort if each.finish or each in going]
            highest = Amount(*map(max, zip(*costs, strict=True)))
            for each in cohort:
                del self._cohorts[each]
                if each.finish or each in going:
                    self._total = self._total.plus(highest if each in going else each.calls.spent)
            self._seen += len(costs)

    def expected(self, cautious: bool) -> Amount:
        if not self._seen:
            return self._first_guess
        margin = 1 + 3 / math.sqrt(self._seen) if cautious else 1
        return Amount().plus(self._total, margin / self._seen)

    @property
    def has_learnt(self) -> bool:
        return bool(self._seen)

    def owed(self, begun: Sequence[Amount], unit: int) -> float:
        expected = self.expected(cautious=True)[unit]
        return sum(max(expected - spent[unit], expected / 2) for spent in begun)

    def allows(self, room: Room, begun: Sequence[Amount], largest_hold: Amount) -> float:
        """`begun` is what each unfinished trial has spent. The last call needs room for its hold, not its bill."""
        expected, allowed = self.expected(cautious=True), math.inf
        for unit, share in enumerate(room.share):
            if share is not None and expected[unit]:
                allowed = min(allowed, (share - largest_hold[unit] - self.owed(begun, unit)) // expected[unit])
        if allowed >= 1 or begun:
            return max(allowed, 0)
        # With nothing in flight, one more goes at the plain average, or to find out what one costs.
        return int(not self._seen or room.left.covers(self.expected(cautious=False).plus(largest_hold)))
