"""Which routes pay on this suite? Tuning chooses them on some cases, and confirms them once on the others."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, cast

from redraft.analysis.summary import summaries
from redraft.contracts.base import counted
from redraft.contracts.errors import BadInput
from redraft.contracts.stops import AT_A_CAP
from redraft.contracts.suite import Suite
from redraft.contracts.watcher import Watcher
from redraft.experiments.arm_comparison import ArmComparer, Totals
from redraft.experiments.arm_results import TrialKey
from redraft.experiments.arm_runs import new_group, plan_shared
from redraft.experiments.arms import arm_job, fixers, unsampled, without_feedback
from redraft.experiments.group import ExperimentCutShort, Group, resumed_group, with_caps
from redraft.experiments.suite_edits import edit_suite, require_unchanged
from redraft.experiments.tune.bound.plan import CONFIDENCE, has_max_error, plan_bound
from redraft.experiments.tune.bound.report import BoundTuning
from redraft.experiments.tune.bound.run import complete_bound
from redraft.experiments.tune.plan import TunePlan, plan_tuning, with_examples
from redraft.experiments.tune.report import Edit, TunedArm, Tuning
from redraft.experiments.tune.search import PolicyResults, PolicyRunner, Search
from redraft.experiments.tune.stages import CONFIRM, TRY, cost_unit, searching_group, tuned_suite
from redraft.ledger.client import HomeClient
from redraft.ledger.recall import group_runs, stored_cases, stored_spec
from redraft.planning.job import bound_for, stored_suite
from redraft.planning.options import Options
from redraft.readers.suite import SuiteSource, load_suite


def tune(
    suite: SuiteSource,
    *,
    budget_tokens: int | None = None,
    cap: float | None = None,
    cap_tokens: int | None = None,
    confirm: float = 0.5,
    models: Iterable[str] | None = None,
    examples: int = 0,
    max_error: float | None = None,
    confidence: float | None = None,
    watcher: Watcher | None = None,
    inline: bool = False,
    **options: Unpack[Options],
) -> Tuning | BoundTuning:
    """Finds the fixes and routes that pay on some cases, and confirms them on the others.

    With `max_error`, it finds the policy that accepts most while the error among accepted answers stays under that
    rate, with a `confidence` of 0.9 unless another is given. The result is then a `BoundTuning`.

    `confirm` is the share of cases that play no part in the choice. With `inline`, Prefect is not used.
    It changes no file: see `write_tuning`.
    """
    loaded, watcher = load_suite(suite), watcher or Watcher()
    caps = with_caps(loaded.suite.budget, run_tokens=budget_tokens, trial=cap, trial_tokens=cap_tokens)
    if examples < 0 or options.get("trials", 1) != 1:
        raise BadInput("Tuning takes one trial of each case, and 0 or more examples.")
    if max_error is None and confidence is not None:
        raise BadInput("confidence: it is that of a bound on the error, so give `max_error` too.")
    if max_error is not None and examples:
        raise BadInput("examples: a tuning with `max_error` changes no prompt. Tune the examples first.")
    if max_error is not None and (cap, cap_tokens) != (None, None):
        raise BadInput("cap: a bound holds only under the cap that was tested, so put that in the suite's `budget`.")
    with bound_for(None, inline):
        shared = plan_shared(loaded, caps, options, "tune", watcher)
        given = (shared.loaded, shared.cases, shared.spec.options, confirm, models)
        if max_error is None:
            job = plan_tuning(*given, examples)
        else:
            job = plan_bound(*given, max_error, CONFIDENCE if confidence is None else confidence)
        with new_group(job.with_spec(label=shared.spec.label), watcher) as group:
            return complete(group)


def resume_tuning(
    name: str,
    *,
    budget: float | None = None,
    budget_tokens: int | None = None,
    watcher: Watcher | None = None,
    inline: bool = False,
) -> Tuning | BoundTuning:
    """Runs what is left of a tuning, and reports it. Once confirming has begun, the choice stays as it is."""
    with bound_for(None, inline), resumed_group(name, "tune", watcher, budget, budget_tokens) as group:
        return complete(group)


def write_tuning(tuning: Tuning | BoundTuning) -> Path:
    """Makes the recommended edits in the suite's file, provided that it is still what was tuned."""
    if tuning.suite_file is None:
        raise BadInput("This suite has no file to write to.")
    path, edits = Path(tuning.suite_file), [(edit.path, edit.value) for edit in tuning.recommended]
    with HomeClient() as client:
        require_unchanged(path, stored_suite(stored_spec(client, tuning.tuning)).suite)
    if edits:
        edit_suite(path, edits)
    return path


def _edits(old: Suite, new: Suite) -> Iterator[Edit]:
    was = fixers(old)
    for name, (path, opts_in) in fixers(new).items():
        if opts_in != was[name][1]:
            yield Edit(path=(*path, "fix"), value=opts_in, name=f"{path[0]}.{name.removesuffix('.schema')}.fix")
    for failure, route in new.routes.items():
        if route != old.routes.get(failure):
            value = route.model_dump(mode="json", exclude_unset=True)
            yield Edit(path=("routes", failure), value=value, name=f"routes.{failure}")


def _search(confirmer: PolicyRunner, keys: list[TrialKey], models: Sequence[str]) -> Search:
    """Finishes the first attempts, and searches on the development trials until the search's budget runs out."""
    searching = searching_group(confirmer.group)
    search = Search(replace(confirmer, group=searching, stage=TRY), keys, models, confirmer.loaded.suite)
    try:
        search.run()
    except ExperimentCutShort as cut:
        if cut.summary.stop_code not in AT_A_CAP:
            raise
        search.notes.append("The budget ended the search early, so a better ladder may not have been tried.")
    return search


def _with_best_examples(search: Search, most: int) -> tuple[Suite, list[str]]:
    """The chosen suite with up to `most` repaired development cases as examples, and the ids of those cases."""
    repaired = []
    for key, trajectory in search.best.trajectories.items() if search.best and most else ():
        if trajectory.accepted[-1] and trajectory.state and trajectory.state.best and trajectory.state.best.round > 1:
            record = cast(PolicyResults, search.best).records[key]
            repaired.append((record.case, record.rounds[trajectory.state.best.round - 1].candidate))
    return with_examples(search.suite, repaired, most) if repaired else (search.suite, [])


def _confirm(
    runner: PolicyRunner, proposed: Suite, taught: Suite | None, keys: list[TrialKey]
) -> dict[TunedArm, PolicyResults]:
    """Runs every arm on the confirming trials. `taught` is the proposal with examples, if there are any."""
    suite, group = runner.loaded.suite, runner.group
    runs: dict[TunedArm, tuple[str, Suite]] = {}
    if not unsampled(suite):
        runs["blind_retry"] = runner.run("Confirming: blind retry", without_feedback(suite), keys, "retry"), suite
    runs["current"] = runner.run("Confirming: the suite as it is", suite, keys), suite
    runs["proposed"] = runner.run("Confirming: the proposal", proposed, keys), proposed
    if taught:
        ids = {case for case, _ in keys}
        cases = [case for case in stored_cases(group.client, group.id) if case.id in ids]
        run = group.run_once(
            runner.name(taught, keys, "targeted"),
            "Confirming: with examples",
            lambda budget: arm_job(runner.with_budget(taught, budget), cases, group.spec, "targeted"),
        )
        runs["with_examples"] = run, taught
    (plain,) = runner.read([runs["current"]], keys, once=True)
    return {"no_repair": plain, **dict(zip(runs, runner.read(list(runs.values()), keys), strict=True))}


def _warnings(group: Group, arms: dict[TunedArm, PolicyResults], no_examples: bool) -> list[str]:
    (earlier,) = group.client.rows(
        "SELECT count(*) AS n FROM runs mine JOIN runs other USING (suite) WHERE mine.id = $first "
        "AND other.created_at < mine.created_at AND other.kind = 'tune' AND other.parent IS NULL "
        "AND list_has_any("
        "(other.spec ->> '$.group.plan') ->> '$.confirm[*]', (mine.spec ->> '$.group.plan') ->> '$.confirm[*]')",
        {"first": group.id},
    )
    errors = len(
        {key for arm in arms.values() for key, trajectory in arm.trajectories.items() if trajectory.ended_in_error}
    )
    possible: dict[str, Any] = {
        f"These confirming cases were used by {counted(earlier['n'], 'earlier tuning')}. If its result led to a "
        "change, they have played a part in the choice.": earlier["n"],
        f"{counted(errors, 'confirming case')} had an error in some arm, which counts as not accepted.": errors,
        "No repaired development case could serve as an example.": no_examples,
    }
    return [warning for warning, applies in possible.items() if applies]


def complete(group: Group) -> Tuning | BoundTuning:
    """Runs what is left of the search and of the confirming arms, and returns the report."""
    client, first, spec = group.client, group.id, group.spec
    if has_max_error(spec):
        return complete_bound(group)
    plan, loaded = TunePlan.of(spec), tuned_suite(spec)
    suite, cases, confirming = loaded.suite, list(stored_cases(client, first)), set(plan.confirm)
    runner = PolicyRunner(group, group, loaded, cost_unit(suite, spec, plan.models), CONFIRM)
    search = _search(runner, [(case.id, 1) for case in cases if case.id not in confirming], plan.models)
    taught, example_cases = _with_best_examples(search, plan.examples)
    arms = _confirm(runner, search.suite, taught if example_cases else None, [(case, 1) for case in plan.confirm])

    comparer = ArmComparer(cases, suite.cluster)
    parts = {part.run: part for part in summaries(client, group_runs(client, first))}
    plain, last = arms["no_repair"].trajectories, taught.steps[-1]
    unpriced = sum(part.spend.unpriced_calls for part in parts.values())
    system = getattr(last, "system", None)
    return Tuning(
        tuning=first,
        suite=suite.name,
        suite_file=spec.suite_file,
        unit=runner.unit,
        development_cases=len(cases) - len(confirming),
        confirming_cases=len(confirming),
        repairable=sum(not (trajectory.passed_gates or trajectory.ended_in_error) for trajectory in plain.values()),
        tries=tuple(search.tries),
        edits=tuple(_edits(suite, search.suite)),
        example_edit=Edit(path=("steps", len(suite.steps) - 1, "system"), value=system, name=f"steps.{last.id}.system")
        if example_cases
        else None,
        example_cases=tuple(example_cases),
        arms={name: comparer.result(arm.trajectories, plain, runner.unit, not unpriced) for name, arm in arms.items()},
        against={
            name: comparer.lead(arm.trajectories, arms["proposed"].trajectories)
            for name, arm in arms.items()
            if name not in ("no_repair", "proposed")
        },
        warnings=(
            *search.notes,
            *_warnings(group, arms, bool(plan.examples and not example_cases)),
            *parts[first].trust.notes(),
        ),
        **Totals.of(parts.values()),
    )
