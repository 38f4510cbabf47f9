"""The seam: a provider takes a request and returns a reply, or raises a CallFault."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

from redraft.contracts.base import shorten
from redraft.contracts.models import Model, Reply, Request
from redraft.contracts.money import Usage
from redraft.tasks.providers.faults import Adjusted, Rejected, Unavailable
from redraft.tasks.providers.web import Web

_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)
NOT_TAKEN = re.compile(
    r"unsupported|not support|unrecogni[sz]ed|unknown|unexpected|not (?:allowed|permitted|available)|unavailable|"
    r"extra|deprecated|only the default|invalid (?:schema|param)|must be one of|instead",
    re.IGNORECASE,
)


class Provider(Protocol):
    async def complete(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...


def counts(usage: Any, *keys: str) -> int:
    """A count in a provider's usage, where any level may be missing or null."""
    for key in keys:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 2**32 else 0


class WebProvider(ABC):
    dispensable: ClassVar[tuple[str, ...]]
    """Fields that a request can do without, where a server refuses them."""

    def __init__(self, model: Model, key: str | None, web: Web, warn: Callable[[str], None]) -> None:
        self.model = model
        self.key = key
        self._web = web
        self._warn = warn
        self._refused: set[str] = set()

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def headers(self) -> dict[str, str]: ...

    @abstractmethod
    def body(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def usage(self, usage: Mapping[str, Any]) -> Usage | None: ...

    @abstractmethod
    def reply(self, answer: Mapping[str, Any], usage: Usage | None) -> Reply: ...

    def adapt(self, sent: Mapping[str, Any], complaint: str) -> bool:
        """Whether the complaint was about a field that the next request will leave out."""
        for name in self.dispensable:
            if name in sent and name in complaint:
                self._refused.add(name)
                self._warn(f"{self.model.model} does not take `{name}`, so it is left out of its requests.")
                return True
        return False

    async def complete(self, request: Request) -> Reply:
        body = self.body(request) | self.model.params
        body = {name: value for name, value in body.items() if value is not None and name not in self._refused}
        try:
            answer = await self._web.post_json(self.url, self.headers(), body)
        except Rejected as fault:
            if self.adapt(body, str(fault)):
                raise Adjusted(str(fault), maybe_billed=fault.maybe_billed) from None
            raise
        usage = self.usage(answer["usage"]) if isinstance(answer.get("usage"), dict) else None
        try:
            return self.reply(answer, usage)
        except _MALFORMED:
            message = f"the reply holds no message: {shorten(str(answer))}"
            raise Unavailable(message, maybe_billed=True, usage=usage) from None

    async def close(self) -> None:
        await self._web.close()
