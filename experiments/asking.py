"""Asks one of a suite's models for advice. Each question is a trial of a run, so it is budgeted, stored and resumed."""

from collections.abc import Mapping
from dataclasses import replace

from redraft.contracts.candidate import Case
from redraft.contracts.errors import BadInput, suggest
from redraft.contracts.money import Budget
from redraft.contracts.records import RunOptions
from redraft.contracts.suite import Suite
from redraft.ledger.reader import Reader
from redraft.ledger.recall import records_of
from redraft.planning.job import Job, prepare
from redraft.readers.suite import LoadedSuite


def asking_job(
    loaded: LoadedSuite, model: str, questions: Mapping[str, str], options: RunOptions, budget: Budget
) -> Job:
    """The job that asks each question, by its id. A question is data, and is never rendered as a template.

    Raises BadInput if the suite has no such model, or if its key or its price is missing.
    """
    suite = loaded.suite
    if model not in suite.models:
        raise BadInput(f"model: the suite has no model called '{model}'. {suggest(model, suite.models)}")
    asking = Suite.model_validate(
        {
            "name": suite.name,
            "mode": "grade",
            "models": {model: suite.models[model]},
            "steps": [{"id": "advice", "kind": "model", "model": model, "prompt": "{{ case.question }}"}],
            "checks": [{"id": "answered", "kind": "character_count", "min": 1}],
            # A trial's cap is sized for the suite's own calls, and a question belongs to no tenant.
            "budget": budget.model_dump(include={"run", "run_tokens", "day", "day_tokens", "month"}, exclude_none=True),
            "keep_days": suite.keep_days,
        }
    )
    cases = [Case(id=name, fields={"question": text}) for name, text in questions.items()]
    options = RunOptions(concurrency=options.concurrency, cache=options.cache)
    return prepare(replace(loaded, suite=asking, classes={}), cases, options, check_holds=False).derived("advice", None)


def answers_of(reader: Reader, run: str) -> dict[str, str]:
    """By each question's id, the model's whole answer. A call that failed, or was cut off, gives none."""
    answered = records_of(reader, run, "outcome = 'accepted'")
    return {record.case.id: record.rounds[0].candidate.outputs["advice"].text for record in answered}
