"""When a suite runs unattended, and who is told when it goes wrong."""

import re
from datetime import datetime, timedelta
from operator import not_
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from redraft.contracts.base import Contract, listed
from redraft.contracts.errors import suggest
from redraft.contracts.models import VariableName

AlertKind = Literal["regression", "drift", "budget", "escalation", "failure"]

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d+) ?([smhdw]) ?"
_LONGEST_SECONDS = 90 * 86400  # Prefect plans 100 days ahead
_ANY_DAY = datetime(2024, 1, 1)


def _cron(text: str) -> str:
    fields = text.upper().split()
    if len(fields) != 5:
        raise ValueError("must have five fields: minute, hour, day of month, month and day of week, as in '0 6 * * *'")
    try:
        CronSim(text, _ANY_DAY)
    except CronSimError as error:
        raise ValueError(f"'{text}' has a {str(error).lower()}") from None
    day, weekday = fields[2], fields[4]
    if "W" in day or "L" in weekday or ("#" in weekday and "," in weekday):
        raise ValueError(f"'{text}' is beyond Prefect, which reads no `LW`, no `L` in a weekday and no `#` in a list")
    if "*" not in (day, weekday) and "*" in (day[0], weekday[0]):
        raise ValueError(f"'{text}' means one thing to cron and another to Prefect. Write `*` for one of the two days")
    return " ".join(fields)


def _seconds(text: str) -> int:
    return sum(int(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_PART, text))


def _interval(value: object) -> str:
    text = f"{value}s" if str(value).isdecimal() else str(value)
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"cannot be {value!r}. Write whole numbers of s, m, h, d or w, as in 15m or 1h30m")
    if not 0 < _seconds(text) <= _LONGEST_SECONDS:
        raise ValueError("must be from 1s to 90d")
    return text


def _timezone(name: str) -> str:
    known = available_timezones() - {"localtime", "Factory"}
    if name in known:
        return name
    by_city = [zone for zone in sorted(known) if zone.casefold().endswith(f"/{name.casefold().replace(' ', '_')}")]
    near = f"Did you mean '{by_city[0]}'?" if by_city else suggest(name, known)
    hint = f"{near} " if near.startswith("Did") else ""
    raise ValueError(f"'{name}' is not a time zone. {hint}Use an IANA name, such as Europe/Berlin")


class Schedule(Contract):
    """When `redraft serve`, or a worker after `redraft deploy`, runs the suite."""

    cron: Annotated[str, AfterValidator(_cron)] | None = None
    """Five fields, such as `0 6 * * MON-FRI`."""
    interval: Annotated[str, BeforeValidator(_interval, json_schema_input_type=str | int)] | None = None
    """Such as `15m`, `1h30m` or `1d`. A bare number is seconds."""
    timezone: Annotated[str, AfterValidator(_timezone)] = "UTC"
    """An IANA name, such as `Europe/Berlin`."""
    batch: bool = False
    """Use the providers' batch APIs, at half the price. The run looks in again every few minutes until it has ended."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("a schedule needs either `cron` or `interval`, and not both")
        return self

    @property
    def period(self) -> timedelta:
        return timedelta(seconds=_seconds(self.interval or ""))

    @property
    def anchor(self) -> datetime:
        """Intervals count from one fixed Monday's midnight, so that a restart does not move the ticks."""
        return datetime(2024, 1, 1, tzinfo=ZoneInfo(self.timezone))

    def __str__(self) -> str:
        words = CronSim(self.cron, _ANY_DAY).explain() if self.cron else f"every {self.interval}"
        return f"{words[0].lower()}{words[1:]} ({self.timezone})"


class Alert(Contract):
    kind: AlertKind
    message: str
    details: dict[str, Any]
    lines: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """Further lines for people, which follow the message."""


class OnRegression(Contract):
    """What a scheduled run goes on to when it has regressed. With no `model`, the causes are found at no cost."""

    model: str | None = None
    """The model that names the causes and rewrites the prompts. Nothing is applied without a person."""
    budget: PositiveFloat | None = None
    """USD for all that follows one regression. The caps for a day and a month count it too."""
    budget_tokens: PositiveInt | None = None
    prompts: Annotated[tuple[str, ...], BeforeValidator(listed, json_schema_input_type=list[str] | str)] = ()
    """The prompts to rewrite, such as `steps.reply.system`. Left out: all."""
    generations: PositiveInt = 8

    @model_validator(mode="after")
    def _has_a_budget_for_its_model(self) -> Self:
        if self.model and self.budget is self.budget_tokens is None:
            raise ValueError("with a `model`, it needs a `budget` or `budget_tokens` of its own")
        if not self.model and (keys := self.model_fields_set - {"model"}):
            raise ValueError(f"`{min(keys)}` has no effect without a `model`")
        return self


class Alerts(Contract):
    """Where a scheduled run, a deployed run or a service sends its alerts, besides Prefect's events."""

    webhook_env: VariableName
    """The environment variable that holds the webhook's address."""
    only: tuple[AlertKind, ...] = Field(default=get_args(AlertKind), min_length=1)
    """The kinds that the webhook is called for."""
