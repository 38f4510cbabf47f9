"""The numbered formats of a home's file."""

from importlib.resources import files


def migrations() -> list[str]:
    """The script at position N takes a file from version N to N + 1. A released script never changes."""
    scripts = sorted(files("redraft.ledger").joinpath("migrations").iterdir(), key=lambda script: script.name)
    return [script.read_text(encoding="utf-8") for script in scripts if script.name.endswith(".sql")]
