"""How many more trials may begin. A tight budget should give fewer finished trials, not many half-done ones."""

import math
from collections.abc import Sequence

from redraft.contracts.money import Amount
from redraft.ledger.operations import Room


class Admission:
    def __init__(self, first_guess: Amount) -> None:
        self._first_guess = first_guess
        self._total = Amount()
        self._seen = 0

    def learn(self, costs: Sequence[Amount]) -> None:
        """Takes whole cohorts: the first trials to end are the cheap ones."""
        for cost in costs:
            self._total = self._total.plus(cost)
        self._seen += len(costs)

    def _expected(self, cautious: bool) -> Amount:
        if not self._seen:
            return self._first_guess
        margin = 1 + 3 / math.sqrt(self._seen) if cautious else 1
        return Amount().plus(self._total, margin / self._seen)

    def allows(self, room: Room, begun: Sequence[Amount], largest_hold: Amount) -> float:
        """`begun` is what each unfinished trial has spent. The last call needs room for its hold, not its bill."""
        expected, allowed = self._expected(cautious=True), math.inf
        for unit, share in enumerate(room.share):
            if share is not None and expected[unit]:
                owed = sum(max(expected[unit] - spent[unit], expected[unit] / 2) for spent in begun)
                allowed = min(allowed, (share - largest_hold[unit] - owed) // expected[unit])
        if allowed >= 1 or begun:
            return max(allowed, 0)
        # With nothing in flight, one more goes at the plain average, or to find out what one costs.
        return int(not self._seen or room.left.covers(self._expected(cautious=False).plus(largest_hold)))
