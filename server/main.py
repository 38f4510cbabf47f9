"""The home server's process."""

import asyncio
import signal
import sys
import time
from pathlib import Path

import duckdb
import uvicorn

from redraft.contracts.errors import BadInput
from redraft.ledger.home import REFUSED_TO_START, Home, Settings
from redraft.ledger.store import Ledger
from redraft.server.app import create_app, reap
from redraft.server.embedded import EmbeddedPrefect
from redraft.server.errands import Errands
from redraft.server.guard import Guard
from redraft.server.listening import listen
from redraft.server.writer import Writer


class HomeServer:
    def __init__(self, home: Home, ledger: Ledger) -> None:
        self._home = home
        self._writer = Writer(ledger)
        self._prefect = EmbeddedPrefect(home)
        self._idle_seconds = Settings.load().idle_minutes * 60
        self._busy_at = time.time()
        self._has_successor = False
        self._listener, address = listen(home.server_file)
        api = create_app(self._writer, self._prefect, Errands(home), self._retire_if_idle)
        app = Guard(api, address.secret, self._note_busy)
        config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=60, timeout_graceful_shutdown=5)
        self._server = uvicorn.Server(config)

    def _note_busy(self) -> None:
        self._busy_at = time.time()

    def _retire_if_idle(self) -> bool:
        if not self._writer.ledger.leases.runs():
            self._has_successor = self._server.should_exit = True
        return self._has_successor

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            await reap(self._writer)
            if self._writer.ledger.leases.runs():
                self._note_busy()
            idle = time.time() - max(self._busy_at, self._prefect.last_request())
            if idle > self._idle_seconds or not self._home.database.exists():
                self._server.should_exit = True

    async def serve(self) -> None:
        watcher = asyncio.create_task(self._watch())
        try:
            await self._server.serve([self._listener])
        finally:
            watcher.cancel()
            if not self._has_successor:
                self._prefect.stop()
            self._writer.close()


def main(home: Home) -> int:
    try:
        ledger = Ledger(home.database)
    except BadInput as error:
        print(error, file=sys.stderr)
        return REFUSED_TO_START
    except (duckdb.Error, OSError) as error:
        print(f"{home.database} cannot be opened: {error}", file=sys.stderr)
        return 1
    # uvicorn raises the signal again when it has stopped, which by default would skip closing the file.
    signal.signal(signal.SIGTERM, lambda *_: None)
    asyncio.run(HomeServer(home, ledger).serve())
    return 0


if __name__ == "__main__":
    sys.exit(main(Home(Path(sys.argv[1]))))
