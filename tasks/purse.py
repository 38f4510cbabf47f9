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
        self._calls: defaultdict[tuple[int, str], list[StoredCall]] = defaultdict(list)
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
        self._calls[call.round, call.purpose.partition("/")[0]].append(call)

    def calls_of(self, step: str, round_: int) -> list[StoredCall]:
        return self._calls.get((round_, f"step:{step}"), [])
