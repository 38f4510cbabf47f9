"""What a step is told when it runs again. It holds notes and one old output, never findings or a history."""

from collections.abc import Sequence
from dataclasses import dataclass

from redraft.contracts.base import shorten
from redraft.contracts.candidate import StepOutput
from redraft.contracts.findings import RepairNote
from redraft.contracts.routes import RepairName

_MOST_NOTES = 12


@dataclass(frozen=True)
class Brief:
    repair: RepairName | None = None
    """None for a first run, and for a step that runs because its inputs changed."""
    notes: Sequence[RepairNote] = ()
    previous: StepOutput | None = None

    def problems(self) -> str:
        return "\n".join(list(dict.fromkeys(map(_line, self.notes)))[:_MOST_NOTES])

    def evidence(self) -> list[str]:
        return list(dict.fromkeys(note.evidence.text for note in self.notes if note.evidence and note.evidence.text))


def _line(note: RepairNote) -> str:
    if note.expected is None:
        return f"- {note.check} failed ({note.failure})."
    evidence = note.evidence
    where = f" in {evidence.path}" if evidence and evidence.path else ""
    line = f"- {note.check}{where}: expected {note.expected}; got: {note.observed}."
    if evidence and evidence.text and evidence.text not in (note.observed or ""):
        line += f' {"Missing" if evidence.kind == "absence" else "At fault"}: "{shorten(evidence.text, 300)}"'
    return line
