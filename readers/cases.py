"""Cases from a file, or from rows that a program gives."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from redraft.contracts.base import storable
from redraft.contracts.candidate import Case
from redraft.contracts.errors import BadInput
from redraft.readers.rows import SourceRow, identified, read_rows


def _cases(rows: Iterable[SourceRow]) -> list[Case]:
    return [Case(id=name, fields=row.fields) for name, row in identified(rows)]


def read_cases(path: Path) -> list[Case]:
    return _cases(read_rows(path))


def cases_of(rows: Iterable[Mapping[str, Any]]) -> list[Case]:
    given = []
    for number, row in enumerate(rows, start=1):
        try:
            given.append(SourceRow(f"case {number}", storable(json.loads(json.dumps(dict(row), allow_nan=False)))))
        except (TypeError, ValueError) as error:
            raise BadInput(f"case {number}: a case must be a mapping of JSON data: {error}.") from None
    if not given:
        raise BadInput("There are no cases.")
    return _cases(given)
