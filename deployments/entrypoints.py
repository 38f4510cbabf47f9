"""The flows that deployments start. Each ends Completed only where the same command would exit 0."""

import json
import os
import signal
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from prefect import State, flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Completed, Failed

from redraft import front, judging
from redraft.analysis.alerts import APPRAISED, Appraisal, appraise, failure_alert
from redraft.analysis.history import suite_runs
from redraft.analysis.summary import RunSummary, summary
from redraft.analysis.wording import headline
from redraft.calibration.samples.sample import Part
from redraft.contracts.base import counted, shorten
from redraft.contracts.errors import BadInput, RedraftError
from redraft.contracts.schedule import Alert
from redraft.contracts.secrets import Redactor
from redraft.contracts.suite import Suite
from redraft.contracts.watcher import Watcher
from redraft.deployments.alerts import AlertSender
from redraft.deployments.follow_ups import follow_up, is_follow_up, waiting_run
from redraft.deployments.journal import note
from redraft.deployments.origin import Origin
from redraft.deployments.overlap import SuiteBusy, only_run, require_idle, require_unserved
from redraft.deployments.regressions import Inquiry
from redraft.experiments.improve.report import Regression
from redraft.experiments.matrix.plan import plan_matrix
from redraft.experiments.matrix.run import run_variants
from redraft.flows.launch import run_job
from redraft.flows.prefect_ui import hosting_runs
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import KeepDocument
from redraft.ledger.recall import find_run, variant_runs
from redraft.planning.cases import NothingNew
from redraft.planning.options import Options, plan
from redraft.readers.suite import LoadedSuite, load_suite
from redraft.runner.interrupts import handling_signals

UNREADABLE = "Unreadable"


class _JournalWatcher(Watcher):
    """Writes to the journal, and warnings to the flow run's log too."""

    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._logger = get_run_logger()
        self._warned: set[str] = set()

    def began(self, run: str, trials: int) -> None:
        note(f"Run {run} began, with {counted(trials, 'trial')}.", self._suite)

    def warning(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            note(message, self._suite)
            self._logger.warning("%s", message)


def _alert_sender(client: HomeClient, suite: str, run: str | None) -> AlertSender:
    return AlertSender(client, suite, run, _JournalWatcher(suite).warning)


def _redactor(suite: Suite | None) -> Redactor:
    return Redactor([os.environ.get(variable, "").strip() for _, variable in suite.key_variables()] if suite else [])


def _refusal(client: HomeClient, file: str, suite: Suite | None, error: Exception, alert: bool) -> State[None]:
    message = shorten(_redactor(suite)(str(error)), 2000)
    if alert:
        about, settings = (suite.name, suite.alerts) if suite else (file, None)
        if not suite and (origin := Origin.of_this_run()) and origin.file == Path(file):
            about, settings = origin.suite, origin.alerts
        _alert_sender(client, about, None).send([failure_alert(message)], settings)
    name = UNREADABLE if not suite else "Refused" if isinstance(error, BadInput) else "Unavailable"
    return Failed(name=name, message=message)


def _attempt(file: str, work: Callable[[HomeClient, LoadedSuite], State[None]], alert: bool = False) -> State[None]:
    """Reads the suite as it is now. What a command would print as an error becomes the flow run's state."""
    loaded = None
    with HomeClient() as client, hosting_runs():
        try:
            if origin := Origin.of_this_run():
                origin.require_folders()
            loaded = load_suite(file)
            return work(client, loaded)
        except SuiteBusy as busy:
            return Cancelled(name="Skipped", message=str(busy))
        except NothingNew as nothing:
            return Completed(name="NothingNew", message=str(nothing))
        except RedraftError as error:
            return _refusal(client, file, loaded.suite if loaded else None, error, alert)
        except KeyboardInterrupt:
            return Failed(name="Interrupted", message="It was interrupted before the run began.")


def _tick_time() -> datetime | None:
    """When the schedule meant this flow run to start, or None if a person started it."""
    run = context.flow_run if (context := FlowRunContext.get()) else None
    return run.expected_start_time if run and run.auto_scheduled else None


def _findings(appraisal: Appraisal) -> str:
    if not (comparison := appraisal.comparison):
        return " There is nothing to compare."
    drift = "" if not appraisal.drift else " Drift." if appraisal.drift.drifted else " No drift."
    return f" Against run {comparison.before.run}: {headline(comparison).lower()}.{drift}"


def _ending(ended: RunSummary, appraisal: Appraisal | None = None) -> State[None]:
    accepted = f"{ended.outcomes['accepted']:,} of {ended.trials:,} accepted"
    message = f"Run {ended.run}: {accepted}, {ended.spend.text}.{_findings(appraisal) if appraisal else ''}"
    if ended.status != "finished":
        hint = f"Why it stopped: {(ended.reason or '').rstrip('.')}. To go on: redraft resume {ended.run}"
        return Failed(name=ended.status.capitalize(), message=f"{message} {hint}")
    worse = [alert.kind for alert in (appraisal.alerts if appraisal else ()) if alert.kind in ("regression", "drift")]
    return Failed(name=worse[0].capitalize(), message=message) if worse else Completed(message=message)


def _begin(client: HomeClient, loaded: LoadedSuite, options: Options) -> list[RunSummary]:
    name, is_matrix = loaded.suite.name, bool(loaded.suite.matrix)
    if due := _tick_time():
        require_unserved(client, name, due)
    jobs = plan_matrix(loaded, **options) if is_matrix else [plan(loaded, **options)]
    require_idle(client, name)  # again, since reading many cases takes a while
    if is_matrix:
        return run_variants(jobs, _JournalWatcher(name))
    return [run_job(jobs[0], _JournalWatcher(name))]


def _looked_into(client: HomeClient, loaded: LoadedSuite, run: str, alert: Alert) -> Alert:
    """A regression's alert with what follows it, where the suite asks for that. Any other alert is left as it is."""
    if alert.kind != "regression" or not (settings := loaded.suite.on_regression):
        return alert
    regression = Regression(run=run, baseline=alert.details["previous_run"], stage=alert.details.get("stage", "final"))
    inquiry = Inquiry(client, loaded, settings, _JournalWatcher(loaded.suite.name), _redactor(loaded.suite), regression)
    # This may take hours, so it can be stopped. The alert is then sent with what there is.
    with handling_signals([signal.SIGTERM], signal.default_int_handler):
        return inquiry.added_to(alert)


def _appraised(client: HomeClient, loaded: LoadedSuite, ended: RunSummary) -> State[None]:
    appraisal = appraise(client, ended, at_first_pass=loaded.suite.on_regression is not None)
    body = json.dumps({"run": ended.run})
    alerts = [_looked_into(client, loaded, ended.run, alert) for alert in appraisal.alerts]
    _alert_sender(client, ended.suite, ended.run).send(alerts, loaded.suite.alerts)
    client.perform(KeepDocument(id=f"{APPRAISED} {ended.run}", kind=APPRAISED, key=ended.suite, body=body))
    return _ending(ended, appraisal)


@flow(name="redraft batch", retries=0, persist_result=False)
def batch(
    suite: str,
    cases: str | None = None,
    limit: int | None = None,
    trials: int = 1,
    concurrency: int = 16,
    budget: float | None = None,
    repair: bool = True,
    seed: int = 0,
    cache: bool = False,
) -> State[None]:
    """Runs a suite, compares the run with the previous one, checks drift, and sends alerts.

    Args:
        suite: The suite file.
        cases: A file of cases in place of the suite's, relative to the suite file.
        limit: Use only this many cases, from the top.
        trials: Trials of each case.
        concurrency: Calls in flight.
        budget: The run's cap in USD, in place of the suite's.
        repair: Repair what fails.
        seed: Fixes the order in which trials begin.
        cache: Reuse the replies of earlier runs, at no cost.
    """

    def work(client: HomeClient, loaded: LoadedSuite) -> State[None]:
        name = loaded.suite.name
        options: Options = {
            "cases": loaded.path(cases) if cases else None,
            "limit": limit,
            "trials": trials,
            "concurrency": concurrency,
            "budget": budget,
            "repair": repair,
            "seed": seed,
            "cache": cache,
        }
        if loaded.suite.schedule and loaded.suite.schedule.batch:
            options |= {"batch": True, "wait": False}
        with only_run(client, name):
            if waiting := waiting_run(client, name):
                front.resume(waiting, wait=False, watcher=_JournalWatcher(name))
                ended = [summary(client, run) for run in variant_runs(client, waiting) or [waiting]]
            elif is_follow_up():
                raise SuiteBusy("The run that it was to look at has been resumed by someone else.")
            else:
                ended = _begin(client, loaded, options)
            if any(run.stop_code == "waiting_for_batches" for run in ended):
                return Completed(name="Waiting", message=f"Run {ended[0].run} waits for its batches. {follow_up()}")
            # A finished run's alerts would not come again, so SIGTERM is ignored for the seconds that they take.
            with handling_signals([signal.SIGTERM], signal.SIG_IGN):
                endings = [_appraised(client, loaded, run) for run in ended]
        if len(ended) == 1:
            return endings[0]
        worst, message = max(endings, key=lambda state: state.is_failed()), front.rank(ended).text
        return worst.model_copy(update={"message": " ".join([message, *(state.message or "" for state in endings)])})

    return _attempt(suite, work, alert=True)


def _run_of(client: HomeClient, suite: str, run: str) -> str:
    if run == "last":
        if not (runs := suite_runs(client, suite)):
            raise BadInput(f"The suite '{suite}' has no run yet.")
        return str(runs[0]["id"])
    if (found := summary(client, find_run(client, run))).suite != suite:
        raise BadInput(f"Run {found.run} is of the suite '{found.suite}', and this deployment is for '{suite}'.")
    return found.run


@flow(name="redraft repair", retries=0, persist_result=False)
def repair(suite: str, run: str = "last", failure: str | None = None, budget: float | None = None) -> State[None]:
    """Repairs a run's failures from their stored steps, in a new run.

    Args:
        suite: The suite file.
        run: A run's id, the start of one, or `last` for this suite's newest.
        failure: Only the trials with a finding of this class.
        budget: The new run's cap in USD, in place of the suite's.
    """

    def work(client: HomeClient, loaded: LoadedSuite) -> State[None]:
        name = loaded.suite.name
        with only_run(client, name):
            earlier = _run_of(client, name, run)
            ended = front.repair(earlier, failure=failure or None, budget=budget, watcher=_JournalWatcher(name))
        if not ended:
            return Completed(name="NothingToRepair", message=f"Run {earlier} has no such failure in its loop.")
        return _ending(ended)

    return _attempt(suite, work)


@flow(name="redraft calibration", retries=0, persist_result=False)
def calibration(
    suite: str,
    judge: str,
    labels: str | None = None,
    part: Part | None = None,
    group: str | None = None,
    verdicts: str | None = None,
    concurrency: int = 16,
    budget: float | None = None,
) -> State[None]:
    """Measures a judge against labelled outputs. Later runs trust it as far as this shows.

    Args:
        suite: The suite file.
        judge: The judge's id.
        labels: The file of labelled rows, relative to the suite file. By default, reviewers' decisions.
        part: Grade only this part of the labels.
        group: A field that rows of one source share, so that they stay in one part.
        verdicts: Score the verdicts in this field of the rows, and call no model.
        concurrency: Calls in flight.
        budget: The cap in USD, in place of the suite's cap on a run.
    """

    def work(_: HomeClient, loaded: LoadedSuite) -> State[None]:
        result = judging.calibrate(
            loaded,
            judge,
            loaded.path(labels) if labels else None,
            part=part,
            group=group or None,
            verdicts=verdicts or None,
            concurrency=concurrency,
            budget=budget,
            watcher=_JournalWatcher(loaded.suite.name),
        )
        if result.effort and not result.effort.is_complete:
            return Failed(name="Incomplete", message=f"Run {result.effort.run}: {result.effort.reason}")
        lacking = [failure for failure, each in result.certification.items() if not each.certified]
        seen, standing = result.all.judge, f"not certified for {', '.join(lacking)}" if lacking else "certified"
        message = (
            f"'{judge}' agreed with {counted(seen.tp + seen.tn, 'label')}, passed {counted(seen.fp, 'bad output')} "
            f"and failed {counted(seen.fn, 'good one')}. It is {standing}."
        )
        if lacking and result.authority == "certified":
            return Failed(name="Uncertified", message=message)
        return Completed(message=message)

    return _attempt(suite, work)
