"""Parquet, through DuckDB."""

import glob
from collections.abc import Iterator
from pathlib import Path

import duckdb

from redraft.contracts.errors import BadInput
from redraft.readers.files import require_row_count, require_size
from redraft.readers.names import SourceRow, Wanted
from redraft.readers.records import json_rows

_OFFLINE: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_PAGE = 2048


def parquet_rows(path: Path, wanted: Wanted) -> Iterator[SourceRow]:
    name = [glob.escape(str(path.resolve()))]
    try:
        with duckdb.connect(config=_OFFLINE) as database:
            database.execute("SET TimeZone = 'UTC'")
            ((count,),) = database.execute("SELECT num_rows FROM parquet_file_metadata(?)", name).fetchall()
            require_row_count(path, count)
            database.execute(
                "SELECT to_json(whole_row) FROM read_parquet(?, hive_partitioning = false) whole_row", name
            )
            number = size = 0
            while page := database.fetchmany(_PAGE):
                for (text,) in page:
                    number, size = number + 1, size + len(text)
                    require_size(path, size)
                    (row,) = json_rows(text, path, wanted, may_be_wrapped=False)
                    yield SourceRow(f"{path} (row {number})", row.fields)
    except duckdb.Error as error:
        raise BadInput(f"{path}: this cannot be read as Parquet: {str(error).splitlines()[0]}") from None
