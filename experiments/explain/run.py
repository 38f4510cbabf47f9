"""Explains a run: from the ledger alone, or by a group of runs in which a model names the causes and finds them.

The model writes a note on some failed development trials, and sorts its notes into causes. It then reads every failed
trial, and last some right answers of unseen cases, which show what a judge's criterion would stop.
"""

import time
from collections.abc import Callable, Mapping, Sequence

from redraft.analysis.rates import Stage
from redraft.contracts.errors import BadInput
from redraft.contracts.money import Budget
from redraft.contracts.records import Membership, RunOptions
from redraft.contracts.stops import AT_A_CAP
from redraft.contracts.watcher import Watcher
from redraft.experiments.asking import asking_job
from redraft.experiments.development import showing
from redraft.experiments.explain.explaining import explanation_from, explanation_of
from redraft.experiments.explain.plan import (
    LEAST_TRANSCRIPT_SIZE,
    TRANSCRIPT_SIZE,
    budget_of,
    suite_with_model,
    trial_texts,
    trials_to_note,
)
from redraft.experiments.explain.population import Moment, Population, load_population, select
from redraft.experiments.explain.proposals import Proposing
from redraft.experiments.explain.questions import causes_question, note_question, reading_question
from redraft.experiments.explain.readings import (
    CAUSES,
    FAILURES,
    NOTES,
    RIGHT_ANSWERS,
    ReadingPlan,
    Readings,
    replies_of,
)
from redraft.experiments.explain.report import Explanation
from redraft.experiments.explain.trials import GradedTrial
from redraft.experiments.group import ExperimentCutShort, Group, resumed_group
from redraft.flows.launch import run_job
from redraft.ledger.client import HomeClient
from redraft.planning.job import Job, bound_for, new_run_id, stored_suite
from redraft.readers.problems import checking_arguments
from redraft.readers.suite import SuiteSource

_RIGHT_ANSWERS_READ = 60
_NOTHING_TO_NOTE = (
    "No model was asked: causes are named from development cases, and none of those has a stored failure."
)


def explain(
    run: str,
    *,
    baseline: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    stage: Stage = "final",
    model: str | None = None,
    suite: SuiteSource | None = None,
    budget: float | None = None,
    budget_tokens: int | None = None,
    transcript_size: int | None = None,
    concurrency: int | None = None,
    watcher: Watcher | None = None,
    inline: bool = False,
) -> Explanation:
    """Groups a run's failed trials into causes, and proposes checks for the wrong answers that passed.

    With a `baseline` run, it says which causes are new or have grown. For a service, `since` and `until` pick a stretch
    of its requests, which is compared with those before it. With `stage="first-pass"`, first attempts are explained.

    Without `model` it reads only the ledger. With one, that model reads up to `transcript_size` characters of each
    trial, under the budget, and `suite` may supply the model. Trials that the budget did not reach are `unread`.
    """
    size = TRANSCRIPT_SIZE if transcript_size is None else transcript_size
    for_a_model = {"suite": suite, "budget": budget, "budget_tokens": budget_tokens, "concurrency": concurrency}
    for name, value in {**for_a_model, "transcript_size": transcript_size}.items():
        if model is None and value is not None:
            raise BadInput(f"{name}: without a model nothing is called or spent. Give `model` too, or leave this out.")
    if size < LEAST_TRANSCRIPT_SIZE:
        raise BadInput(f"transcript_size: give at least {LEAST_TRANSCRIPT_SIZE} characters, and not {size}.")
    with HomeClient() as client, bound_for(None, inline):
        if model is None:
            return explanation_of(client, run, baseline, since, until, stage)
        with checking_arguments():
            options = RunOptions() if concurrency is None else RunOptions(concurrency=concurrency)
        selection = select(client, run, baseline, since, until, stage)
        population = load_population(client, selection)
        if population.is_live and selection.until is None:  # A resume must find the same requests.
            selection = selection.model_copy(update={"until": time.time()})
        loaded = suite_with_model(population.spec, model, suite)
        caps = budget_of(population.spec, loaded, budget, budget_tokens)
        if not any(trial.state == "failed" for trial in population.trials):
            return explanation_from(population)
        if not (noted := trials_to_note(population, size)):
            population.warnings.append(_NOTHING_TO_NOTE)
            return explanation_from(population)
        questions = {key: note_question(text) for key, text in trial_texts(population, noted, size, noted).items()}
        plan = ReadingPlan(selection=selection, model=model, transcript_size=size)
        member = Membership(id=new_run_id(), kind="explain", name=NOTES, plan=plan.model_dump_json())
        job = asking_job(loaded, model, questions, options, caps).derived("advice", selection.run).in_group(member)
        client.perform(showing(population.suite, (trial.case for trial in noted)))
        watcher = watcher or Watcher()
        watcher.preparing("Noting what went wrong in some trials")
        first = run_job(job.with_spec(suite_file=job.spec.suite_file or population.spec.suite_file), watcher).run
        return complete(Group(client, first, job.spec.budget, watcher))


def resume_explanation(
    name: str,
    *,
    budget: float | None = None,
    budget_tokens: int | None = None,
    watcher: Watcher | None = None,
    inline: bool = False,
) -> Explanation:
    """Has the model read what is left. The budgets replace the caps, and include what has been spent."""
    with bound_for(None, inline), resumed_group(name, "explain", watcher, budget, budget_tokens) as group:
        return complete(group)


def _ask(group: Group, name: str, title: str, questions: Callable[[], Mapping[str, str]]) -> str:
    def planned(budget: Budget) -> Job:
        model = ReadingPlan.of(group.spec).model
        job = asking_job(stored_suite(group.spec), model, questions(), group.spec.options, budget)
        return job.with_spec(suite_file=group.spec.suite_file)

    return group.run_once(name, title, planned)


def _ask_everything(group: Group, population: Population, plan: ReadingPlan) -> None:
    if not (notes := list(filter(str.strip, replies_of(group.client, group.finish(group.id)).values()))):
        return
    _ask(group, CAUSES, "Naming the causes", lambda: {CAUSES: causes_question(notes)})
    if not (causes := Readings(population, group.id, plan).named):
        return

    def readings(trials: Sequence[GradedTrial]) -> dict[str, str]:
        # The two sides of a comparison must be read alike, and only one of them may have development cases.
        revealed = [] if population.compared_with else [trial for trial in trials if trial in population.development]
        if revealed:
            group.client.perform(showing(population.suite, (trial.case for trial in revealed)))
        texts = trial_texts(population, trials, plan.transcript_size, revealed)
        return {key: reading_question(causes, text) for key, text in texts.items()}

    if failed := [each for each in population.pool if each.state == "failed" and each.round and not each.is_removed]:
        _ask(group, FAILURES, "Reading the failed trials", lambda: readings(failed))
    if right := Proposing(population).sample(is_right=True, in_development=False, most=_RIGHT_ANSWERS_READ):
        _ask(group, RIGHT_ANSWERS, "Reading right answers, to measure the criteria", lambda: readings(right))


def complete(group: Group) -> Explanation:
    """Asks what is left, and reports. A cap ends the asking early, and any other stop raises ExperimentCutShort."""
    if not group.waits:
        raise BadInput("wait: an explanation needs each run's answers to plan the next, so it always waits.")
    plan = ReadingPlan.of(group.spec)
    population = load_population(group.client, plan.selection)
    try:
        _ask_everything(group, population, plan)
    except ExperimentCutShort as cut:
        if cut.summary.stop_code not in AT_A_CAP:
            raise
    return explanation_from(population, Readings(population, group.id, plan))
