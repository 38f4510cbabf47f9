"""How a call can fail, named for what the caller does next."""

from redraft.contracts.money import Usage


class CallFault(Exception):
    def __init__(self, message: str, *, maybe_billed: bool = False, usage: Usage | None = None) -> None:
        super().__init__(message)
        self.maybe_billed = maybe_billed
        self.usage = usage

    @property
    def may_have_acted(self) -> bool:
        """A server that fails midway bills nothing, but its side effects may stand."""
        return self.maybe_billed or type(self) is Unavailable


class Unavailable(CallFault):
    """It may pass: try again."""

    retry_after: float | None = None


class RateLimited(Unavailable):
    """Try again, and with fewer calls at once."""


class Unreachable(Unavailable):
    """The request was never sent."""


class Adjusted(CallFault):
    """The server refused a parameter, and the next request will do without it."""


class Rejected(CallFault):
    """This request will never work. Others may."""


class Unusable(CallFault):
    """No request will work until someone changes a key, a quota or a setting."""
