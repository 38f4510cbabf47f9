from redraft.cli.options import AsJson
from redraft.cli.terminal import console, print_json, say, table


def sql(query: str, /, *, as_json: AsJson = False) -> None:
    """Run one read-only query on the ledger. Try "SHOW TABLES".

    Parameters
    ----------
    query
        A SELECT in DuckDB's SQL.
    """
    from redraft.contracts.templates import as_text
    from redraft.ledger.client import HomeClient

    with HomeClient() as client:
        rows = client.rows(query)
    if as_json:
        print_json(rows)
    elif not rows:
        say("No rows.")
    else:
        console().print(table(list(rows[0]), [list(map(as_text, row.values())) for row in rows]))
