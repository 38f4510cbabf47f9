"""Commands for the money and the servers."""

from redraft.cli.terminal import AsJson, console, plain, print_json, say, table
from redraft.cli.upkeep import backup, prune
from redraft.contracts.errors import BadInput, RedraftError

_CALLS_SHOWN = 50
_TROUBLE = {
    "busy": "  is busy, and has not answered yet",
    "frozen": "  does not answer. `redraft down` ends it.",
}


def spend(
    run: str | None = None, /, *, reconcile: str | None = None, usd: float | None = None, as_json: AsJson = False
) -> None:
    """Show what was spent, and settle what is uncertain.

    Parameters
    ----------
    run
        Only this run. By default, the whole home.
    reconcile
        The id of an uncertain call, whose real cost is given by --usd.
    usd
        What the provider billed for that call.
    """
    from redraft.analysis.spend import SpendReport, spend_report
    from redraft.cli.summary_view import spend_text
    from redraft.contracts.money import dollars
    from redraft.ledger.client import HomeClient
    from redraft.ledger.recall import find_run
    from redraft.ledger.reconciling import reconcile_call

    if (reconcile is None) != (usd is None):
        raise BadInput("--reconcile CALL and --usd AMOUNT go together.")
    with HomeClient() as client:
        run = run and find_run(client, run)
        if reconcile is not None and usd is not None:
            reconcile_call(client, reconcile, usd)
            say(f"Call {reconcile} now counts as {dollars(usd)}.", stderr=True)
        report = spend_report(client, run) if client.exists else SpendReport()
    if as_json:
        print_json(report)
        return
    say(plain(spend_text(report), "bold"))
    figures = ("calls", "tokens", "spend")
    for headers, rows in (
        (("day (UTC)", "suite"), [((row.day, row.suite), row) for row in report.by_day]),
        (("role", "model"), [((row.role, row.model), row) for row in report.by_model]),
    ):
        if rows:
            say()
            cells = [(*keys, f"{row.calls:,}", f"{row.tokens:,}", row.text) for keys, row in rows]
            console().print(table((*headers, *figures), cells, right=figures))
    for title, calls in (
        ("Billed above the hold", report.over_hold),
        ("Uncertain, so charged at the hold", report.uncertain),
    ):
        if calls:
            more = f" (the first {_CALLS_SHOWN} of {len(calls):,}; --json has all)" * (len(calls) > _CALLS_SHOWN)
            say(plain(f"\n{title}{more}", "yellow"))
            lines = [(c.call, c.run, c.case, c.purpose, dollars(c.usd), c.error or "") for c in calls[:_CALLS_SHOWN]]
            console().print(table(("call", "run", "case", "purpose", "charged", "why"), lines, right=["charged"]))
    if report.uncertain:
        say(f"\nWith the provider's figure: redraft spend --reconcile {report.uncertain[0].call} --usd AMOUNT")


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


def up(*, as_json: AsJson = False) -> None:
    """Start the home server. With REDRAFT_LISTEN=HOST:PORT, other machines can reach it."""
    from redraft.ledger.client import HomeClient
    from redraft.ledger.home import Settings

    with HomeClient(Settings.load().home) as client:
        client.connect()
        client.rows("SELECT 1")  # it may have a process and not answer
    status(as_json=as_json)


def down() -> None:
    """Stop the home's servers. The next command starts them again."""
    from redraft.ledger.client import HomeClient
    from redraft.ledger.home import Address, Settings
    from redraft.ledger.watchdog import NoAnswer

    with HomeClient(Settings.load().home) as client:
        home, busy, patience = client.home, [], 20
        try:
            if Address.of_living(home.server_file):
                busy = client.rows("SELECT id FROM runs WHERE status = 'running'")
        except NoAnswer:
            say("The home server does not answer, so it is being ended.", stderr=True)
            patience = 3
        except RedraftError as error:  # no run can go on with such a ledger
            say(plain("Warning: ", "yellow"), str(error), stderr=True)
        if busy:
            raise BadInput(f"Run {busy[0]['id']} is using them. Let it end, or press Ctrl-C where it runs.")
        say("The servers have stopped." if home.stop_servers(patience) else "No server was up.")


TITLE = "Operate"
COMMANDS = (spend, status, up, down, backup, prune)
