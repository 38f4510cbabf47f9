"""The stages that a study and a tuning share: first attempts, which their arms go on from, and held-out scoring."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from redraft.analysis.summary import summary
from redraft.contracts.errors import BadInput
from redraft.contracts.money import Budget
from redraft.contracts.watcher import Watcher
from redraft.experiments.arm_results import held_out_scores
from redraft.experiments.arms import scoring_job
from redraft.experiments.group import ExperimentCutShort, Group
from redraft.experiments.wording import an_experiment
from redraft.flows.launch import run_job
from redraft.ledger.client import HomeClient
from redraft.planning.job import Job
from redraft.planning.options import Options, plan
from redraft.readers.suite import LoadedSuite

_ALWAYS_WAITS = "needs each run's results to plan the next, so it always waits"


def plan_shared(loaded: LoadedSuite, caps: Budget, options: Options, kind: str, watcher: Watcher) -> Job:
    """Plans the cases and options that all of the arms share. Raises BadInput for an option that they cannot use."""
    unusable = {
        "from_run": (options.get("from_run"), "makes its own first attempts. With `cache`, it reuses earlier replies"),
        "wait": (not options.get("wait", True), _ALWAYS_WAITS),
        "repair": (not options.get("repair", True), "measures repairs, so it cannot do without them"),
        "gates": (options.get("gates"), "has no single pass rate for a gate to judge"),
    }
    for name, (is_given, why) in unusable.items():
        if is_given:
            raise BadInput(f"{name}: {an_experiment(kind)} {why}.")
    if loaded.suite.matrix:
        watcher.warning(
            f"{an_experiment(kind).capitalize()} does not run the variants of the suite's `matrix`. For "
            f"{', '.join(loaded.suite.matrix)}, it takes the value outside the matrix, or else the matrix's first."
        )
    return plan(replace(loaded, suite=loaded.suite.changed(budget=caps)), **options)


@contextmanager
def new_group(
    first_attempts: Job, watcher: Watcher, title: str = "First attempts, which the arms share"
) -> Iterator[Group]:
    """Begins a group with the run of its first attempts."""
    watcher.preparing(title)
    first = run_job(first_attempts, watcher).run
    with HomeClient() as client:
        yield Group(client, first, first_attempts.spec.budget, watcher)


def finish_first_attempts(group: Group) -> None:
    """Raises ExperimentCutShort unless every first attempt has ended, and at least one gave an output."""
    if not group.waits:
        raise BadInput(f"wait: {an_experiment(group.first_member.kind)} {_ALWAYS_WAITS}.")
    group.finish(group.id)
    if not group.client.rows("SELECT 1 FROM rounds WHERE run = $run LIMIT 1", {"run": group.id}):
        message = f"No first attempt gave an output. See why with: redraft show {group.id}"
        raise ExperimentCutShort(message, summary(group.client, group.id))


def score_held_out(group: Group, runs: Iterable[str], only_valid: bool = False) -> set[str]:
    """Scores those of the runs' candidates that have no score yet. Returns all that are right, as `case:hash`."""
    begun = "SELECT id FROM runs WHERE parent = $first AND kind = 'study_scores' AND status != 'finished'"
    for row in group.client.rows(begun, {"first": group.id}):
        group.finish(row["id"])
    if job := scoring_job(group.client, group.id, runs, group.budget, only_valid):
        group.begin("scores", "Held-out scoring", job, kind="study_scores")
    return {name for name, right in held_out_scores(group.client, group.id).items() if right}
