"""The runs of a study: shared first attempts, the arms that go on from them, and one scoring of every candidate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from redraft.contracts.candidate import Case
from redraft.contracts.errors import Problem
from redraft.contracts.money import NANO, Amount, Budget
from redraft.contracts.records import RunOptions
from redraft.contracts.suite import Holdout, Suite
from redraft.contracts.trial import Strategy
from redraft.ledger.reader import Reader
from redraft.ledger.recall import records_of, stored_spec
from redraft.planning.job import Job, Seed, prepare, unchanged_suite
from redraft.planning.seeds import for_holdout
from redraft.readers.suite import LoadedSuite


def _unfit(suite: Suite) -> Iterator[Problem]:
    if not (suite.holdout.checks or suite.holdout.judges):
        yield Problem(("holdout",), "a study scores answers on held-out checks alone, and this suite has none.")
    if suite.budget.trial is None and suite.budget.trial_tokens is None:
        yield Problem(("budget",), "a study needs one cap for each trial: give --cap USD or --cap-tokens N.")
    for index, step in enumerate(suite.steps):
        if not step.can_run or step.has_effects:
            yield Problem(("steps", index), f"a study runs the whole pipeline again, and '{step.id}' cannot run again.")
    generators = sorted({step.writer for step in suite.steps if step.writer})
    fixed = {
        name: key
        for name in generators
        for key, holds in (
            ("seed", suite.models[name].seed is not None),
            ("temperature", suite.models[name].temperature == 0),
        )
        if holds
    }
    if generators and len(fixed) == len(generators):
        name = generators[0]
        remedy = "Remove `seed`" if fixed[name] == "seed" else "Raise `temperature` above 0"
        yield Problem(
            ("models", name, fixed[name]), f"'{name}' does not sample, so a retry would repeat itself. {remedy}."
        )


def first_attempts_job(loaded: LoadedSuite, cases: Sequence[Case], options: RunOptions) -> Job:
    loaded.refuse(_unfit(loaded.suite))
    return prepare(replace(loaded, suite=loaded.suite.changed(mode="grade", judge_all=False)), cases, options).derived(
        "study", None
    )


@dataclass
class Allowance:
    """A run's budget is for the whole study, so each of its runs gets what the earlier ones left."""

    budget: Budget
    spent: Amount = field(default_factory=Amount)

    def left(self) -> Budget:
        usd, tokens = (
            None if part is None else max(0, part) for part in self.budget.caps()["run"].left_after(self.spent)
        )
        return self.budget.model_copy(update={"run": None if usd is None else usd / NANO, "run_tokens": tokens})

    def applied_to(self, loaded: LoadedSuite) -> LoadedSuite:
        return replace(loaded, suite=loaded.suite.changed(budget=self.left()))


def arm_job(reader: Reader, first: str, strategy: Strategy, allowance: Allowance) -> Job:
    spec = stored_spec(reader, first)
    loaded = allowance.applied_to(unchanged_suite(spec))
    records = list(records_of(reader, first))
    job = prepare(
        replace(loaded, suite=loaded.suite.changed(mode="repair", holdout=Holdout())),
        list({record.case.id: record.case for record in records}.values()),
        spec.options.model_copy(update={"strategy": strategy}),
        check_holds=False,
    )
    seeds = [Seed(record.case.id, record.trial, record.rounds[0].candidate.outputs) for record in records]
    return replace(job, seeds=seeds).derived("study", first)


def scoring_job(reader: Reader, first: str, arms: Sequence[str], allowance: Allowance) -> Job | None:
    """Each distinct candidate is scored once, so that arms cannot differ by a held-out judge's noise."""
    spec = stored_spec(reader, first)
    candidates = {
        f"{record.case.id}:{round_.hash}": (record.case, round_.candidate)
        for run in arms
        for record in records_of(reader, run)
        for round_ in record.rounds
    }
    job = for_holdout(allowance.applied_to(unchanged_suite(spec)), spec, candidates)
    return job.derived("study_scores", first) if job else None
