"""Measuring judges from Python. The commands `calibrate`, `stability` and `probe` call these functions."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack, get_args

from redraft.analysis.calibration import report
from redraft.analysis.calibration.bias import Probes, probe_results
from redraft.analysis.calibration.grades import Effort, Grade, read_grades, reported_versions
from redraft.analysis.calibration.preferences import Pairwise, pairwise_result
from redraft.analysis.calibration.report import Calibration, Pair
from redraft.analysis.calibration.stability import Stability, stability_of
from redraft.contracts.errors import BadInput
from redraft.contracts.families import family
from redraft.contracts.judges import Judge
from redraft.contracts.labels import Part, Sample
from redraft.contracts.records import RunOptions
from redraft.contracts.standing import UNTUNED_THRESHOLD, ProbeName
from redraft.contracts.watcher import Watcher
from redraft.flows.interrupts import run_interruptibly
from redraft.front import SuiteSource, checking_arguments, execute, load_suite
from redraft.ledger.client import HomeClient
from redraft.planning.authority import fingerprint, keep, same_family
from redraft.planning.calibration.judge_job import isolated_judge, judge_job
from redraft.planning.calibration.pairs import pairwise_job
from redraft.planning.calibration.probes import plan_probes
from redraft.planning.calibration.samples import first_attempts, judge_named, labelled_samples, pipeline_run
from redraft.planning.job import Job, with_changes
from redraft.readers.suite import LoadedSuite


class Spending(TypedDict, total=False):
    budget: float | None
    """USD for the measurement, in place of the suite's cap on a run."""
    concurrency: int
    cache: bool
    watcher: Watcher | None


def _options(spending: Spending, trials: int = 1) -> RunOptions:
    if unknown := spending.keys() - Spending.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    given: dict[str, Any] = {key: value for key, value in spending.items() if key in ("concurrency", "cache")}
    with checking_arguments():
        return RunOptions(trials=trials, **given)


def _loaded(suite: SuiteSource, judge: str, spending: Spending) -> tuple[LoadedSuite, Judge]:
    with checking_arguments():
        loaded = with_changes(load_suite(suite), budget=spending.get("budget"))
    return loaded, judge_named(loaded.suite, judge)


def _graded(job: Job, spending: Spending) -> tuple[list[Grade], Effort]:
    ended = run_interruptibly(execute(job, spending.get("watcher")))
    with HomeClient() as client:
        return read_grades(client, ended.run, ended.spend, ended.reason)


def _frozen_outputs(
    loaded: LoadedSuite, judge: Judge, labels: str | Path | None, from_run: str | None, limit: int | None
) -> tuple[list[Sample], str | None]:
    """With the run that they came from, if any."""
    if limit is not None and limit < 1:
        raise BadInput("limit: Input should be greater than 0.")
    if labels is not None and from_run is None:
        samples = labelled_samples(loaded.suite, judge, Path(labels))
    elif from_run is not None and labels is None:
        with HomeClient() as client:
            from_run = pipeline_run(client, from_run)
            samples = first_attempts(client, from_run, loaded.suite, judge)
    else:
        raise BadInput("Say which outputs to grade, with either --from RUN or --labels FILE.")
    cases = list(dict.fromkeys(sample.origin for sample in samples))
    chosen = set(random.Random(0).sample(cases, min(limit or len(cases), len(cases))))
    return [sample for sample in samples if sample.origin in chosen], from_run


def calibrate(
    suite: SuiteSource,
    judge: str,
    labels: str | Path | None = None,
    *,
    part: Part | None = None,
    group: str | None = None,
    verdicts: str | None = None,
    **spending: Unpack[Spending],
) -> Calibration:
    """Grades labelled outputs, and keeps the result for later runs. Without `labels`, reviewers' decisions serve.

    With `verdicts`, it scores those in that field of the rows, and asks no model.
    """
    (loaded, declared), options = _loaded(suite, judge, spending), _options(spending)
    rows = labelled_samples(loaded.suite, declared, None if labels is None else Path(labels), group, verdicts)
    labelled = [each for each in rows if each.label]
    if not labelled:
        raise BadInput(f"{labels}: no row has a `label`. Give each row one: pass or fail.")
    if not (samples := [each for each in labelled if part in (None, each.part)]):
        where = labels or "The reviews"
        raise BadInput(f"{where}: no labelled row is in the part '{part}'. Add rows, or give some `split: {part}`.")
    scored = (
        not verdicts
        and not declared.panel
        and any(loaded.suite.models[m].provider == "nli" for m in declared.model_names)
    )
    if scored and declared.threshold is None and part == "certify":
        raise BadInput("The threshold is tuned on the other part. Leave out --part, or give the judge a `threshold`.")
    effort, tuned, threshold = None, None, None
    if verdicts:
        pairs = [Pair(each, each.label, each.recorded) for each in samples if each.label and each.recorded]
    else:
        grades, effort = _graded(judge_job(loaded, declared, samples, "calibration", options), spending)
        if scored:
            tuned = report.tuned_threshold(declared, samples, grades) if declared.threshold is None else None
            threshold = next(each for each in (declared.threshold, tuned, UNTUNED_THRESHOLD) if each is not None)
        by_id = {grade.sample: grade for grade in grades}
        pairs = [
            Pair(each, each.label, grade.grading(judge, declared.criteria_for(each.case.fields), threshold), grade)
            for each in samples
            if each.label and (grade := by_id.get(each.case.id))
        ]
    identity = fingerprint(loaded.suite, declared)
    tune, certify = (report.scores([pair for pair in pairs if pair.sample.part == each]) for each in get_args(Part))
    with HomeClient() as client:
        calibration = Calibration(
            suite=loaded.suite.name,
            judge=judge,
            authority=declared.authority,
            fingerprint=identity.key,
            versions=reported_versions(client, effort.run).get(judge, ()) if effort else (),
            effort=effort,
            unlabelled=len(rows) - len(labelled),
            threshold=threshold,
            threshold_tuned=tuned is not None,
            all=report.scores(pairs),
            tune=tune,
            certify=certify,
            certification=report.certification(loaded.suite.certify, certify.classes),
            mistaken=report.mistaken(pairs),
            labellers=report.labellers(pairs),
            disagreements=report.disagreements(declared, loaded.suite.step_of(declared), pairs),
        )
        return keep(client, calibration, identity, pairs)


def stability(
    suite: SuiteSource,
    judge: str,
    *,
    labels: str | Path | None = None,
    from_run: str | None = None,
    repeats: int = 5,
    limit: int | None = None,
    **spending: Unpack[Spending],
) -> Stability:
    """Grades the outputs in a file, or a run's first attempts, `repeats` times each."""
    if repeats < 2:
        raise BadInput("repeats: a judge can disagree with itself only over 2 or more.")
    (loaded, declared), options = _loaded(suite, judge, spending), _options(spending, repeats)
    samples, parent = _frozen_outputs(loaded, declared, labels, from_run, limit)
    doubting = isolated_judge(loaded.suite, declared, unsure="escalate")  # so that an `unknown` shows as one
    job = judge_job(loaded, declared, samples, "stability", options, parent=parent, variants=[doubting])
    return stability_of(loaded.suite.name, declared, repeats, samples, *_graded(job, spending))


def probe(
    suite: SuiteSource,
    judge: str,
    *,
    labels: str | Path | None = None,
    from_run: str | None = None,
    only: Sequence[str] = (),
    reword: Mapping[str, str] | None = None,
    limit: int | None = None,
    **spending: Unpack[Spending],
) -> Probes:
    """Looks for biases. `reword` gives other wordings of criteria, by their ids."""
    (loaded, declared), options = _loaded(suite, judge, spending), _options(spending)
    samples, parent = _frozen_outputs(loaded, declared, labels, from_run, limit)
    wanted = only or get_args(ProbeName)
    plan = plan_probes(loaded.suite, declared, samples, wanted, reword or {})
    job = judge_job(
        loaded, declared, samples, "probe", options, parent=parent, variants=plan.variants, variations=plan.variations
    )
    grades, effort = _graded(job, spending)
    own_family = family(loaded.suite.model_of(declared).model)
    return Probes(
        suite=loaded.suite.name,
        judge=judge,
        effort=effort,
        same_family_as=same_family(loaded.suite, declared),
        probes=probe_results(declared, own_family, wanted, plan.skipped, samples, grades),
    )


def pairwise(a: str, b: str, judge: str, **spending: Unpack[Spending]) -> Pairwise:
    """Asks a judge which of two runs has the better output for each trial that they share, in both orders."""
    with HomeClient() as client, checking_arguments():
        runs = pipeline_run(client, a), pipeline_run(client, b)
        job, samples = pairwise_job(client, *runs, judge, spending.get("budget"), _options(spending))
    return pairwise_result(judge, runs, samples, *_graded(job, spending))
