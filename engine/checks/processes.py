"""Running a program in a folder of its own, within limits. They contain accidents, and are no security boundary."""

import asyncio
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated

import psutil
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from redraft.contracts.checks import Check
from redraft.contracts.errors import TrialFailed
from redraft.contracts.models import VariableName
from redraft.ledger.processes import plain_environment

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_POLL_SECONDS = 0.2
_LARGEST_REPORT_BYTES = 32 * 2**20
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# One program to a core, so that waiting for a core does not count against a time limit.
_POOL = ThreadPoolExecutor(CORES, thread_name_prefix="checked program")


def _stays_inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or name.startswith("~"):
        raise ValueError("must be a relative path without `..`")
    return str(path)


InnerPath = Annotated[str, AfterValidator(_stays_inside)]


class Subprocess(Check):
    """Runs in a new, empty folder. The limits contain accidents; they are not a security boundary."""

    copied: tuple[InnerPath, ...] = Field((), alias="files")
    """Files beside the suite to copy into the folder."""
    env: dict[VariableName, str] = Field(default_factory=dict)
    """Variables to set. The suite is stored, so put no secret here."""
    timeout: PositiveFloat = 30
    """Seconds for the whole run."""
    memory_mb: PositiveInt = 2048
    output_kb: PositiveInt = 1024
    """For standard output and standard error together."""

    def files(self) -> tuple[str, ...]:
        return (*super().files(), *self.copied)

    def load(self, folder: Path) -> Path:
        return folder


@dataclass(frozen=True)
class Program:
    words: Sequence[str]
    files: Mapping[str, str]
    """Their text, by name. The check's own `files` are copied in as well."""
    stdin: str | None = None
    """One of the files."""
    report: str | None = None
    """A file that it should write."""


@dataclass(frozen=True)
class Ended:
    status: int | None
    """None where it was stopped, and negative for a signal."""
    output: str
    overran: str | None
    """The limit that it passed, in words."""
    report: bytes | None

    @property
    def how(self) -> str:
        if self.overran or self.status is None:
            return self.overran or "was killed"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"

    def tail(self, characters: int = 500) -> str:
        text = self.output.strip()
        return text if len(text) <= characters else "…" + text[-characters:]


class _Watch:
    """Gathers a program's output until it ends or exceeds a limit."""

    def __init__(self, check: Subprocess, process: "subprocess.Popen[bytes]", line: socket.socket) -> None:
        assert process.stdout
        self._check, self._process = check, process
        self._pipe, self._line = process.stdout.fileno(), line.fileno()
        self._descendants: set[psutil.Process] = set()
        self.output, self.said = bytearray(), bytearray()

    def _memory_bytes(self) -> int:
        total = 0
        with suppress(psutil.Error):
            self._descendants.update(psutil.Process(self._process.pid).children(recursive=True))
        self._descendants = {process for process in self._descendants if process.is_running()}
        for process in self._descendants:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def until_it_ends(self, abandoned: threading.Event) -> str | None:
        check, began = self._check, time.monotonic()
        measured, running = began, True
        with selectors.DefaultSelector() as selector:
            selector.register(self._pipe, selectors.EVENT_READ, self.output)
            selector.register(self._line, selectors.EVENT_READ, self.said)
            while not abandoned.is_set():
                # Once it has ended, take only what is there: a process that left the group may hold the pipe open.
                ready = selector.select(_POLL_SECONDS if running else 0)
                if not (ready or running):
                    return None
                for key, _ in ready:
                    key.data.extend(chunk := os.read(key.fd, 2**16))
                    if not chunk:
                        selector.unregister(key.fd)
                        running = running and key.fd != self._line
                if len(self.output) > check.output_kb * 2**10:
                    return f"printed more than {check.output_kb:,} KB"
                now = time.monotonic()
                if running and now - began > check.timeout:
                    return f"did not finish within {check.timeout:g} s"
                if running and now - measured >= _POLL_SECONDS:
                    measured = now
                    if self._memory_bytes() > check.memory_mb * 2**20:
                        return f"used more than {check.memory_mb:,} MB of memory"
        return "was abandoned"

    def end_all(self) -> None:
        # The leader is not reaped yet, so the group's id cannot have passed to another process.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for process in self._descendants:
            with suppress(psutil.Error):
                process.kill()


def _populate(scratch: Path, check: Subprocess, folder: Path, program: Program) -> None:
    for name in (*check.copied, *program.files):
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
    for name in check.copied:
        shutil.copy(folder / name, scratch / name)
    for name, text in program.files.items():
        (scratch / name).write_bytes(text.encode(errors="replace"))


def _environment(check: Subprocess, temporary: Path) -> dict[str, str]:
    plain = plain_environment()
    path = os.pathsep.join([plain.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    # A fixed hash seed, so that the order of a set cannot change a verdict.
    return plain | {"PATH": path, "TMPDIR": str(temporary), "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"} | check.env


def _report(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_REPORT_BYTES else None


def _run(check: Subprocess, folder: Path, program: Program, abandoned: threading.Event) -> Ended:
    with tempfile.TemporaryDirectory(prefix="redraft-", ignore_cleanup_errors=True) as name:
        temporary = Path(name).resolve()
        (scratch := temporary / "work").mkdir()
        _populate(scratch, check, folder, program)
        ours, theirs = socket.socketpair()
        supervisor = [sys.executable, "-I", "-S", str(_SUPERVISOR), str(theirs.fileno()), str(check.memory_mb * 2**20)]
        with (
            ours,
            theirs,
            (scratch / program.stdin if program.stdin else Path(os.devnull)).open("rb") as stdin,
            subprocess.Popen(
                [*supervisor, *program.words],
                cwd=scratch,
                env=_environment(check, temporary),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            ) as process,
        ):
            theirs.close()
            watch = _Watch(check, process, ours)
            try:
                overran = watch.until_it_ends(abandoned)
            finally:
                watch.end_all()
        said = dict(line.split(" ", 1) for line in watch.said.decode().splitlines())
        if "unstarted" in said or not (said or overran):
            why = said.get("unstarted") or watch.output.decode(errors="replace")[-300:]
            raise TrialFailed(f"'{program.words[0]}' could not be started: {why}")
        # The folder's name differs each time, and would make each repair prompt a new request.
        output = watch.output.decode(errors="replace").replace(f"{scratch}/", "").replace(str(scratch), ".")
        status = int(said["status"]) if "status" in said and not overran else None
        return Ended(status, output, overran, _report(scratch / program.report) if program.report else None)


async def run_limited(check: Subprocess, folder: Path, program: Program) -> Ended:
    """Raises TrialFailed where the program cannot be started."""
    if os.name != "posix":
        raise TrialFailed(f"a {check.kind} check needs Linux or macOS")
    abandoned = threading.Event()
    try:
        return await asyncio.wrap_future(_POOL.submit(_run, check, folder, program, abandoned))
    except (OSError, ValueError) as error:
        raise TrialFailed(f"'{program.words[0]}' could not be started: {error}") from None
    finally:
        abandoned.set()
