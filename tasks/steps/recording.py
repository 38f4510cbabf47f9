"""Users' functions and services go through the ledger as models do, so that a resume does not run them again."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from redraft.contracts.base import storable
from redraft.contracts.errors import TrialFailed
from redraft.contracts.models import Reply
from redraft.contracts.money import Amount, to_nano
from redraft.tasks.calls import Call
from redraft.tasks.endpoints import Endpoint


def as_json_data(value: Any) -> Any:
    try:
        return json.loads(json.dumps(to_jsonable_python(storable(value), inf_nan_mode="null"), allow_nan=False))
    except (PydanticSerializationError, ValueError) as error:
        raise TrialFailed(f"it returned something that is not JSON data: {error}") from None


def fixed_price_call(
    endpoint: Endpoint,
    purpose: str,
    request: Any,
    work: Callable[[], Awaitable[Any]],
    *,
    usd: float | None,
    repeatable: bool,
    read: Callable[[Any], Any] = lambda value: value,
    in_process: bool = True,
    was_blind: Callable[[], bool] = lambda: False,
) -> Call[Any]:
    """`work` gives JSON data, which `read` turns into the result."""
    price = Amount(to_nano(usd or 0), 0)

    async def send() -> Reply:
        return Reply(text=json.dumps(await work(), ensure_ascii=False), blind=was_blind())

    def result(reply: Reply) -> Any:
        value = read(json.loads(reply.text))
        return value.model_copy(update={"blind": True}) if reply.blind else value

    return Call(
        endpoint=endpoint,
        purpose=purpose,
        role="code" if in_process and not usd else "tool",
        request=json.dumps(request, ensure_ascii=False),
        fingerprint=[endpoint.lane.name, request],
        hold=price,
        send=send,
        bill=lambda _: price,
        read=result,
        once=not repeatable,
        # The request does not show whether the code or the service behind it has changed.
        cacheable=False,
        takes_slot=not in_process,
    )
