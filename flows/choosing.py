"""Which cases a run takes."""

from pathlib import Path

from redraft.contracts.candidate import Case
from redraft.contracts.errors import Problem
from redraft.readers.cases import read_cases
from redraft.readers.suite import LoadedSuite


def suite_cases(loaded: LoadedSuite, instead: str | Path | None = None) -> list[Case]:
    """The suite's own, or those in the file that the command line names."""
    if instead is not None:
        return read_cases(Path(instead))
    name = loaded.suite.cases
    if name is None:
        loaded.refuse([Problem((), "`cases` is missing. Name a file there, or give one with --cases.")])
    assert name is not None
    with loaded.blaming(("cases",)):
        return read_cases(loaded.path(name))
