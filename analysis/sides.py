"""One side of a comparison: a stored run, or a JSONL export of one."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from redraft.analysis.counting import WORKING_KINDS, begun
from redraft.analysis.rates import Tally, TrialRate
from redraft.analysis.summary import RunSummary, summary
from redraft.contracts.errors import BadInput
from redraft.contracts.records import RunSpec
from redraft.contracts.trial import Outcome
from redraft.ledger.reader import Reader
from redraft.ledger.recall import stored_spec


class CaseCounts(NamedTuple):
    """Of the trials that reached a result of their own."""

    passed: int
    at_once: int
    trials: int
    unit: str
    content: str | None = None
    """A hash of the case's fields."""


@dataclass(frozen=True)
class Side:
    name: str
    complete: bool
    pass_rate: TrialRate
    cases: dict[str, CaseCounts]
    run: RunSummary | None = None
    spec: RunSpec | None = None


class _ExportedTrial(BaseModel):
    case: str
    trial: int
    outcome: Outcome
    repairs: list[str] = []


def stored_side(reader: Reader, run: str) -> Side:
    figures = summary(reader, run)
    if figures.kind not in WORKING_KINDS:
        raise BadInput(f"Run {run} is of kind '{figures.kind}': it was made to measure, and cannot be compared.")
    rows = reader.rows(
        "SELECT [case_id, any_value(unit), hash(any_value(fields))::VARCHAR] AS names, "
        "[count(*) FILTER (accepted), count(*) FILTER (at_once), count(*)] AS counts "
        f"FROM ({begun()}) WHERE decided GROUP BY case_id, position ORDER BY position",
        {"run": run},
    )
    cases = {row["names"][0]: CaseCounts(*row["counts"], *row["names"][1:]) for row in rows}
    return Side(run, figures.status == "finished", figures.pass_rate, cases, figures, stored_spec(reader, run))


def _exported_trials(path: Path) -> list[_ExportedTrial]:
    trials: dict[tuple[str, int], _ExportedTrial] = {}
    hint = "It should be the output of `redraft export RUN`."
    try:
        lines = path.read_bytes().split(b"\n")
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            trial = _ExportedTrial.model_validate(json.loads(line))
        except ValidationError as error:
            problem = error.errors()[0]
            place = f"`{problem['loc'][0]}`: {problem['msg']}" if problem["loc"] else "this is not an object"
            raise BadInput(f"{path}:{number}: {place}. {hint}") from None
        except ValueError:
            raise BadInput(f"{path}:{number}: this line is not JSON. {hint}") from None
        if trials.setdefault((trial.case, trial.trial), trial) is not trial:
            raise BadInput(f"{path}:{number}: trial {trial.trial} of case '{trial.case}' is here twice. {hint}")
    if not trials:
        raise BadInput(f"{path} has no trials. {hint}")
    return list(trials.values())


def exported_side(path: Path) -> Side:
    trials = _exported_trials(path)
    outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for trial in trials:
        if trial.outcome != "not_run":
            outcomes[trial.case][trial.outcome] += 1
    at_once = Counter(trial.case for trial in trials if trial.outcome == "accepted" and not trial.repairs)
    cases = {
        case: CaseCounts(counts["accepted"], at_once[case], decided, f"case {case}")
        for case, counts in outcomes.items()
        if (decided := counts.total() - counts["error"])
    }
    errors = sum(trial.outcome == "error" for trial in trials)
    rate = Tally.of(((counts["accepted"], counts.total()) for counts in outcomes.values()), errors).rate()
    return Side(str(path), not errors and rate.n == len(trials), rate, cases)
