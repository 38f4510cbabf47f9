"""Plain lines on stderr, one for each thing that happens."""

import os
import sys
from contextlib import suppress
from datetime import UTC, datetime


def note(message: str, suite: str | None = None) -> None:
    # systemd's journal stamps lines itself.
    stamp = "" if "JOURNAL_STREAM" in os.environ else f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} "
    text = f"{suite}: {message}" if suite else message
    # Users' text must not forge a line or steer a terminal.
    line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    with suppress(OSError):  # a reader that has gone must not stop the schedules
        sys.stderr.write(f"{stamp}{line}\n")
        sys.stderr.flush()
