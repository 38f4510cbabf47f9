"""A call that goes through the ledger, and the ways in which one does not come back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from redraft.contracts.errors import TrialFailed
from redraft.contracts.models import Reply
from redraft.contracts.money import NANO, Amount, BudgetName, Usage, dollars
from redraft.ledger.operations import CallRole
from redraft.tasks.endpoints import Endpoint

T = TypeVar("T")


class Halted(Exception):
    """The run is stopping. The trial stays as it was stored, for a resume."""


class OutOfBudget(Exception):
    def __init__(self, budget: BudgetName, hold: Amount) -> None:
        needed = f"{dollars(hold.nanousd / NANO)} and {hold.tokens:,} tokens"
        super().__init__(f"the {budget}'s budget cannot cover the next call, which may take {needed}")
        self.budget = budget


class MayHaveRun(Exception):
    """An unrepeatable call was sent before, and its result is not known."""


class Unreadable(TrialFailed):
    """A reply that was paid for and cannot be used."""

    def __init__(self, message: str, final: bool = False) -> None:
        super().__init__(message)
        self.final = final
        """Asking again would end the same way."""


@dataclass(frozen=True)
class Call(Generic[T]):
    endpoint: Endpoint
    purpose: str
    role: CallRole
    request: str
    """JSON, for the record."""
    fingerprint: object
    """All that decides the reply."""
    hold: Amount
    send: Callable[[], Awaitable[Reply]]
    bill: Callable[[Usage | None], Amount | None]
    """None where the cost is not known."""
    read: Callable[[Reply], T]
    """Raises TrialFailed for a reply that a resume must not use."""
    any_round: bool = False
    once: bool = False
    cacheable: bool = True
    takes_slot: bool = True
    """False for users' code, which may itself wait for a call."""
