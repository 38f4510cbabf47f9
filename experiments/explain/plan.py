"""The jobs that ask a model about a run's trials, and all that is checked before one is begun."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from redraft.contracts.errors import BadInput, suggest
from redraft.contracts.money import Budget
from redraft.contracts.records import RunSpec
from redraft.experiments.explain.population import Population
from redraft.experiments.explain.questions import NOTE_LENGTH, trial_text
from redraft.experiments.explain.readings import transcripts_of
from redraft.experiments.explain.trials import GradedTrial, spread
from redraft.experiments.group import with_caps
from redraft.planning.job import stored_suite
from redraft.readers.suite import LoadedSuite, SuiteSource, load_suite

TRANSCRIPT_SIZE = 3000
LEAST_TRANSCRIPT_SIZE = 400
_FEWEST_NOTES, _MOST_NOTES = 16, 60


def suite_with_model(spec: RunSpec, model: str, given: SuiteSource | None) -> LoadedSuite:
    """A suite that has the model: the one given, or else the run's file as it is now, or else the run's own.

    It gets the name of the run's suite, whose caps for the day and whose `keep_days` then cover the questions.
    """
    name, stored = spec.suite["name"], spec.suite.get("models", {})
    loaded = None if given is None else load_suite(given)
    known = set(loaded.suite.models if loaded else stored)
    if loaded is None and spec.suite_file:
        # A file that has gone, or no longer loads, does not matter if the run had the model.
        with suppress(*([BadInput] if model in stored or not Path(spec.suite_file).exists() else [])):
            current = load_suite(spec.suite_file)
            known |= current.suite.models.keys()
            loaded = current if model in current.suite.models else None
    if model not in known:
        hint = suggest(model, known) if known else "Add one to its file, or give a suite that has one with --suite."
        raise BadInput(f"model: the suite has no model called '{model}'. {hint}")
    if loaded is None:
        # The run's steps and checks may name code that has since moved, and none of it is needed.
        steps = [{"id": "advice", "kind": "model", "model": model, "prompt": "?"}]
        checks = [{"id": "answered", "kind": "character_count", "min": 1}]
        only = {"name": name, "models": {model: stored[model]}, "steps": steps, "checks": checks}
        loaded = stored_suite(spec.model_copy(update={"suite": only}))
    if loaded.suite.models[model].embeds or loaded.suite.models[model].provider == "nli":
        raise BadInput(f"model: '{model}' writes no text, so it cannot name causes.")
    days = [each for each in (spec.suite.get("keep_days"), loaded.suite.keep_days) if each]
    return replace(loaded, suite=loaded.suite.changed(name=name, keep_days=min(days, default=None)))


def budget_of(spec: RunSpec, loaded: LoadedSuite, budget: float | None, budget_tokens: int | None) -> Budget:
    """The run's caps, under those of the suite that supplies the model, under the flags. One must cap the whole."""
    own = loaded.suite.budget.model_dump(include={"run", "run_tokens", "day", "day_tokens", "month"})
    caps = with_caps(with_caps(spec.budget, **own), run=budget, run_tokens=budget_tokens)
    if caps.run is None and caps.run_tokens is None:
        raise BadInput(
            "budget: a model reads every failed trial, so it needs a cap. Give --budget in USD or --budget-tokens, "
            "or put `budget.run` in the suite."
        )
    return caps


def trials_to_note(population: Population, size: int) -> list[GradedTrial]:
    """The failed development trials from which causes are named. Their notes must fit in one question."""
    failed = (trial for trial in population.pool if trial.state == "failed" and trial.round)
    most = min(_MOST_NOTES, max(_FEWEST_NOTES, size // NOTE_LENGTH))
    return spread((trial for trial in failed if trial in population.development), most)


def trial_texts(
    population: Population, trials: Sequence[GradedTrial], size: int, with_held_out: Sequence[GradedTrial] = ()
) -> Mapping[str, str]:
    """What a model is shown of each trial, by the trial's id. Only those in `with_held_out` show what is held out."""
    revealed, fields = set(with_held_out), population.reference_fields
    return {
        trial.key: trial_text(trial, transcript, size, fields if trial in revealed else None, population.secret_checks)
        for trial, transcript in transcripts_of(population, trials)
    }
