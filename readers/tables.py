"""Rows from a grid of cells: finding the header, and what below it is data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from redraft.contracts.base import counted, shorten
from redraft.contracts.errors import BadInput
from redraft.readers.names import SourceRow, Wanted, column_name

HEADER_WITHIN = 50


class Line(NamedTuple):
    place: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def reach(self) -> int:
        """Up to its last cell that is filled."""
        return max((column + 1 for column, cell in enumerate(self.cells) if cell.strip()), default=0)


def without_empty(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if "".join(line.cells).strip())


def header_index(top: Sequence[Line], wanted: Wanted) -> int:
    """The line that names most of the wanted fields. Failing that, the first that is as wide as the table."""
    found = [wanted.found_in(line.cells) for line in top]
    if most := max(found):
        return max((index for index, count in enumerate(found) if count == most), key=lambda index: top[index].reach)
    reaches = Counter(line.reach for line in top)
    usual = max(reaches, key=lambda reach: (reaches[reach], reach))
    several = min(2, max(line.filled for line in top if line.reach == usual))
    return next(index for index, line in enumerate(top) if line.reach >= usual and line.filled >= several)


def _columns(header: Line, wanted: Wanted) -> dict[int, str]:
    """A column without a header, such as the index that pandas writes, is left out."""
    columns: dict[int, str] = {}
    headers: dict[str, str] = {}
    for column, cell in enumerate(header.cells):
        if not (name := column_name(cell)):
            continue
        name = wanted.spelling(cell) or name
        if name in headers:
            raise BadInput(f"{header.place}: the columns '{headers[name]}' and '{cell}' have one name. Rename one.")
        columns[column], headers[name] = name, cell
    return columns


def table_rows(lines: Iterable[Line], wanted: Wanted) -> Iterator[SourceRow]:
    lines = without_empty(lines)
    if not (top := list(islice(lines, HEADER_WITHIN))):
        return
    at = header_index(top, wanted)
    header, columns = top[at], _columns(top[at], wanted)
    width = len(header.cells)
    for line in chain(top[at + 1 :], lines):
        cells = line.cells + [""] * (width - len(line.cells))
        if len(cells) > width and line.reach > width:
            raise BadInput(
                f"{line.place}: this row has {line.reach} cells and the header has {width}, so "
                f"'{shorten(cells[line.reach - 1], 40)}' has no column. Quote a cell that holds the separator."
            )
        if len(line.cells) < width and line.filled == 1 < len(columns) - 1:
            raise BadInput(
                f"{line.place}: this row has {counted(len(line.cells), 'cell')} and the header has {width}. "
                "Remove it if it is a note, or put quotes around a cell that holds a line break."
            )
        # Joining files repeats their header.
        if len(columns) == 1 or any(cells[at].lstrip("\ufeff") != header.cells[at] for at in columns):
            yield SourceRow(line.place, {name: cells[column] for column, name in columns.items()})
