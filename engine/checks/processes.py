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
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated

import psutil
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from redraft.contracts.base import Contract
from redraft.contracts.checks import Check
from redraft.contracts.errors import TrialFailed
from redraft.contracts.folders import writable
from redraft.contracts.models import VariableName
from redraft.ledger.processes import plain_environment
from redraft.providers.threads import in_thread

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


class Limits(Contract):
    env: dict[VariableName, str] = Field(default_factory=dict)
    """Variables to set. The suite is stored, so put no secret here."""
    timeout: PositiveFloat = 30
    """Seconds for the whole run."""
    memory_mb: PositiveInt = 2048
    output_kb: PositiveInt = 1024
    """For standard output and standard error together."""


class Subprocess(Limits, Check):
    """Runs in a new, empty folder. The limits contain accidents; they are not a security boundary."""

    copied: tuple[InnerPath, ...] = Field((), alias="files")
    """Files beside the suite to copy into the folder."""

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
    is_step: bool = False
    """It runs in the suite's folder, its standard output is its report, and it does not wait for a core."""
    secrets: Mapping[str, str] = field(default_factory=dict)
    """Further variables."""
    wanted: Sequence[str] = ()
    """Further files that it may write."""
    given: Mapping[str, str] = field(default_factory=dict)
    """The files of an output that is a folder. None takes the place of one of the check's own."""


@dataclass(frozen=True)
class Ended:
    status: int | None
    """None where it was stopped, and negative for a signal."""
    output: str
    overran: str | None
    """The limit that it passed, in words."""
    report: bytes | None
    written: Mapping[str, bytes | None] = field(default_factory=dict)
    seconds: float = 0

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

    def __init__(self, limits: Limits, process: "subprocess.Popen[bytes]", line: socket.socket) -> None:
        self._limits, self._process, self._line = limits, process, line.fileno()
        self._descendants: set[psutil.Process] = set()
        self.output, self.errors, self.said = bytearray(), bytearray(), bytearray()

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
        limits, began = self._limits, time.monotonic()
        measured, running = began, True
        with selectors.DefaultSelector() as selector:
            for pipe, gathered in ((self._process.stdout, self.output), (self._process.stderr, self.errors)):
                if pipe:
                    selector.register(pipe, selectors.EVENT_READ, gathered)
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
                if len(self.output) + len(self.errors) > limits.output_kb * 2**10:
                    return f"printed more than {limits.output_kb:,} KB"
                now = time.monotonic()
                if running and now - began > limits.timeout:
                    return f"did not finish within {limits.timeout:g} s"
                if running and now - measured >= _POLL_SECONDS:
                    measured = now
                    if self._memory_bytes() > limits.memory_mb * 2**20:
                        return f"used more than {limits.memory_mb:,} MB of memory"
        return "was abandoned"

    def end_all(self) -> None:
        # The leader is not reaped yet, so the group's id cannot have passed to another process.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for process in self._descendants:
            with suppress(psutil.Error):
                process.kill()


def _populate(scratch: Path, limits: Limits, folder: Path, program: Program) -> None:
    copied = limits.copied if isinstance(limits, Subprocess) else ()
    own = dict.fromkeys(filter(None, (*copied, *program.files, program.report)))
    files = {**writable(program.given, beside=own), **program.files}
    for name in (*copied, *files):
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
    for name in copied:
        shutil.copy(folder / name, scratch / name)
    for name, text in files.items():
        (scratch / name).write_bytes(text.encode(errors="replace"))


def _environment(limits: Limits, temporary: Path) -> dict[str, str]:
    plain = plain_environment()
    path = os.pathsep.join([plain.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    # A fixed hash seed, so that the order of a set cannot change a verdict.
    return plain | {"PATH": path, "TMPDIR": str(temporary), "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"} | limits.env


def _report(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_REPORT_BYTES else None


def _run(limits: Limits, folder: Path, program: Program, abandoned: threading.Event) -> Ended:
    with tempfile.TemporaryDirectory(prefix="redraft-", ignore_cleanup_errors=True) as name:
        temporary = Path(name).resolve()
        (scratch := temporary / "work").mkdir()
        _populate(scratch, limits, folder, program)
        began, (ours, theirs) = time.monotonic(), socket.socketpair()
        supervisor = [sys.executable, "-I", "-S", str(_SUPERVISOR), str(theirs.fileno()), str(limits.memory_mb * 2**20)]
        with (
            ours,
            theirs,
            (scratch / program.stdin if program.stdin else Path(os.devnull)).open("rb") as stdin,
            subprocess.Popen(
                [*supervisor, *program.words],
                cwd=folder if program.is_step else scratch,
                env={**_environment(limits, temporary), **program.secrets},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if program.is_step else subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            ) as process,
        ):
            theirs.close()
            watch = _Watch(limits, process, ours)
            try:
                overran = watch.until_it_ends(abandoned)
            finally:
                watch.end_all()
        said = dict(line.split(" ", 1) for line in watch.said.decode().splitlines())
        if "unstarted" in said or not (said or overran):
            why = said.get("unstarted") or (watch.errors or watch.output).decode(errors="replace")[-300:]
            raise TrialFailed(f"'{program.words[0]}' could not be started: {why}")
        # The folder's name differs each time, and would make each repair prompt a new request.
        output = watch.output.decode(errors="replace").replace(f"{scratch}/", "").replace(str(scratch), ".")
        status = int(said["status"]) if "status" in said and not overran else None
        if program.is_step:
            return Ended(status, watch.errors.decode(errors="replace") or output, overran, bytes(watch.output))
        written = {name: _report(scratch / name) for name in program.wanted}
        report = _report(scratch / program.report) if program.report else None
        return Ended(status, output, overran, report, written, time.monotonic() - began)


async def run_limited(limits: Limits, folder: Path, program: Program) -> Ended:
    """Raises TrialFailed where the program cannot be started."""
    if os.name != "posix":
        raise TrialFailed(f"running '{program.words[0]}' needs Linux or macOS")
    abandoned = threading.Event()
    try:
        run = partial(_run, limits, folder, program, abandoned)
        return await (in_thread(run) if program.is_step else asyncio.wrap_future(_POOL.submit(run)))
    except (OSError, ValueError) as error:
        raise TrialFailed(f"'{program.words[0]}' could not be started: {error}") from None
    finally:
        abandoned.set()
