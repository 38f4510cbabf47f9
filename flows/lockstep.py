"""The variants of a matrix begin the same trials together, so that a budget which runs out leaves them comparable."""

import asyncio
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from redraft.contracts.money import Amount
from redraft.engine.state import Trial
from redraft.flows.admission import Admission
from redraft.gateway.sharing import SharedReplies
from redraft.ledger.operations import Room


class Lockstep:
    def __init__(self) -> None:
        self.paces: list[Pace] = []
        """Of the variants that are still going."""
        self.replies = SharedReplies()
        self.limit = 0
        """Every variant may begin its trials with a lower `seq`."""
        self.unfinished: Counter[int] = Counter()
        self.deciding = asyncio.Lock()

    def join(self, first_guess: Amount, seqs: Sequence[int]) -> "Pace":
        self.paces.append(Pace(self, Admission(first_guess), sorted(seqs)))
        self.unfinished.update(seqs)
        return self.paces[-1]

    def wake(self) -> None:
        for pace in self.paces:
            pace.changed.set()

    def owed(self) -> Amount:
        """What the trials that may begin, or have begun, are expected still to cost."""

        def part(pace: Pace, unit: int) -> float:
            begun = pace.admission.owed([trial.calls.spent for trial in pace.active], unit)
            return begun + pace.due * pace.admission.expected(cautious=True)[unit]

        return Amount(*(math.ceil(sum(part(pace, unit) for pace in self.paces)) for unit in range(2)))

    def affordable(self, room: Room, owed: Amount, largest_hold: Amount) -> float:
        """How many more trials every variant can have."""

        def each(cautious: bool) -> Amount:
            return Amount(*map(sum, zip(*(pace.admission.expected(cautious) for pace in self.paces), strict=True)))

        units = zip(room.left, owed.plus(largest_hold), each(cautious=True), strict=True)
        allowed = min(((left - kept) // one for left, kept, one in units if left is not None and one), default=math.inf)
        if allowed >= 1 or any(pace.is_busy for pace in self.paces):
            return max(allowed, 0)
        # With nothing in flight, one more goes at the plain average, or to find out what one costs.
        has_learnt = all(pace.admission.has_learnt for pace in self.paces)
        return int(not has_learnt or room.left.covers(each(cautious=False).plus(largest_hold)))


class Pace:
    """One variant's part in it."""

    def __init__(self, lockstep: Lockstep, admission: Admission, untaken: list[int]) -> None:
        self._lockstep, self._untaken = lockstep, untaken
        self.admission, self.replies = admission, lockstep.replies
        self.active: set[Trial] = set()
        self.changed = asyncio.Event()

    @property
    def due(self) -> int:
        return bisect_left(self._untaken, self._lockstep.limit)

    @property
    def is_busy(self) -> bool:
        return bool(self.active or self.due)

    @property
    def others_are_busy(self) -> bool:
        return any(pace.is_busy for pace in self._lockstep.paces)

    async def allows(self, look: Callable[[], Awaitable[Room]], largest_hold: Amount, cohort: int) -> int:
        """How many trials it may begin now."""
        lockstep = self._lockstep
        async with lockstep.deciding:
            if not self.due:
                owed = lockstep.owed()  # first, so that a trial which ends meanwhile is counted twice and never missed
                more = int(min(lockstep.affordable(await look(), owed, largest_hold), cohort))
                # Many tiny cohorts would cost more in Prefect than they gain.
                if more and more >= min(cohort, len(self._untaken), len(self.active)):
                    following = min(pace._untaken[pace.due] for pace in lockstep.paces if pace._untaken[pace.due :])
                    lockstep.limit = following + more
                    lockstep.wake()
        return self.due

    def took(self, trials: Sequence[Trial]) -> None:
        taken = {trial.seq for trial in trials}
        self._untaken = [seq for seq in self._untaken if seq not in taken]

    def ended(self, trial: Trial) -> None:
        self._lockstep.unfinished[trial.seq] -= 1
        if not self._lockstep.unfinished[trial.seq]:
            self.replies.pop(trial.seq, None)
        self._lockstep.wake()

    def leave(self) -> None:
        if self in self._lockstep.paces:
            self._lockstep.paces.remove(self)
            self._lockstep.wake()
