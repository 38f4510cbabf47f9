"""Keeping the home's servers up for as long as `serve` is."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redraft.contracts.errors import RedraftError
from redraft.deployments.journal import note
from redraft.flows.prefect_server import uses_embedded
from redraft.ledger.client import HomeClient
from redraft.ledger.home import Address, Settings


def keep_up(client: HomeClient) -> None:
    """A request keeps a server from leaving when idle, and brings back one that has died."""
    client.rows("SELECT 1")
    if uses_embedded():
        client.start_prefect(wait=False)


@contextmanager
def holding_servers(client: HomeClient) -> Iterator[None]:
    """Servers that were up before, or that a run is using, are left to leave by themselves."""
    home = client.home
    is_ours = not (Settings.load().url or Address.of_living(home.server_file))
    try:
        note(f"Redraft's UI: {client.page_url('/')}")
        keep_up(client)
        yield
    finally:
        with suppress(RedraftError):
            if is_ours and client.exists and not client.rows("SELECT id FROM runs WHERE status = 'running'"):
                home.stop_servers()
