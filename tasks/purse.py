"""One trial's calls: what they cost, and the replies that need not be bought again."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from redraft.contracts.base import digest
from redraft.contracts.money import Amount
from redraft.ledger.recall import StoredCall


class Purse:
    def __init__(self, seq: int, case: str, trial: int, stored: Iterable[StoredCall], cache: Mapping[str, str]) -> None:
        self.seq = seq
        self.round = 1
        self.spent = Amount()
        self.prepaid = Amount()
        self.replies: dict[str, str] = {}
        self.cache = cache
        self.maybe_sent: set[str] = set()
        self.has_bought = False
        self._identity = (case, trial)
        self._costs: defaultdict[tuple[int, str], tuple[int, float]] = defaultdict(lambda: (0, 0))
        for call in stored:
            self.note(call)

    def key(self, purpose: str, fingerprint: object, any_round: bool) -> str:
        """It has no run in it, so that `--cache` can find the same trial of the same case in an earlier one."""
        return digest([self._identity, None if any_round else self.round, purpose, fingerprint])

    def note(self, call: StoredCall) -> None:
        self.spent = self.spent.plus(call.charged)
        if call.state != "released":
            self.has_bought = True
            self.maybe_sent.add(call.key)
        if call.reply is not None:
            self.replies[call.key] = call.reply
        place = (call.round, call.purpose.partition("/")[0])
        nanousd, seconds = self._costs[place]
        # A step's own call spans those that it makes, and is noted after them.
        took = call.seconds if call.reply else 0
        self._costs[place] = (
            nanousd + call.charged.nanousd,
            seconds + took if "/" in call.purpose else max(seconds, took),
        )

    def cost_of(self, step: str, round_: int) -> tuple[int, float]:
        """Nano-dollars and seconds."""
        return self._costs.get((round_, f"step:{step}"), (0, 0))
