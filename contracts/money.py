"""Money is integer nano-dollars, so that sums are exact."""

import math
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from redraft.contracts.base import Contract

NANO = 10**9
# Far above any real budget, and far below what a 64-bit sum can hold.
MOST_USD = 1_000_000_000
Usd = Annotated[float, Field(ge=0, le=MOST_USD)]
BudgetName = Literal["run", "trial", "day"]


def to_nano(usd: float) -> int:
    return math.ceil(Decimal(str(usd)) * NANO)


def dollars(usd: float) -> str:
    """For people: cents at least, and enough digits that a small amount is not shown as nothing."""
    places = 2 if usd >= 1 or usd <= 0 else min(9, 2 - math.floor(math.log10(usd)))
    whole, fraction = f"{usd:,.{places}f}".split(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


class Amount(NamedTuple):
    """What a call uses up, in both of the units that can be capped."""

    nanousd: int = 0
    tokens: int = 0

    def plus(self, other: "Amount", times: float = 1) -> "Amount":
        return Amount(self.nanousd + round(other.nanousd * times), self.tokens + round(other.tokens * times))

    def minus(self, other: "Amount") -> "Amount":
        return Amount(self.nanousd - other.nanousd, self.tokens - other.tokens)


class Cap(NamedTuple):
    """None is no limit; zero is a limit."""

    nanousd: int | None = None
    tokens: int | None = None

    def covers(self, amount: Amount) -> bool:
        return (self.nanousd is None or amount.nanousd <= self.nanousd) and (
            self.tokens is None or amount.tokens <= self.tokens
        )

    def left_after(self, amount: Amount) -> "Cap":
        return Cap(*(None if limit is None else limit - used for limit, used in zip(self, amount, strict=True)))


class Budget(Contract):
    run: Usd | None = None
    """USD for the whole run, resumes included."""
    trial: Usd | None = None
    """USD for one trial."""
    day: Usd | None = None
    """USD for all runs of this suite in one UTC day."""
    run_tokens: NonNegativeInt | None = None
    """Input and output tokens for the whole run."""
    trial_tokens: NonNegativeInt | None = None
    day_tokens: NonNegativeInt | None = None

    def caps(self) -> dict[BudgetName, Cap]:
        def cap(usd: float | None, tokens: int | None) -> Cap:
            return Cap(None if usd is None else to_nano(usd), tokens)

        return {
            "trial": cap(self.trial, self.trial_tokens),
            "run": cap(self.run, self.run_tokens),
            "day": cap(self.day, self.day_tokens),
        }

    @property
    def caps_money(self) -> bool:
        return any(usd is not None for usd in (self.run, self.trial, self.day))


class Usage(Contract):
    """Tokens in one convention: `input` includes cache reads and writes, and `output` includes reasoning."""

    input: NonNegativeInt
    output: NonNegativeInt
    cache_read: NonNegativeInt = 0
    cache_write: NonNegativeInt = 0


class Rates(Contract):
    """USD per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    """The `input` rate where it is not given."""
    cache_write: NonNegativeFloat | None = None
    """The `input` rate where it is not given."""

    def cost(self, usage: Usage) -> int:
        fresh = usage.input - usage.cache_read - usage.cache_write
        billed = (
            (fresh, self.input),
            (usage.cache_read, self.input if self.cache_read is None else self.cache_read),
            (usage.cache_write, self.input if self.cache_write is None else self.cache_write),
            (usage.output, self.output),
        )
        return math.ceil(sum(tokens * Decimal(str(rate)) for tokens, rate in billed if tokens) * 1000)

    def most(self, input_tokens: int, output_tokens: int) -> int:
        dearest = max(self.input, self.cache_read or 0, self.cache_write or 0)
        return math.ceil((input_tokens * Decimal(str(dearest)) + output_tokens * Decimal(str(self.output))) * 1000)


class Tier(Rates):
    above: NonNegativeInt
    """With more input tokens than this, every token of the call has these rates."""


class Price(Rates):
    """USD per million tokens."""

    tiers: tuple[Tier, ...] = ()

    def _reached(self, input_tokens: int) -> list[Rates]:
        return [self, *sorted((tier for tier in self.tiers if input_tokens > tier.above), key=lambda tier: tier.above)]

    def bill(self, usage: Usage) -> int:
        return self._reached(usage.input)[-1].cost(usage)

    def bound(self, input_tokens: int, output_tokens: int) -> int:
        """The most that a call within these token counts can cost."""
        return max(rates.most(input_tokens, output_tokens) for rates in self._reached(input_tokens))


FREE = Price(input=0, output=0)
