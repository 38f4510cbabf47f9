"""Has a model rewrite a suite's prompts from the findings, and tests the best of them once, on unseen cases."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Unpack

from redraft.analysis.differences import FEWEST_MOVES
from redraft.analysis.summary import summaries, summary
from redraft.contracts.base import counted
from redraft.contracts.watcher import Watcher
from redraft.experiments.arm_comparison import Totals
from redraft.experiments.arm_runs import finish_first_attempts, new_group, plan_shared
from redraft.experiments.development import UNSEEN_SHARE
from redraft.experiments.group import ExperimentCutShort, Group, resumed_group, with_caps
from redraft.experiments.improve.budget import search_budget
from redraft.experiments.improve.confirmation import confirmation, independent_failures
from redraft.experiments.improve.plan import ImprovePlan, Settings, plan_improvement
from redraft.experiments.improve.report import Choice, Improvement, Regression
from redraft.experiments.improve.results import Result, results_of
from redraft.experiments.improve.runner import PromptRunner
from redraft.experiments.improve.search import Search
from redraft.experiments.wording import more_budget
from redraft.ledger.recall import group_runs
from redraft.planning.job import bound_for, unchanged_suite
from redraft.planning.options import Options
from redraft.readers.problems import checking_arguments
from redraft.readers.suite import LoadedSuite, SuiteSource, load_suite

GENERATIONS, MAX_GROWTH = 8, 1000
_EARLIER_TESTS = """
    SELECT count(DISTINCT other.id) AS n FROM runs mine JOIN runs other USING (suite) JOIN cases ON run = other.id
    WHERE mine.id = $first AND other.created_at < mine.created_at AND other.kind = 'rewritten'
        AND (other.spec ->> '$.group.name') = 'confirm' AND cases.id IN (SELECT id FROM cases WHERE run = $confirm)
"""


def improve(
    suite: SuiteSource,
    *,
    model: str,
    budget_tokens: int | None = None,
    prompts: Iterable[str] | None = None,
    generations: int = GENERATIONS,
    max_growth: int = MAX_GROWTH,
    confirm: float = UNSEEN_SHARE,
    findings: bool = True,
    regression: Regression | None = None,
    watcher: Watcher | None = None,
    inline: bool = False,
    **options: Unpack[Options],
) -> Improvement:
    """Has `model`, which is one of the suite's, rewrite the prompts, and confirms the best texts on unseen cases.

    `prompts` names those to rewrite, as in "steps.reply.system". Together they may grow by `max_growth` characters.
    `confirm` is the share of cases that play no part in the search. Without `findings`, the model sees no case.
    It changes no file: see `write_improvement`.
    """
    loaded, watcher = load_suite(suite), watcher or Watcher()
    with checking_arguments():
        settings = Settings(
            model=model, generations=generations, max_growth=max_growth, findings=findings, regression=regression
        )
    with bound_for(None, inline):
        caps = with_caps(loaded.suite.budget, run_tokens=budget_tokens)
        job = plan_improvement(plan_shared(loaded, caps, options, "improve", watcher), settings, prompts, confirm)
        with new_group(job, watcher, "The prompts as they are") as group:
            return complete(group)


def resume_improvement(
    name: str,
    *,
    budget: float | None = None,
    budget_tokens: int | None = None,
    watcher: Watcher | None = None,
    inline: bool = False,
) -> Improvement:
    """Runs what is left of an improvement, and reports it. Once the search has ended, its choice stays as it is."""
    with bound_for(None, inline), resumed_group(name, "improve", watcher, budget, budget_tokens) as group:
        return complete(group)


def _search(
    group: Group, loaded: LoadedSuite, plan: ImprovePlan, development: Sequence[Result], unseen: Sequence[Result]
) -> Choice:
    """Searches with what the budget has beyond the part that is kept for confirming, and stores the choice."""
    searching = replace(group, budget=search_budget(group, plan, unseen), has_lowered_cap=True)
    grading = replace(loaded, suite=loaded.suite.changed(mode="grade"))
    search = Search(PromptRunner(searching, grading, plan.prompts), plan, development)
    if independent_failures(loaded.suite, unseen) < FEWEST_MOVES:
        return search.choice()  # no gain could be shown, so nothing is spent on looking for one
    if all(each.right_at_once for each in development):
        return search.choice(
            ["The prompts fail no development case that has a result, so there was nothing to learn from."]
        )
    try:
        choice = search.run()
    except ExperimentCutShort as cut:
        if not (more := more_budget(group.budget, cut.summary.stop_code)):
            raise
        raise ExperimentCutShort(
            "The budget is too small to try a rewrite and still confirm it. What is kept back for confirming allows "
            f"for prompts that grow by {plan.max_growth:,} characters, which --max-growth lowers in a new improvement. "
            f"Go on with: redraft improve --resume {group.id}{more}",
            cut.summary,
        ) from None
    group.client.perform(choice.document())
    return choice


def _warnings(
    group: Group, plan: ImprovePlan, loaded: LoadedSuite, tested: Sequence[Result], run: str | None
) -> list[str]:
    (earlier,) = group.client.rows(_EARLIER_TESTS, {"first": group.id, "confirm": run or ""})
    unchecked = sum(each.right and not each.is_held_out for each in tested)
    has_holdout = loaded.suite.has_holdout
    possible = {
        "The suite has no `holdout`, so a right answer is one that passes the checks and judges that the rewriting "
        "model learnt from.": not has_holdout,
        f"No held-out check or judge decided {counted(unchecked, 'right answer')}, so only the loop's did.": has_holdout
        and unchecked,
        f"{counted(plan.moved, 'case')} could not be kept unseen, since a model had learnt from them.": plan.moved,
        f"These unseen cases have tested {counted(earlier['n'], 'earlier improvement')}. Each test is one more chance "
        "of a false gain, so add fresh cases from time to time.": earlier["n"],
    }
    return [warning for warning, applies in possible.items() if applies]


def complete(group: Group) -> Improvement:
    """Runs what is left of the search and of the confirming run, and stores the report."""
    if (stored := Improvement.latest(group.client, group.id)) and not stored.errors:
        return stored  # it needs neither the cases nor the files, which may have changed since
    client, plan, loaded = group.client, ImprovePlan.of(group.spec), unchanged_suite(group.spec)
    finish_first_attempts(group)
    results = list(results_of(client, group.id, loaded.suite).values())
    development = [each for each in results[: plan.development] if each.is_decided]
    unseen = [each for each in results[plan.development :] if each.is_decided]
    choice = Choice.latest(client, group.id) or _search(group, loaded, plan, development, unseen)
    run, after = None, {}
    if choice.rewrites:
        texts = {each.name: each.old for each in plan.prompts} | {each.name: each.new for each in choice.rewrites}
        cases = [each.case for each in results[plan.development :]]
        title = f"Confirming on {counted(len(cases), 'unseen case')}"
        run = PromptRunner(group, loaded, plan.prompts).run("confirm", title, texts, cases)
        after = results_of(client, run, loaded.suite)
    parts = summaries(client, group_runs(client, group.id))
    is_priced = not any(part.spend.unpriced_calls for part in parts if part.run in (group.id, run))
    # Errors in development cases stop mattering once a search has been made without them.
    needed = results[plan.development :] if choice.generations else results
    errors = {each.case.id for each in (*needed, *after.values()) if not each.is_decided}
    notes = [
        *choice.notes,
        *_warnings(group, plan, loaded, list(after.values()), run),
        *summary(client, group.id).trust.notes(),
    ]
    if errors:
        notes.append(
            f"{counted(len(errors), 'case')} had an error. With the old prompts that leaves a case out, and "
            f"with the new it counts as wrong. To try them again: redraft improve --resume {group.id}"
        )
    report = Improvement(
        **choice.model_dump(exclude={"notes"}),
        suite=loaded.suite.name,
        suite_file=group.spec.suite_file,
        model=plan.model,
        development_cases=plan.development,
        unseen_cases=len(unseen),
        unseen_failures=independent_failures(loaded.suite, unseen),
        confirmation=confirmation(loaded.suite, (group.id, run), unseen, after, is_priced) if run else None,
        errors=len(errors),
        regression=plan.regression,
        warnings=tuple(notes),
        **Totals.of(parts),
    )
    client.perform(report.document())
    return report
