"""Reviewers' decisions as the rows of a labels file."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from redraft.contracts.candidate import Case, StepOutput
from redraft.contracts.records import Round
from redraft.contracts.review import Decision
from redraft.ledger.reader import Reader
from redraft.ledger.recall import stored_trials

# A case's own fields of these names would be read as verdicts.
_LABEL_FIELD = re.compile(r"labels?(\.|$)", re.IGNORECASE)


class ReviewedCandidate(NamedTuple):
    decision: Decision
    case: Case
    round: Round

    def as_row(self, judged_step: str, cluster: str | None) -> dict[str, Any]:
        """An edit or a repair says that the candidate, as the reviewer saw it, was not good."""
        decision, outputs = self.decision, self.round.candidate.outputs
        return {
            "group": self.case.fields.get(cluster or "", self.case.id),
            **{name: value for name, value in self.case.fields.items() if not _LABEL_FIELD.match(name)},
            **{step: _value(output) for step, output in outputs.items() if step != judged_step},
            "id": f"{self.case.id}@{decision.seen_run}#{decision.trial}",
            "output": _value(outputs[judged_step]),
            "label": "pass" if decision.action == "accept" else "fail",
            "failure": decision.failure,
            "reviewer": decision.reviewer,
        }


def _conversation(output: StepOutput) -> Iterator[dict[str, Any]]:
    for call in output.calls or ():
        function = {"name": call.name, "arguments": call.arguments}
        yield {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]}
        yield {"role": "tool", "tool_call_id": call.id, "content": call.result}
    yield {"role": "assistant", "content": output.text}


def _value(output: StepOutput) -> Any:
    if output.calls is not None:
        return list(_conversation(output))
    if output.passages is not None:
        return [passage.model_dump(exclude_none=True) for passage in output.passages]
    return output.text if output.data is None else output.data


def reviewed_candidates(reader: Reader, suite: str) -> Iterator[ReviewedCandidate]:
    """The last word on each candidate that got past the checks: a judge never sees the others."""
    rows = reader.rows(
        "FROM decisions WHERE run IN (SELECT id FROM runs WHERE suite = $suite) AND seen_round NOT NULL "
        "QUALIFY number = max(number) OVER (PARTITION BY seen_run, seen_seq) ORDER BY seen_run, seen_seq",
        {"suite": suite},
    )
    for run, group in groupby(map(Decision.model_validate, rows), lambda decision: decision.seen_run):
        decisions = list(group)
        records = {each.seq: each for each in stored_trials(reader, run, [each.seen_seq for each in decisions])}
        for decision in decisions:
            record = records[decision.seen_seq]
            round_ = record.rounds[(decision.seen_round or 1) - 1]
            verdicts = round_.evaluation.verdicts if round_.evaluation else ()
            if not any(each.source == "check" and each.status != "pass" and not each.soft for each in verdicts):
                yield ReviewedCandidate(decision, record.case, round_)
