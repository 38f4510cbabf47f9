"""A trial as `explain` sees it: whether it failed, what was found in it, and which tools it called."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from redraft.analysis.rates import Stage
from redraft.analysis.shared_sql import begun
from redraft.contracts.base import digest
from redraft.contracts.candidate import Case, StepOutput
from redraft.contracts.feedback import id_of_trial
from redraft.contracts.findings import Evaluation, Finding
from redraft.experiments.explain.report import TrialRef
from redraft.ledger.reader import Reader, Row
from redraft.ledger.recall import in_parts

State = Literal["passed", "failed", "undecided", "error", "unfinished"]

_AMONG = "run = $run AND seq IN (SELECT unnest($seqs::JSON::INTEGER[]))"
_TRIALS = f"""
    SELECT seq, case_id, trial, fields, removed, unit, t.holdout, t.detail, accepted, at_once, error, decided, reason,
        kept, r.round, evaluation, action, good, coalesce(rated.note, reviewed.note) AS note,
        if(contains(outputs::VARCHAR, '"calls":['), [
            [json_extract_string(made, '$.name'), json_extract_string(made, '$.failed'),
                json_extract_string(made, '$.result')[:40]]
            FOR made IN json_extract(outputs, '$.*.calls[*]')
        ], NULL) AS calls
    FROM ({begun(_AMONG)}) t JOIN (SELECT seq, reason FROM trials WHERE {_AMONG}) USING (seq)
    LEFT JOIN (SELECT seq AS of, round, evaluation, outputs FROM rounds WHERE {_AMONG}) r
        ON r.of = seq AND r.round = if($first, 1, kept)
    LEFT JOIN (SELECT seq, action, note FROM reviewed WHERE {_AMONG}) reviewed USING (seq)
    LEFT JOIN (SELECT seq, good, note FROM rated WHERE {_AMONG}) rated USING (seq)
    ORDER BY position, trial
"""
# OpenAI's message form has no flag for a call that failed, so logs say it in the result.
_ERROR_RESULT = re.compile(r'\W*(error|exception|traceback)\b(?!"?: ?(null|false|""))', re.IGNORECASE)
_TOOL_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}", re.ASCII)
_OUTPUTS_AT_A_TIME = 500


def is_error_result(result: str | None) -> bool:
    return bool(result and _ERROR_RESULT.match(result))


def is_tool_name(name: str | None) -> bool:
    """Whether a name is safe to put in a suite or a notification. A model can call a tool by any text."""
    return bool(name and _TOOL_NAME.fullmatch(name))


class Call(NamedTuple):
    tool: str
    went_wrong: bool


class Defect(NamedTuple):
    finding: Finding
    is_held_out: bool


@dataclass(eq=False)
class GradedTrial:
    """One trial, with the verdicts on the candidate that is explained."""

    run: str
    seq: int
    case: Case
    trial: int
    unit: str
    """Its cluster, or else its case. The trials of one unit are not independent."""
    round: int | None
    reason: str | None
    detail: str | None
    is_removed: bool
    calls: tuple[Call, ...] | None
    """Its tool calls, or None if it has no record of any."""
    state: State = "unfinished"
    passed_loop: bool = False
    is_right: bool | None = None
    """What `holdout` or a person said of the answer. It is None if neither said anything."""
    faulted_by: Literal["reviewer", "user"] | None = None
    note: str | None = None
    defects: list[Defect] = field(default_factory=list)
    """The hard findings that were decided."""
    fails: dict[str, bool] = field(default_factory=dict)
    """Whether it failed each check or criterion of the loop that gave a verdict."""
    soft_failures: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        return id_of_trial(self.run, self.seq)

    @property
    def is_decided(self) -> bool:
        return self.state in ("passed", "failed")

    def ref(self, quote: str | None = None) -> TrialRef:
        return TrialRef(run=self.run, seq=self.seq, case=self.case.id, trial=self.trial, quote=quote)


def _calls(made: list[list[str]] | None) -> tuple[Call, ...] | None:
    if made is None:
        return None
    return tuple(Call(name, flag == "true" or is_error_result(text)) for name, flag, text in made if is_tool_name(name))


def _add_verdicts(trial: GradedTrial, evaluation: Evaluation, is_held_out: bool) -> None:
    unknown = {verdict.check for verdict in evaluation.verdicts if verdict.status == "unknown"}
    findings = [each for each in evaluation.findings if each.check not in unknown]
    defects = [each for each in findings if not each.soft and (trial.reason != "unsure" or each.confidence == "high")]
    trial.defects += [Defect(each, is_held_out) for each in defects]
    if not is_held_out:
        trial.fails = {each.check: each.status == "fail" for each in evaluation.verdicts if each.check not in unknown}
        trial.soft_failures = tuple(dict.fromkeys(each.check for each in findings if each.soft))
    elif defects or (evaluation.valid and any(not verdict.soft for verdict in evaluation.verdicts)):
        trial.is_right = not defects


def _graded(run: str, row: Row, case: Case, stage: Stage) -> GradedTrial:
    trial = GradedTrial(
        run=run,
        seq=row["seq"],
        case=case,
        trial=row["trial"],
        unit=row["unit"],
        round=row["round"],
        reason=row["reason"],
        detail=row["detail"],
        is_removed=bool(row["removed"]),
        calls=_calls(row["calls"]),
    )
    if not row["decided"]:
        trial.state = "error" if row["error"] else "unfinished"
        return trial
    # Held-out evaluators and people saw only the candidate that was kept.
    is_kept = row["round"] == row["kept"]
    loop = Evaluation.model_validate_json(row["evaluation"]) if row["evaluation"] else None
    held_out = Evaluation.model_validate_json(row["holdout"]) if row["holdout"] and is_kept else None
    for evaluation, is_held_out in ((loop, False), (held_out, True)):
        if evaluation:
            _add_verdicts(trial, evaluation, is_held_out)
    passed = row["at_once"] if stage == "first-pass" else row["accepted"]
    trial.passed_loop = passed or bool(held_out and not held_out.after_failure)
    if is_kept and (row["action"] not in (None, "accept") or row["good"] is False):
        trial.faulted_by = "user" if row["good"] is False else "reviewer"
        trial.is_right, trial.note = False, row["note"]
    elif is_kept and trial.is_right is None and (row["action"] or row["good"]):
        trial.is_right = True
    if trial.defects or trial.faulted_by:
        trial.state = "failed"
    elif passed:
        trial.state = "passed"
    else:
        was_unsure = any(each and not each.valid for each in (loop, held_out))
        trial.state = "undecided" if was_unsure else "failed"
    return trial


def graded_trials(reader: Reader, run: str, sizes: Mapping[int, int], stage: Stage) -> Iterator[GradedTrial]:
    """Those of a run's trials that have begun. `sizes` gives the size of each one's case, by the trial's `seq`."""
    cases: dict[str, Case] = {}
    for seqs in filter(None, in_parts(sizes, sizes.__getitem__)):
        for row in reader.rows(_TRIALS, {"run": run, "seqs": json.dumps(seqs), "first": stage == "first-pass"}):
            if (name := row["case_id"]) not in cases:
                cases[name] = Case(id=name, fields=json.loads(row["fields"]))
            yield _graded(run, row, cases[name], stage)


def outputs_of(reader: Reader, trials: Iterable[GradedTrial]) -> Iterator[tuple[GradedTrial, dict[str, StepOutput]]]:
    """Each trial with its steps' outputs. Trials with no candidate, or whose content is not stored, are left out."""
    by_run: defaultdict[str, dict[tuple[int, int], GradedTrial]] = defaultdict(dict)
    for trial in trials:
        if trial.round and not trial.is_removed:
            by_run[trial.run][trial.seq, trial.round] = trial
    for run, wanted in by_run.items():
        for part in in_parts(wanted, lambda _: 0, _OUTPUTS_AT_A_TIME):
            names = {"run": run, "seqs": json.dumps([seq for seq, _ in part])}
            for row in reader.rows(f"SELECT seq, round, outputs FROM rounds WHERE {_AMONG} ORDER BY seq", names):
                if found := wanted.get((row["seq"], row["round"])):
                    outputs = json.loads(row["outputs"])
                    yield found, {step: StepOutput.model_validate(output) for step, output in outputs.items()}


def spread(trials: Iterable[GradedTrial], most: int) -> list[GradedTrial]:
    """A sample that is the same each time, and takes a second trial of a unit only once it has one of each."""
    taken: defaultdict[str, int] = defaultdict(int)
    ranked = []
    for trial in sorted(trials, key=lambda each: digest([each.case.id, each.trial])):
        ranked.append((taken[trial.unit], trial))
        taken[trial.unit] += 1
    return [trial for _, trial in sorted(ranked, key=lambda pair: pair[0])[:most]]
