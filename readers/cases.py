"""Cases from files of rows or of traces, or from rows that a program gives."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from redraft.contracts.base import storable
from redraft.contracts.candidate import Case
from redraft.contracts.errors import BadInput
from redraft.contracts.sources import TraceFormat
from redraft.readers.conversations import conversation_in
from redraft.readers.names import SourceRow, Wanted, folded
from redraft.readers.rows import NoRows, identified, read_rows
from redraft.readers.spans import holds_spans, traces_in
from redraft.readers.spool import spooled


def _imported(row: SourceRow, trace_format: TraceFormat | None, hidden: Collection[str]) -> dict[str, Any]:
    # What is made from a hidden field would show it under another name.
    secret = set(map(folded, hidden))
    visible = {name: value for name, value in row.fields.items() if folded(name) not in secret}
    found = conversation_in(visible, anywhere=trace_format in ("openai", "anthropic"))
    if found is None and trace_format in ("openai", "anthropic"):
        raise BadInput(
            f"{row.place}: `format` is {trace_format}, so this row needs one list of messages, each with a `role`, "
            f"that is not hidden. It has: {', '.join(row.fields)}."
        )
    return found or {}


def _cases(
    rows: Iterable[SourceRow], wanted: Collection[str], hidden: Collection[str], trace_format: TraceFormat | None
) -> Iterator[Case]:
    names = Wanted(wanted)
    secret = {folded(name): name for name in hidden}
    for name, row in identified(rows):
        for field in row.fields if secret else ():
            if field not in hidden and folded(field) in secret:
                raise BadInput(
                    f"{row.place}: '{field}' is another spelling of the hidden field '{secret[folded(field)]}', "
                    "and would not be hidden. Remove one, or rename it."
                )
        # An id that was empty or padded must not show in a template in place of the one that the case has.
        fields = row.fields | {"id": name} if str(row.fields.get("id", name)) != name else row.fields
        if trace_format != "plain" and (imported := _imported(row, trace_format, hidden)):
            if "conversation" in names:  # it would double the size of every case
                imported["conversation"] = imported["messages"]
            own = set(map(folded, fields))
            fields = fields | {names.spelling(key) or key: value for key, value in imported.items() if key not in own}
        yield Case(id=name, fields=fields)


def read_cases(
    *paths: Path, wanted: Collection[str] = (), hidden: Collection[str] = (), trace_format: TraceFormat | None = None
) -> Sequence[Case]:
    """Among several files some may be empty, as a log is just after it is rotated."""
    wanted = {*wanted, *hidden}
    rows: list[Sequence[SourceRow]] = []
    spans: list[Sequence[SourceRow]] = []
    for path in paths:
        try:
            found = read_rows(path, wanted)
        except NoRows:
            if path is paths[-1] and not (rows or spans):
                raise
            continue
        are_spans = trace_format == "otel" or (trace_format is None and any(map(holds_spans, found)))
        (spans if are_spans else rows).append(found)
    traces = map(Wanted(wanted).respelt, traces_in(chain(*spans)))
    return spooled(_cases(chain(*rows, traces), wanted, hidden, trace_format))


def cases_of(
    rows: Iterable[Mapping[str, Any]], wanted: Collection[str] = (), hidden: Collection[str] = ()
) -> Sequence[Case]:
    given = []
    for number, row in enumerate(rows, start=1):
        try:
            given.append(SourceRow(f"case {number}", storable(json.loads(json.dumps(dict(row), allow_nan=False)))))
        except (TypeError, ValueError) as error:
            raise BadInput(f"case {number}: a case must be a mapping of JSON data: {error}.") from None
    if not given:
        raise BadInput("There are no cases.")
    wanted = {*wanted, *hidden}
    return list(_cases(map(Wanted(wanted).respelt, given), wanted, hidden, None))
