from redraft.cli.commands.status import status
from redraft.cli.options import AsJson


def up(*, as_json: AsJson = False) -> None:
    """Start the home server. With REDRAFT_LISTEN=HOST:PORT, other machines can reach it."""
    from redraft.ledger.client import HomeClient
    from redraft.ledger.home import Settings

    with HomeClient(Settings.load().home) as client:
        client.connect()
        client.rows("SELECT 1")  # it may have a process and not answer
    status(as_json=as_json)
