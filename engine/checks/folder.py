"""The check that every output of a step with `folder: true` must pass."""

from redraft.contracts.base import counted, shorten
from redraft.contracts.checks import Check, Subject
from redraft.contracts.findings import Evidence, Observation
from redraft.contracts.folders import FORMAT, unwritable


class IsFolder(Check):
    failure: str = "schema_violation"

    def evaluate(self, subject: Subject) -> list[Observation]:
        if not (files := subject.output.files):
            return [self.demand("one or more files").missed("no file", Evidence.absent("any file"), [FORMAT])]
        demand = self.demand("relative paths that stay inside the folder")
        faults = [
            demand.missed(f"the path {shorten(name)!r}, and {why}", Evidence(kind="span", text=shorten(name)))
            for name, why in unwritable(files).items()
        ]
        return faults or [demand.met(counted(len(files), "file"), None)]
