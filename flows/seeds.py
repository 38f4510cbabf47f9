"""Runs that begin from what an earlier run stored, and not from nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from redraft.contracts.candidate import Case
from redraft.contracts.errors import BadInput, suggest
from redraft.contracts.records import Round, RunOptions, TrialRecord
from redraft.contracts.suite import Holdout, Stop
from redraft.flows.job import Job, Seed, prepare, require_unchanged, stored_suite, with_changes
from redraft.ledger.reader import Reader
from redraft.ledger.recall import stored_spec, stored_trials
from redraft.readers.suite import LoadedSuite

_PAGE = 2000
# Held-out failures are left out: choosing trials by them would let the hidden answers steer repairs.
_FAILED = "outcome IN ('rejected', 'escalated', 'abstained', 'stopped') AND holdout IS NULL"


def records_of(reader: Reader, run: str, condition: str = "true") -> Iterator[TrialRecord]:
    """The trials that have a candidate, in the order of the cases' file."""
    seqs = [
        row["seq"]
        for row in reader.rows(
            "SELECT seq FROM trials t JOIN cases c ON (c.run, c.id) = (t.run, case_id) "
            f"WHERE t.run = $run AND {condition} ORDER BY position, trial",
            {"run": run},
        )
    ]
    for start in range(0, len(seqs), _PAGE):
        page = {record.seq: record for record in stored_trials(reader, run, seqs[start : start + _PAGE])}
        yield from (page[seq] for seq in seqs[start : start + _PAGE] if page[seq].rounds)


def _kept(record: TrialRecord) -> Round:
    best = record.checkpoint.state.best
    return record.rounds[best.round - 1 if best else 0]


def _seeded(loaded: LoadedSuite, records: Sequence[TrialRecord], cases: Sequence[Case], options: RunOptions) -> Job:
    steps, wanted = loaded.suite.graph.steps, {case.id for case in cases}
    seeds = [
        Seed(r.case.id, r.trial, {step: output for step, output in _kept(r).candidate.outputs.items() if step in steps})
        for r in records
        if r.case.id in wanted
    ]
    return replace(prepare(loaded, cases, options), seeds=seeds)


def _cases_in(records: Sequence[TrialRecord]) -> list[Case]:
    return list({record.case.id: record.case for record in records}.values())


def recheck_job(
    reader: Reader, run: str, loaded: LoadedSuite, cases: Sequence[Case] | None, limit: int | None, options: RunOptions
) -> Job:
    """The run's kept candidates under another suite. `cases` replace the stored ones that have the same ids."""
    records = list(records_of(reader, run))
    stored = {step for record in records for step in _kept(record).candidate.outputs}
    ids = {record.case.id for record in records}
    chosen = (_cases_in(records) if cases is None else [case for case in cases if case.id in ids])[:limit]
    if not chosen:
        raise BadInput(f"Run {run} has no stored candidate for these cases.")
    if not stored & loaded.suite.graph.steps.keys():
        raise BadInput(f"This suite has none of the steps that run {run} stored: {', '.join(sorted(stored))}.")
    return _seeded(loaded, records, chosen, options).derived("recheck", run)


def repair_job(reader: Reader, run: str, failure: str | None, budget: float | None) -> Job | None:
    """The run's failures, with their routes' attempts unused. None where it has none."""
    spec = stored_spec(reader, run)
    loaded = with_changes(stored_suite(spec), budget=budget, mode="repair")
    require_unchanged(loaded, spec)
    if failure is not None and failure not in loaded.suite.ladders:
        raise BadInput(f"There is no failure class '{failure}'. {suggest(failure, loaded.suite.ladders)}")
    records = [
        record
        for record in records_of(reader, run, _FAILED)
        if (evaluation := _kept(record).evaluation)
        and (failure is None or any(finding.failure == failure for finding in evaluation.findings))
    ]
    return _seeded(loaded, records, _cases_in(records), spec.options).derived("repair", run) if records else None


def held_out_job(reader: Reader, run: str, holdout: Holdout | None = None) -> Job | None:
    """Every candidate of a run that has an artifact, for the held-out evaluators alone.

    Its cases are named `seq:round`. None where the run has no such candidate.
    """
    spec = stored_spec(reader, run)
    loaded = stored_suite(spec)
    require_unchanged(loaded, spec)
    budget = spec.budget.model_copy(update={"trial": None, "trial_tokens": None})
    holdout = holdout or loaded.suite.holdout
    suite = loaded.suite.changed(checks=(), judges=(), stop=Stop(), mode="grade", budget=budget, holdout=holdout)
    if not (suite.holdout.checks or suite.holdout.judges):
        raise BadInput(f"The suite of run {run} has no `holdout`.")
    cases, seeds = [], []
    for record in records_of(reader, run):
        for round_ in record.rounds:
            if round_.candidate.outputs.keys() >= suite.graph.steps.keys():
                cases.append(
                    Case(id=f"{record.seq}:{round_.number}", fields={"id": record.case.id, **record.case.fields})
                )
                seeds.append(Seed(cases[-1].id, 1, round_.candidate.outputs))
    if not cases:
        return None
    job = prepare(replace(loaded, suite=suite), cases, RunOptions(concurrency=spec.options.concurrency))
    return replace(job, seeds=seeds).derived("holdout", run)
