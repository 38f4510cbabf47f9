from pathlib import Path

from redraft.cli.terminal import print_json


def suite_schema() -> dict[str, object]:
    from redraft.contracts.suite import Suite

    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Suite.model_json_schema()}


def schema(suite: Path | None = None, /) -> None:
    """Print the JSON Schema of the suite file, for editors.

    Parameters
    ----------
    suite
        Include the keys of the kinds that this suite names as module:Class.
    """
    if suite:
        from redraft.readers.suite import read_suite

        read_suite(suite)
    print_json(suite_schema())
