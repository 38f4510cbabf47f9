from redraft.cli.options import AsJson
from redraft.cli.terminal import plain, print_json, say

_TROUBLE = {
    "busy": "  is busy, and has not answered yet",
    "frozen": "  does not answer. `redraft down` ends it.",
}


def status(*, as_json: AsJson = False) -> None:
    """Show where the home's servers listen, and the password of Prefect's UI."""
    from redraft.contracts.secrets import public_url
    from redraft.ledger.home import Address, Home, Settings
    from redraft.ledger.watchdog import condition_of

    settings = Settings.load()
    home = Home(settings.home)
    server, prefect = Address.of_living(home.server_file), Address.of_living(home.prefect_file)
    state, prefect_state = (condition_of(each) if each else "down" for each in (server, prefect))
    if settings.url:
        say(f"Commands use the home at {public_url(settings.url)} (REDRAFT_URL), and not this local one.", stderr=True)
    if as_json:
        print_json(
            {
                "home": home.folder,
                "server": server
                and {"url": server.url, "pid": server.process.pid, "token": server.secret, "state": state}
                | server.model_dump(include={"listen", "public_url"}, exclude_none=True),
                "prefect": prefect
                and {"url": prefect.url, "pid": prefect.process.pid, "password": prefect.login, "state": prefect_state},
            }
        )
        return
    say(f"Home     {home.folder}")
    say(f"Server   {server.url if server else 'down'}", plain(_TROUBLE.get(state, ""), "red"))
    if server and (others := [each for each in (server.listen, server.public_url) if each]):
        say(f"Others   {', '.join(others)}  token: see `redraft status --json`")
    where = f"{prefect.url}  password: {prefect.login}" if prefect else "down"
    say(f"Prefect  {where}", plain(_TROUBLE.get(prefect_state, ""), "red"))
