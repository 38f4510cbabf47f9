"""What checks and judges' criteria have in common."""

from pydantic import PositiveFloat

from redraft.contracts.base import Contract, Name
from redraft.contracts.routes import Scope


class Rule(Contract):
    id: Name
    failure: str = "wrong_result"
    """The failure class, which selects the route."""
    soft: bool = False
    """A soft rule moves the score and never makes a candidate invalid."""
    weight: PositiveFloat = 1
    """A soft rule's weight in the score."""
    scope: Scope | tuple[Scope, ...] | None = None
    """In place of the route's first scope. A criterion may list several, and the judge picks one."""
    repair_step: str | None = None
    """The step to repair, in place of the nearest one that fits the scope."""
    oracle: bool = False
    """May read hidden fields. It then reports only that it failed, and the run is labelled oracle-assisted."""

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return (self.scope,) if isinstance(self.scope, str) else self.scope or ()
