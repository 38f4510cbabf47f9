"""What `improve` may rewrite in a suite, on which cases, and all that can be checked before it spends."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from redraft.contracts.candidate import Case
from redraft.contracts.errors import BadInput, Problem
from redraft.contracts.records import Membership
from redraft.contracts.suite import Suite
from redraft.experiments.arm_results import ArmsPlan
from redraft.experiments.arms import why_not_rerun
from redraft.experiments.asking import asking_job
from redraft.experiments.development import split_cases
from redraft.experiments.improve.copies import OpensTheOriginal, with_files
from redraft.experiments.improve.prompts import prompts_of
from redraft.experiments.improve.report import Prompt, Regression
from redraft.ledger.client import HomeClient
from redraft.planning.job import Job, new_run_id, prepare

MOST_DEVELOPMENT_CASES, MOST_UNSEEN_CASES = 200, 1000
_CHARACTERS_OF_A_TOKEN = 5


class Settings(ArmsPlan):
    """The options of `improve` that a resume needs."""

    model: str
    generations: PositiveInt
    max_growth: NonNegativeInt
    findings: bool
    regression: Regression | None


class ImprovePlan(Settings):
    prompts: tuple[Prompt, ...]
    development: int
    """How many of the first run's cases, from the top, are for the search. The rest are unseen."""
    moved: int
    """How many cases would be unseen, had no model learnt from them before."""


def _why_no_improving(suite: Suite, model: str, prompts: Sequence[Prompt]) -> Iterator[Problem]:
    yield from why_not_rerun(suite, "`improve`")
    if suite.budget.run is suite.budget.run_tokens is None:
        yield Problem(("budget",), "`improve` needs a budget: give --budget USD or --budget-tokens N.")
    if suite.store != "all":
        yield Problem(("store",), "`improve` reads every trial's output back, so it needs `store: all`.")
    longest = max(prompts, key=lambda prompt: len(prompt.old))
    if (most := suite.models[model].max_tokens) < len(longest.old) / _CHARACTERS_OF_A_TOKEN:
        why = f"{most:,} tokens are too few to write {longest.name} again, which has {len(longest.old):,} characters."
        yield Problem(("models", model, "max_tokens"), why)


def _sample(cases: Sequence[Case], most: int) -> list[Case]:
    """Cases from all over the list, since a file is often sorted by topic."""
    return [cases[place * len(cases) // most] for place in range(most)] if len(cases) > most else list(cases)


def improvable_prompts(job: Job, model: str, names: Iterable[str] | None) -> list[Prompt]:
    """The prompts that `model` would rewrite in the job's suite. Raises BadInput if it could not."""
    loaded, options = job.loaded, job.spec.options
    asking_job(loaded, model, {"any": "?"}, options, job.suite.budget)  # it refuses a missing key or price
    prompts = prompts_of(loaded, names)
    loaded.refuse(_why_no_improving(job.suite, model, prompts))
    try:
        # Code that reads its prompt as it is imported can be found out before anything is spent.
        with with_files(loaded, {Path(each.file): each.old for each in prompts if each.file}, new_run_id()) as copy:
            if copy is not loaded:
                prepare(copy, job.cases[:1], options)
    except OpensTheOriginal as error:
        raise BadInput(str(error)) from None
    return prompts


def plan_improvement(shared: Job, settings: Settings, names: Iterable[str] | None, confirm: float) -> Job:
    """The job that runs the prompts as they are on every case, and stores the plan for the rest. Raises BadInput."""
    loaded, suite, options = shared.loaded, shared.suite, shared.spec.options
    if not 0 < confirm < 1:
        raise BadInput("confirm: give a share between 0 and 1, such as 0.5.")
    if options.trials != 1:
        raise BadInput("trials: `improve` takes one trial of each case.")
    prompts = improvable_prompts(shared, settings.model, names)
    with HomeClient() as client:
        split = split_cases(client if client.exists else None, suite, shared.cases, confirm)
    development, unseen = _sample(split.development, MOST_DEVELOPMENT_CASES), _sample(split.unseen, MOST_UNSEEN_CASES)
    plan = ImprovePlan(**dict(settings), prompts=tuple(prompts), development=len(development), moved=split.moved)
    member = Membership(id=new_run_id(), kind="improve", name="as they are", plan=plan.model_dump_json())
    job = prepare(loaded, [*development, *unseen], options).with_spec(label=shared.spec.label)
    return job.derived("improve", None).in_group(member)
