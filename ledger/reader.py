"""Reading the ledger looks the same inside the server and through it."""

from collections.abc import Mapping
from typing import Any, Protocol

Row = dict[str, Any]
Parameters = Mapping[str, Any]


class Reader(Protocol):
    def rows(self, sql: str, parameters: Parameters | None = None) -> list[Row]:
        """One SELECT with `$name` parameters. JSON columns come as text, and times as ISO text in UTC."""
        ...
