"""From a run, a baseline or a stretch of a service's traffic to the trials that are explained and compared."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from redraft.analysis.baselines import side_named
from redraft.analysis.rates import Stage
from redraft.analysis.traffic import Period, live_runs
from redraft.contracts.errors import BadInput
from redraft.contracts.records import RunSpec
from redraft.contracts.run_kinds import has_trait
from redraft.contracts.sources import FAILED, HIDDEN_FIELDS, SOURCE_TRIAL
from redraft.contracts.suite import Suite
from redraft.contracts.templates import case_fields_in
from redraft.experiments.development import split_cases
from redraft.experiments.explain.report import Selection
from redraft.experiments.explain.trials import GradedTrial, graded_trials
from redraft.ledger.reader import Reader, Row
from redraft.ledger.recall import find_run, stored_spec
from redraft.review.new_cases import inputs_of

Moment = str | float | datetime

MOST_TRIALS = 50_000
_LEAST_EARLIER_REQUESTS = 1000
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_FAR_FUTURE = 1e11
_SIZES = "SELECT run, id AS case_id, strlen(fields) AS size FROM cases"


def _seconds(name: str, given: Moment | None) -> float | None:
    if isinstance(given, str):
        if ago := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd])", given):
            return time.time() - float(ago[1]) * _SECONDS_IN[ago[2]]
        try:
            given = float(given) if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", given) else datetime.fromisoformat(given)
        except ValueError:
            forms = "2026-03-31T14:00, which is in UTC, or as 30m, 6h or 2d ago"
            raise BadInput(f"{name}: '{given}' is not a time. Write it as {forms}.") from None
    if isinstance(given, datetime):
        return given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    if given is not None and not math.isfinite(given):
        raise BadInput(f"{name}: {given} is not a time.")
    return given


def can_be_explained(kind: str) -> bool:
    """Whether the trials of this kind of run are a pipeline's answers."""
    return not any(has_trait(kind, trait) for trait in ("measures_judge", "quotes_trials", "no_trials"))


def _explainable_spec(reader: Reader, run: str) -> RunSpec:
    if not can_be_explained((spec := stored_spec(reader, run)).kind):
        raise BadInput(f"Run {run} ({spec.kind}) holds no answers of a pipeline, so it has no failures to explain.")
    return spec


def select(
    reader: Reader,
    run: str,
    baseline: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    stage: Stage = "final",
) -> Selection:
    """Finds the runs and the times that these names stand for. Raises BadInput."""
    run = find_run(reader, run)
    spec, start, end = _explainable_spec(reader, run), _seconds("since", since), _seconds("until", until)
    if stage not in ("final", "first-pass"):
        raise BadInput(f"stage: give 'final' or 'first-pass', and not '{stage}'.")
    if (start, end) != (None, None) and not has_trait(spec.kind, "serves_requests"):
        name = "until" if start is None else "since"
        raise BadInput(f"{name}: it picks a stretch of a service's requests, and run {run} is not a service's.")
    if start is not None and end is not None and start >= end:
        raise BadInput("since: it must be before `until`.")
    if baseline is not None:
        if not (side := side_named(reader, baseline, spec.suite["name"], run, with_results=True)).run:
            raise BadInput(f"baseline: {baseline} is an export, and causes are found only in a stored run.")
        _explainable_spec(reader, baseline := side.name)
        if baseline == run:
            raise BadInput(f"baseline: run {run} cannot be compared with itself.")
    return Selection(run=run, baseline=baseline, since=start, until=end, stage=stage)


@dataclass
class Population:
    """The trials of one explanation."""

    reader: Reader
    selection: Selection
    specs: dict[str, RunSpec]
    trials: list[GradedTrial]
    """The trials that are explained."""
    before: list[GradedTrial]
    """With `after`, the decided trials on each side of the test for a rise."""
    after: list[GradedTrial]
    compared_with: str | None
    warnings: list[str]

    @property
    def spec(self) -> RunSpec:
        return self.specs[self.selection.run]

    @cached_property
    def suite(self) -> Suite:
        return Suite.stored(self.spec.suite)

    @property
    def is_live(self) -> bool:
        return has_trait(self.spec.kind, "serves_requests")

    @cached_property
    def pool(self) -> list[GradedTrial]:
        """The decided trials of both sides.

        Causes are drawn from these. One that was picked for being common on one side would seem to have risen.
        """
        return [trial for trial in dict.fromkeys([*self.trials, *self.before]) if trial.is_decided]

    @cached_property
    def _suites(self) -> list[Suite]:
        versions = {(spec.contract_version, spec.steps_version): spec.suite for spec in self.specs.values()}
        return [Suite.stored(data) for data in versions.values()]

    @cached_property
    def held_out_fields(self) -> set[str]:
        """The hidden fields, and those that are not declared so but give held-out evaluators their answers."""
        names: set[str] = set()
        for suite in self._suites:
            references = case_fields_in([suite.holdout.checks, [judge.reference for judge in suite.holdout.judges]])
            names |= {*suite.hidden, *references - case_fields_in([suite.steps, suite.checks])}
        return names

    @cached_property
    def secret_checks(self) -> set[str]:
        return {check.id for suite in self._suites for _, check in suite.placed_checks() if check.is_secret}

    @cached_property
    def reference_fields(self) -> set[str]:
        """The held-out fields that a model may be shown of a development case: those that say what a check wanted."""
        evaluators = [each for suite in self._suites for _, each in suite.evaluators()]
        secret = case_fields_in([each for each in evaluators if each.id in self.secret_checks])
        return self.held_out_fields & case_fields_in(evaluators) - secret

    @cached_property
    def _not_inputs(self) -> set[str | None]:
        recorded = {step.recorded_field for suite in self._suites for step in suite.steps}
        return {"id", FAILED, HIDDEN_FIELDS, SOURCE_TRIAL, self.suite.case_checks, *recorded, *self.held_out_fields}

    def inputs(self, trial: GradedTrial) -> dict[str, Any]:
        """The fields of a trial's case that are neither held out nor a recorded output."""
        if trial.is_removed:
            return {}
        given = inputs_of(self.suite, trial.case.fields)
        return {name: value for name, value in given.items() if name not in self._not_inputs}

    @cached_property
    def development(self) -> set[GradedTrial]:
        """The trials whose held-out results a model may be shown, and from which proposals are made."""
        # A baseline run's cases must not move the split, which `improve` makes from the suite's cases too.
        source = self.pool if self.is_live else self.trials
        cases = {trial.case.id: trial.case for trial in source if not trial.is_removed}
        ids = {case.id for case in split_cases(self.reader, self.suite, list(cases.values())).development}
        return {trial for trial in self.pool if trial.case.id in ids and not trial.is_removed}


def _load(reader: Reader, rows: Sequence[Row], stage: Stage) -> list[GradedTrial]:
    """The trials that these rows name, in the order of the rows."""
    sizes: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for row in rows:
        sizes[row["run"]][row["seq"]] = row["size"]
    found = {(run, each.seq): each for run in sizes for each in graded_trials(reader, run, sizes[run], stage)}
    return [found[key] for row in rows if (key := (row["run"], row["seq"])) in found]


def _of_run(reader: Reader, run: str) -> list[Row]:
    """A run's trials in the order of its cases. They were shuffled, so the first of a very long run are a sample."""
    return reader.rows(
        "SELECT run, seq, strlen(fields) AS size FROM (FROM trials WHERE run = $run AND seq < $most) "
        "JOIN (SELECT id AS case_id, position, fields FROM cases WHERE run = $run) USING (case_id) "
        "ORDER BY position, trial",
        {"run": run, "most": MOST_TRIALS},
    )


def _of_period(reader: Reader, period: Period, most: int) -> list[Row]:
    """The latest requests of a period that count in its rates, in the order of time."""
    return reader.rows(
        f"SELECT run, seq, size FROM (FROM ({period.requests}) WHERE counted ORDER BY moment DESC LIMIT $most) "
        "JOIN (SELECT run, seq, case_id FROM trials WHERE run BETWEEN $first AND $last) USING (run, seq) "
        f"JOIN ({_SIZES} WHERE run BETWEEN $first AND $last) USING (run, case_id) ORDER BY moment, run, seq",
        {**period.names, "most": most},
    )


def _decided(trials: Iterable[GradedTrial]) -> list[GradedTrial]:
    return [trial for trial in trials if trial.is_decided]


def load_population(reader: Reader, selection: Selection) -> Population:
    """Reads the selected trials. Without a baseline, a service's requests are compared with earlier ones."""
    run, since, stage = selection.run, selection.since, selection.stage
    spec, compared_with, warnings = stored_spec(reader, run), None, []
    if is_live := has_trait(spec.kind, "serves_requests"):
        runs = [each for each in live_runs(reader, spec.suite["name"]) if since is not None or each.id == run]
        until = _FAR_FUTURE if selection.until is None else selection.until
        rows = _of_period(reader, Period(runs, since or 0, until), MOST_TRIALS)
    else:
        rows = _of_run(reader, run)
    if len(rows) == MOST_TRIALS:
        warnings.append(f"At most {MOST_TRIALS:,} trials are read: {'the latest' if is_live else 'a fair sample'}.")
    trials = _load(reader, rows, stage)
    before, after = [], _decided(trials)
    if selection.baseline:
        before, compared_with = _load(reader, _of_run(reader, selection.baseline), stage), f"run {selection.baseline}"
    elif since is not None:
        earlier = _of_period(reader, Period(runs, 0, since), max(len(rows), _LEAST_EARLIER_REQUESTS))
        before, compared_with = _load(reader, earlier, stage), "the requests before this stretch"
    elif is_live and len(after) > 1:
        half = len(after) // 2
        before, after, compared_with = after[:half], after[half:], "the earlier half of these requests"
    if compared_with and not (before := _decided(before)):
        warnings.append(f"No cause was tested for a rise: there is no stored result of {compared_with}.")
    specs = {name: stored_spec(reader, name) for name in {run, *(trial.run for trial in (*trials, *before))}}
    if len({each.contract_version for each in specs.values()}) > 1:
        warnings.append("The checks or judges differ between these runs, which may itself make a cause rise.")
    return Population(reader, selection, specs, trials, before, after, compared_with if before else None, warnings)
