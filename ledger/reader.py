"""Reading the ledger looks the same inside the server and through it."""

from collections.abc import Mapping
from typing import Any, Protocol

Row = dict[str, Any]
Parameters = Mapping[str, Any]

MATRIX = "(spec ->> '$.variant.matrix')"
"""SQL on `runs`, as is `VARIANT`. Both are NULL outside a matrix."""
VARIANT = "(spec -> '$.variant.values')::VARCHAR"


class Reader(Protocol):
    def rows(self, sql: str, parameters: Parameters | None = None) -> list[Row]:
        """One SELECT with `$name` parameters. JSON columns come as text, and times as ISO text in UTC."""
        ...
