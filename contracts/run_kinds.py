"""The kinds of run, as a table of traits.

Code that treats runs differently asks for a trait and does not list kinds. A kind is named only where a run of it is
made, and where a feature looks up its own runs. A new kind needs a row here, and one in
`tests/integration/test_every_ending.py`.
"""

from typing import Literal

from redraft.contracts.errors import BadInput

RunKind = Literal[
    "run",  # `redraft run`, alone or as a variant of a matrix
    "live",  # the requests of a service
    "recheck",  # an earlier run's outputs, graded again
    "repair",  # an earlier run's failures, repaired
    "review",  # the edits and repairs that reviewers asked for
    "study",  # the first attempts of a study, or one of its arms
    "tune",  # the first attempts of a tuning, or one policy that it tries
    "improve",  # the first run of an improvement, with the prompts as they are
    "rewritten",  # one set of prompts that an improvement tries
    "advice",  # a model's answers to the questions of `explain` or `improve`
    "blind_retry",  # an earlier run's failures, tried again without feedback
    "holdout",  # held-out scores for every round of a run
    "study_scores",  # held-out scores for a study
    "calibration",  # a judge's verdicts on labelled outputs
    "stability",  # a judge's repeated verdicts
    "probe",  # a judge's verdicts under changes that should not matter
    "pairwise",  # a judge's choices between two runs' outputs
    "label",  # a judge's verdicts that pick the outputs to label
    "validate",  # the test calls of `redraft validate --call`
]

Trait = Literal[
    "history",  # It is part of its suite's history, so it can be compared, reviewed and repaired.
    "baseline",  # It grades a set of cases whole, so a later run can be gated against it.
    "own_outputs",  # It made and paid for all its outputs, so its rates and costs describe the pipeline.
    "whole_suite",  # It took the suite's cases through every step, as a scheduled run does.
    "stored_outputs",  # Its trials may start from its parent's outputs, and inherit the calls that made them.
    "follows_parent",  # Its trials carry on those of its parent, so they all count as one family.
    "repairs_parent",  # It holds only some of its parent's trials, whose steps it runs again.
    "scores_held_out",  # It runs only the held-out evaluators, on its parent's outputs.
    "measures_judge",  # Its trials are a judge's verdicts, so it has no pass rate, and the judge needs no certificate.
    "opens_reviews",  # A doubtful trial of it is put before a reviewer.
    "serves_requests",  # Its trials arrive from callers, for as long as a service is up.
    "quotes_trials",  # Its cases quote other runs' trials, of any of the suite's tenants.
    "no_trials",  # It makes calls and grades nothing.
    "resumable",  # `redraft resume` can go on with it.
    "last",  # The name `last` can mean it.
]

TRAITS: dict[str, set[Trait]] = {
    "run":          {"resumable", "last", "history", "opens_reviews", "baseline", "own_outputs", "whole_suite"},
    "live":         {             "last", "history", "opens_reviews", "serves_requests", "own_outputs"},
    "recheck":      {"resumable", "last", "history", "opens_reviews", "baseline", "stored_outputs", "follows_parent"},
    "repair":       {"resumable", "last", "history", "opens_reviews", "stored_outputs", "follows_parent",
                                                                      "repairs_parent"},
    "review":       {"resumable",                    "opens_reviews", "stored_outputs", "follows_parent",
                                                                      "repairs_parent"},
    "study":        {"resumable", "last", "stored_outputs"},
    "tune":         {"resumable", "last", "stored_outputs"},
    "improve":      {"resumable", "last"},
    "rewritten":    {"resumable"},
    "advice":       {"resumable",         "quotes_trials"},
    "blind_retry":  {"resumable",         "stored_outputs"},
    "holdout":      {"resumable",         "scores_held_out"},
    "study_scores": {"resumable",         "scores_held_out"},
    "calibration":  {"resumable", "last", "measures_judge"},
    "stability":    {"resumable", "last", "measures_judge"},
    "probe":        {"resumable", "last", "measures_judge"},
    "pairwise":     {"resumable", "last", "measures_judge"},
    "label":        {"resumable", "last", "measures_judge"},
    "validate":     {                     "no_trials"},
}  # fmt: skip


def has_trait(kind: str, trait: Trait) -> bool:
    return trait in TRAITS[kind]


def kind_has(*traits: Trait, without: Trait | None = None) -> str:
    """An SQL condition on a run's `kind` column: the kind has all of `traits`, and lacks `without`."""
    kinds = (f"'{kind}'" for kind, row in TRAITS.items() if row.issuperset(traits) and without not in row)
    return f"kind IN ({', '.join(kinds)})"


def why_not_resumable(run: str, kind: str) -> str:
    holds = "a service's requests, whose callers have gone" if has_trait(kind, "serves_requests") else "no trials"
    return f"Run {run} holds {holds}, so it cannot be resumed."


def require_history(run: str, kind: str, parent: str | None, so_it: str) -> None:
    """Refuses a run that is no part of its suite's history. `so_it` ends the message, as in "cannot be compared"."""
    if has_trait(kind, "history"):
        return
    if has_trait(kind, "follows_parent"):
        raise BadInput(f"Run {run} only carries out reviewers' decisions, so it {so_it}. Name run {parent} instead.")
    raise BadInput(f"Run {run} was made to measure something ({kind}), so it {so_it}.")
