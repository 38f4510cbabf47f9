"""What was spent, on what, and what is still in doubt."""

from datetime import date, datetime

from redraft.contracts.base import Contract
from redraft.ledger.reader import Reader

SPEND_COLUMNS = """
    coalesce(sum(nanousd), 0) / 1e9 AS usd,
    coalesce(sum(nanousd) FILTER (state = 'uncertain'), 0) / 1e9 AS uncertain_usd,
    coalesce(sum(held_nanousd) FILTER (state = 'held'), 0) / 1e9 AS held_usd,
    count(*) FILTER (state IN ('settled', 'uncertain', 'reconciled') AND role != 'code') AS calls,
    coalesce(sum(tokens), 0) AS tokens,
    count(*) FILTER (state = 'uncertain' AND role != 'code') AS uncertain_calls,
    count(*) FILTER (state = 'released') AS released_calls,
    count(*) FILTER (state = 'cached') AS cached_calls,
    count(*) FILTER (over_hold) AS over_hold_calls
"""


class Spend(Contract):
    usd: float = 0
    """Includes `uncertain_usd`."""
    uncertain_usd: float = 0
    held_usd: float = 0
    calls: int = 0
    """Those that were billed, or may have been."""
    tokens: int = 0
    uncertain_calls: int = 0
    released_calls: int = 0
    """Never sent, or answered with an error status."""
    cached_calls: int = 0
    over_hold_calls: int = 0


class DaySpend(Spend):
    day: date
    suite: str


class ModelSpend(Spend):
    role: str
    model: str


class FlaggedCall(Contract):
    call: str
    run: str
    case: str
    purpose: str
    model: str
    usd: float
    held_usd: float
    error: str | None
    created_at: datetime


class SpendReport(Spend):
    by_day: tuple[DaySpend, ...] = ()
    by_model: tuple[ModelSpend, ...] = ()
    uncertain: tuple[FlaggedCall, ...] = ()
    over_hold: tuple[FlaggedCall, ...] = ()


def spend_report(reader: Reader, run: str | None = None) -> SpendReport:
    """Of one run, or of the whole home."""
    scope, names = ("calls.run = $run", {"run": run}) if run else ("true", {})

    def grouped(keys: str, order: str) -> list[dict[str, object]]:
        return reader.rows(
            f"SELECT {keys}, {SPEND_COLUMNS} FROM calls WHERE {scope} GROUP BY ALL ORDER BY {order}", names
        )

    def flagged(condition: str) -> list[dict[str, object]]:
        return reader.rows(
            'SELECT call, calls.run, case_id AS "case", purpose, model, nanousd / 1e9 AS usd, '
            "held_nanousd / 1e9 AS held_usd, error, created_at FROM calls JOIN trials USING (run, seq) "
            f"WHERE {scope} AND {condition} ORDER BY created_at",
            names,
        )

    return SpendReport.model_validate(
        {
            **reader.rows(f"SELECT {SPEND_COLUMNS} FROM calls WHERE {scope}", names)[0],
            "by_day": grouped("day, suite", "day DESC, suite"),
            "by_model": grouped("role, model", "usd DESC, role, model"),
            "uncertain": flagged("state = 'uncertain' AND role != 'code'"),
            "over_hold": flagged("over_hold"),
        }
    )
