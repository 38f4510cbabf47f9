"""A copy of the ledger as of one moment, made while it is being written."""

import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import duckdb

from redraft.contracts.errors import HomeUnavailable
from redraft.ledger.operations import EndLease
from redraft.ledger.schema import another_connection, snapshot_files
from redraft.ledger.store import Ledger

# There is one path that DuckDB may write it to.
_ONE_AT_A_TIME = threading.Lock()
_SPARE_BYTES = 64 * 2**20


def take_snapshot(database: Path) -> BinaryIO:
    """It is gone once it is closed. Only the process that owns the ledger can take one."""
    copy, *_ = files = snapshot_files(database)
    needed = database.stat().st_size + _SPARE_BYTES
    with _ONE_AT_A_TIME:
        try:
            for left_behind in files:
                left_behind.unlink(missing_ok=True)
            if shutil.disk_usage(database.parent).free < needed:
                raise HomeUnavailable(
                    f"A backup needs {needed // 2**20:,} MB free in {database.parent} while it is made."
                )
            _copy(database, copy)
            _interrupt_runs(copy)
            return copy.open("rb")
        except (duckdb.Error, OSError) as error:
            raise HomeUnavailable(f"The ledger could not be copied: {error}") from None
        finally:
            for file in files:
                with suppress(OSError):  # Windows keeps an open file, until the next snapshot
                    file.unlink()


def _interrupt_runs(copy: Path) -> None:
    """Their processes go on in the original, and must not seem to hold the copy."""
    ledger = Ledger(copy)
    try:
        for lease in [lease for run in ledger.leases.runs() for lease in ledger.leases.of_run(run)]:
            ledger.perform(EndLease(lease=lease, status="interrupted", reason="it was running when it was backed up"))
    finally:
        ledger.database.close()


def _copy(database: Path, copy: Path) -> None:
    """One transaction reads it all, so no writer waits and no commit is half in it."""
    with another_connection(database) as connection:
        name = connection.execute("SELECT current_database()").fetchall()[0][0]
        quoted = str(copy).replace("'", "''")
        connection.execute(f"ATTACH '{quoted}' AS snapshot")
        try:
            connection.execute(f'COPY FROM DATABASE "{name}" TO snapshot')
            connection.execute("CHECKPOINT snapshot")
        finally:
            connection.execute("DETACH snapshot")
