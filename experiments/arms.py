"""Plans the arms of a study or a tuning: changed copies of a suite, which run on the same first attempts."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from redraft.contracts.candidate import Case
from redraft.contracts.errors import KeyPath, Problem
from redraft.contracts.money import Budget
from redraft.contracts.records import Membership, RunOptions, RunSpec
from redraft.contracts.routes import Route
from redraft.contracts.run_kinds import RunKind
from redraft.contracts.suite import Holdout, Suite
from redraft.contracts.trial import Strategy
from redraft.engine.steps.model import ModelStep
from redraft.experiments.arm_results import ArmsPlan, TrialKey, held_out_scores
from redraft.ledger.reader import Reader
from redraft.ledger.recall import records_of, stored_spec
from redraft.planning.job import Job, Seed, new_run_id, prepare, unchanged_suite
from redraft.planning.seeds import for_holdout
from redraft.readers.suite import LoadedSuite


def fixers(suite: Suite) -> dict[str, tuple[KeyPath, bool]]:
    """The steps and checks that take `fix`, by the name in their findings. Each has its path and its `fix` value."""
    found: dict[str, tuple[KeyPath, bool]] = {
        f"{step.id}.schema": (("steps", index), step.fix)
        for index, step in enumerate(suite.steps)
        if isinstance(step, ModelStep) and step.shape is not None
    }
    return found | {check.id: (("checks", index), check.fix) for index, check in enumerate(suite.checks)}


def fixes_of(suite: Suite) -> set[str]:
    return {name for name, (_, opts_in) in fixers(suite).items() if opts_in}


def with_fixes(suite: Suite, names: Collection[str]) -> Suite:
    """The suite with `fix: true` on the steps and checks of these names, and on no others."""
    parts: dict[Any, list[Any]] = {"steps": list(suite.steps), "checks": list(suite.checks)}
    for name, ((section, index), opts_in) in fixers(suite).items():
        if opts_in != (name in names):
            parts[section][int(index)] = parts[section][int(index)].model_copy(update={"fix": not opts_in})
    return suite.changed(**parts)


def with_rounds(suite: Suite, rounds: int) -> Suite:
    return suite.changed(stop=suite.stop.model_copy(update={"rounds": rounds}))


def _without_models(route: Route) -> Route:
    then = _without_models(route.then) if isinstance(route.then, Route) else route.then
    return route.model_copy(update={"model": None, "then": then})


def without_rung_models(suite: Suite) -> Suite:
    return suite.changed(routes={failure: _without_models(route) for failure, route in suite.routes.items()})


def without_feedback(suite: Suite) -> Suite:
    """The suite for an arm that gets only a pass or a fail from the checks: no fixes, and no other models."""
    return with_fixes(without_rung_models(suite), ())


def writers(suite: Suite) -> set[str]:
    return {step.writer for step in suite.steps if step.writer}


def unsampled(suite: Suite) -> dict[str, str]:
    """If no generator samples, so that a retry would repeat itself, gives the setting that causes it in each."""
    fixed = {name: key for name in sorted(writers(suite)) if (key := suite.models[name].fixed_by)}
    return fixed if len(fixed) == len(writers(suite)) else {}


def why_no_arms(suite: Suite, what: str) -> Iterator[Problem]:
    """The reasons why arms cannot be compared on this suite. `what` names the experiment in the messages."""
    if not suite.has_holdout:
        yield Problem(("holdout",), f"{what} scores answers on held-out checks alone, and this suite has none.")
    yield from why_not_rerun(suite, what)


def why_not_rerun(suite: Suite, what: str) -> Iterator[Problem]:
    """The reasons why the pipeline cannot be run several times on one case."""
    for index, step in enumerate(suite.steps):
        if not step.can_run or step.has_effects:
            yield Problem(("steps", index), f"{what} runs the whole pipeline again, and '{step.id}' cannot run again.")
        elif why := step.why_no_retry():
            yield Problem(("steps", index), f"{what} runs the whole pipeline again, and {why}.")
        elif tools := [tool for tool in step.tool_names or () if not step.may_repeat(tool)]:
            remedy = "List the tools that have none in `repeatable_tools`."
            yield Problem(
                ("steps", index), f"{what} runs '{step.id}' again, and {tools[0]} may have a side effect. {remedy}"
            )


def first_attempts_job(
    loaded: LoadedSuite, cases: Sequence[Case], options: RunOptions, kind: RunKind, plan: ArmsPlan
) -> Job:
    """The first run of a study or a tuning. It grades one attempt at each case, and stores the plan for the rest."""
    job = prepare(replace(loaded, suite=loaded.suite.changed(mode="grade", judge_all=False)), cases, options)
    member = Membership(id=new_run_id(), kind=kind, name="first", plan=plan.model_dump_json())
    return job.derived(kind, None).in_group(member)


def arm_job(loaded: LoadedSuite, cases: Sequence[Case], root: RunSpec, strategy: Strategy) -> Job:
    """The job of an arm that makes its own first attempts. It leaves the held-out evaluators to `scoring_job`."""
    suite = loaded.suite.changed(mode="repair", holdout=Holdout())
    options = root.options.model_copy(update={"strategy": strategy})
    return prepare(replace(loaded, suite=suite), cases, options, check_holds=False)


def continuing_job(
    reader: Reader, loaded: LoadedSuite, first: str, strategy: Strategy, only: Collection[TrialKey] | None = None
) -> Job:
    """The job of an arm that goes on from the first attempts of the run `first`, or from `only` those trials."""
    records = [each for each in records_of(reader, first) if only is None or (each.case.id, each.trial) in only]
    cases = list({record.case.id: record.case for record in records}.values())
    job = arm_job(loaded, cases, stored_spec(reader, first), strategy)
    seeds = [Seed(record.case.id, record.trial, record.rounds[0].candidate.outputs) for record in records]
    return replace(job, seeds=seeds)


def blind_retry_job(reader: Reader, run: str) -> Job:
    """The job that retries an ordinary run's first attempts under the same checks, including the held-out ones."""
    spec = stored_spec(reader, run)
    loaded = unchanged_suite(spec)
    loaded = replace(loaded, suite=without_feedback(loaded.suite))
    arm = continuing_job(reader, loaded, run, "retry")
    return replace(prepare(loaded, arm.cases, arm.spec.options), seeds=arm.seeds).derived("blind_retry", run)


def scoring_job(reader: Reader, first: str, runs: Iterable[str], budget: Budget, only_valid: bool) -> Job | None:
    """The job that scores the runs' unscored candidates on the held-out evaluators. None if there are none.

    Each distinct candidate is scored once, so that arms cannot differ by a held-out judge's noise.
    """
    spec, scored = stored_spec(reader, first), held_out_scores(reader, first)
    candidates = {
        name: (record.case, round_.candidate)
        for run in runs
        for record in records_of(reader, run)
        for round_ in record.rounds
        if (name := f"{record.case.id}:{round_.hash}") not in scored
        if not only_valid or (round_.evaluation and round_.evaluation.valid)
    }
    if not candidates:
        return None
    options = spec.options.model_copy(update={"trials": 1})
    return for_holdout(unchanged_suite(spec.model_copy(update={"budget": budget})), options, candidates)
