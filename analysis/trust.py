"""What a run's report says of how far its judges can be trusted."""

from redraft.contracts.base import Contract
from redraft.contracts.records import RunSpec
from redraft.ledger.reader import Reader


class Trust(Contract):
    def notes(self) -> list[str]:
        """Plain sentences for every report."""
        return []


def trust_in(reader: Reader, run: str, spec: RunSpec) -> Trust:
    return Trust()
