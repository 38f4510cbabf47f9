"""Is feedback worth more than just spending more? A study runs the arms and compares them."""

from dataclasses import replace
from typing import Unpack

from redraft.analysis.study import Study, StudyRuns, study_report, study_runs
from redraft.analysis.summary import RunSummary, summary
from redraft.contracts.errors import BadInput, RedraftError
from redraft.contracts.money import Amount, Budget, to_nano
from redraft.contracts.trial import Strategy
from redraft.contracts.watcher import Watcher
from redraft.flows.interrupts import run_interruptibly
from redraft.front import Options, SuiteSource, checking_arguments, execute, load_suite, plan, resume
from redraft.ledger.client import HomeClient
from redraft.ledger.recall import find_run, stored_spec
from redraft.planning.job import Job
from redraft.planning.study import Allowance, arm_job, first_attempts_job, scoring_job


class StudyCutShort(RedraftError):
    """One of its runs did not finish. It can go on."""


def study(
    suite: SuiteSource,
    *,
    cap: float | None = None,
    cap_tokens: int | None = None,
    watcher: Watcher | None = None,
    **options: Unpack[Options],
) -> Study:
    """`cap` and `cap_tokens` replace the suite's budget for each trial."""
    loaded = load_suite(suite)
    given = {name: value for name, value in (("trial", cap), ("trial_tokens", cap_tokens)) if value is not None}
    with checking_arguments():
        budget = Budget.model_validate(loaded.suite.budget.model_dump() | given)
    planned = plan(replace(loaded, suite=loaded.suite.changed(budget=budget)), **options)
    job = first_attempts_job(planned.loaded, planned.cases, planned.spec.options)
    (watcher or Watcher()).preparing("First attempts, which every arm shares")
    return _finish(run_interruptibly(execute(job, watcher)).run, watcher or Watcher(), retry=False)


def resume_study(name: str, *, budget: float | None = None, watcher: Watcher | None = None) -> Study:
    """Runs what is left of a study, which may be nothing, and reports it. `budget` replaces the whole study's cap."""
    with HomeClient() as client:
        run = find_run(client, name)
        spec = stored_spec(client, run)
    if not spec.kind.startswith("study"):
        raise BadInput(f"Run {run} is not part of a study.")
    return _finish(spec.parent or run, watcher or Watcher(), retry=True, budget=budget)


def _finish(first: str, watcher: Watcher, retry: bool, budget: float | None = None) -> Study:
    with HomeClient() as client, checking_arguments():
        stored = stored_spec(client, first).budget
        allowance = Allowance(
            stored if budget is None else Budget.model_validate(stored.model_dump() | {"run": budget})
        )
        known = study_runs(client, first)

        def counted_in(ended: RunSummary) -> str:
            # Errors count as failures in the report, so they do not hold a study up. Trials that never ran would.
            if ended.status != "finished" and not _only_errors_left(client, ended.run):
                raise StudyCutShort(
                    f"Run {ended.run} of the study is {ended.status}: {ended.reason}. "
                    f"Go on with: redraft study --resume {first}"
                )
            allowance.spent = allowance.spent.plus(Amount(to_nano(ended.spend.usd), ended.spend.tokens))
            return ended.run

        def resumed(run: str) -> str:
            return counted_in(
                resume(run, budget=allowance.left().run, watcher=watcher) if retry else summary(client, run)
            )

        def begun(title: str, job: Job) -> str:
            watcher.preparing(title)
            return counted_in(run_interruptibly(execute(job, watcher)))

        def arm(title: str, strategy: Strategy) -> str:
            if strategy in known:
                return resumed(known[strategy])
            return begun(title, arm_job(client, first, strategy, allowance))

        resumed(first)
        if not client.rows("SELECT 1 FROM rounds WHERE run = $run LIMIT 1", {"run": first}):
            raise StudyCutShort(f"No first attempt gave an output. See why with: redraft show {first}")
        blind, targeted = arm("Blind draws", "best_of"), arm("Targeted repair", "targeted")
        # Errors that were tried again may have made new candidates, which an earlier scoring lacks.
        scores, job = known.get("scores"), scoring_job(client, first, [blind, targeted], allowance)
        if job and scores and summary(client, scores).trials == len(job.cases):
            resumed(scores)
        elif job:
            scores = begun("Held-out scoring", job)
        return study_report(client, StudyRuns(first=first, best_of=blind, targeted=targeted, scores=scores))


def _only_errors_left(client: HomeClient, run: str) -> bool:
    left = "outcome IS NULL OR (resumable AND outcome != 'error')"
    return not client.rows(f"SELECT 1 FROM trials WHERE run = $run AND ({left}) LIMIT 1", {"run": run})
