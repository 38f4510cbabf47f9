"""The one reader of tables: cases and corpora come through it."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from redraft.contracts.base import digest, storable
from redraft.contracts.errors import BadInput
from redraft.readers.files import read_text


class SourceRow(NamedTuple):
    place: str
    """Such as `cases.jsonl:12`."""
    fields: dict[str, Any]


def read_rows(path: Path) -> list[SourceRow]:
    rows = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(path)), start=1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line, parse_constant=lambda _: None)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path}:{number}: this line is not JSON: {getattr(error, 'msg', error)}.") from None
        if not isinstance(fields, dict):
            raise BadInput(f"{path}:{number}: each line must be a JSON object.")
        rows.append(SourceRow(f"{path}:{number}", storable(fields)))
    if not rows:
        raise BadInput(f"{path}:1: the file has no rows.")
    return rows


def identified(rows: Iterable[SourceRow]) -> Iterator[tuple[str, SourceRow]]:
    """Each row with its id: its own, or else one derived from its content."""
    places: dict[str, str] = {}
    for row in rows:
        given = row.fields.get("id")
        if isinstance(given, dict | list):
            raise BadInput(f"{row.place}: `id` must be text or a number.")
        derived = given is None or given == ""
        name = digest(row.fields)[:10] if derived else str(given)
        if name in places and derived:
            raise BadInput(f"{row.place}: this row repeats {places[name]}. Remove it, or give each an `id`.")
        if name in places:
            raise BadInput(f"{row.place}: the id '{name}' is already used at {places[name]}.")
        places[name] = row.place
        yield name, row
