"""How a command that ran something ends: what it prints and writes, and its exit status."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from redraft.cli.options import AsJson, GatedRate, stages_of
from redraft.cli.runs import LAST, LAST_PASSED, opened_run, side_named
from redraft.cli.terminal import INCOMPLETE, MISSED, plain, print_json, say, written_to
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.analysis.comparison import Comparison
    from redraft.analysis.gate_records import Gate
    from redraft.analysis.sides import Side
    from redraft.analysis.summary import RunSummary
    from redraft.contracts.suite import Suite
    from redraft.ledger.client import HomeClient
    from redraft.ledger.reader import Reader


def _require_writable(flag: str, path: Path) -> None:
    """Tries it, and leaves no file that a CI server could take for a result."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        existed = path.exists() or path.is_symlink()
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise BadInput(f"{flag}: {path} cannot be written: {error.strerror}.") from None


def _required_rate(given: str) -> tuple[str, float]:
    check, _, rate = given.rpartition("=")
    with suppress(ValueError):
        if check and 0 <= float(rate) <= 1:
            return check, float(rate)
    raise BadInput(f"--require takes a check's id and a rate from 0 to 1, such as no_pii=1, and not '{given}'.")


def _suite_and_run(file: Path | None, run: str | None) -> tuple["Suite | None", str | None]:
    from redraft.contracts.suite import Suite
    from redraft.ledger.recall import stored_spec
    from redraft.readers.suite import read_suite

    if run is None:
        return read_suite(file).suite if file else None, None
    with opened_run(run) as (client, found):
        return Suite.model_validate(stored_spec(client, found).suite), found


@Parameter(name="*")
@dataclass(frozen=True)
class Ending:
    """The flags that `run`, `resume` and `repair` share."""

    min_pass: Annotated[float | None, Parameter(help="Exit 1 if the pass rate is under this, such as 0.9.")] = None
    baseline: Annotated[
        str | None,
        Parameter(help="Exit 1 if significantly worse than this run, `last`, `last-passed` or a JSONL export."),
    ] = None
    junit: Annotated[Path | None, Parameter(help="Write JUnit XML to this file.")] = None
    markdown: Annotated[Path | None, Parameter(help="Write a Markdown report to this file.")] = None
    as_json: AsJson = False
    gate: Annotated[
        GatedRate, Parameter(help="The pass rate that --min-pass and --baseline judge. `both` takes either miss.")
    ] = "final"
    require: Annotated[
        tuple[str, ...],
        Parameter(
            help="CHECK=RATE: exit 1 if that check passes less often. May be repeated.", negative=(), show_default=False
        ),
    ] = ()
    max_regressions: Annotated[
        int | None, Parameter(help="Exit 1 if more cases than this passed in the baseline and fail now.")
    ] = None

    def check(self, suite: Path | None = None, run: str | None = None) -> None:
        """Called before anything is spent, with the suite's file or the run that the command goes on from."""
        if self.min_pass is not None and not 0 <= self.min_pass <= 1:
            raise BadInput(f"--min-pass is a rate from 0 to 1, such as 0.9, and not {self.min_pass:g}.")
        if self.max_regressions is not None and self.max_regressions < 0:
            raise BadInput(f"--max-regressions is a count of 0 or more, and not {self.max_regressions}.")
        if self.max_regressions is not None and self.baseline is None:
            raise BadInput("--max-regressions counts cases that passed in a baseline, so give --baseline too.")
        if self.gate != "final" and self.min_pass is None and self.baseline is None:
            raise BadInput("--gate chooses the rate that --min-pass and --baseline judge, so give one of them too.")
        if self.required or self.baseline == LAST_PASSED:
            self._check_against(*_suite_and_run(suite, run))
        if (before := self.before) and not before.cases:
            raise BadInput(f"--baseline: no trial of {before.name} has a result to compare with.")
        given = {
            "--baseline": self.baseline and Path(self.baseline),
            "--junit": self.junit,
            "--markdown": self.markdown,
        }
        flags: dict[Path, str] = {}
        for flag, path in given.items():
            if path and (other := flags.setdefault(path.resolve(), flag)) != flag:
                raise BadInput(f"{other} and {flag} both name {path}.")
            if path and flag != "--baseline":
                _require_writable(flag, path)

    def _check_against(self, suite: "Suite | None", run: str | None) -> None:
        from redraft.analysis.gates import refuse_unknown_checks

        if suite:
            refuse_unknown_checks(suite, self.required)
            self.baseline_for(suite.name, run)

    @cached_property
    def required(self) -> dict[str, float]:
        """By check. Of two rates for one check, the higher."""
        rates: dict[str, float] = {}
        for check, rate in map(_required_rate, self.require):
            rates[check] = max(rate, rates.get(check, 0))
        return rates

    @cached_property
    def before(self) -> "Side | None":
        """The baseline as it was before the run."""
        return self._side()

    def baseline_for(self, suite: str, run: str | None) -> "Side | None":
        return self._side(suite, run) if self.baseline in (LAST, LAST_PASSED) else self.before

    def _side(self, suite: str | None = None, besides: str | None = None) -> "Side | None":
        try:
            return None if self.baseline is None else side_named(self.baseline, suite, besides, with_results=True)
        except BadInput as error:
            raise BadInput(f"--baseline: {error}") from None


NO_FLAGS = Ending()


def _compared_with(reader: "Reader", before: "Side", run: str) -> "Comparison":
    from redraft.analysis.comparison import compare
    from redraft.analysis.sides import stored_side

    return compare(before, stored_side(reader, run))


def _baseline_gates(ending: Ending, comparison: "Comparison") -> Iterator["Gate"]:
    from redraft.analysis.gates import baseline_gate, regressions_gate

    yield from (baseline_gate(comparison, stage) for stage in stages_of(ending.gate))
    if ending.max_regressions is not None:
        yield regressions_gate(comparison, ending.max_regressions)


def _gates(reader: "Reader", run: "RunSummary", ending: Ending, comparison: "Comparison | None") -> Iterator["Gate"]:
    from redraft.analysis.gates import check_gates, pass_rate_gate

    if ending.min_pass is not None:
        yield from (pass_rate_gate(run, ending.min_pass, stage) for stage in stages_of(ending.gate))
    if ending.required:
        yield from check_gates(reader, run, ending.required)
    if comparison:
        yield from _baseline_gates(ending, comparison)


def _against_last_passed(reader: "Reader", run: "RunSummary", ending: Ending, last: str) -> tuple[str | None, bool]:
    """Where `last` had not passed: a note that says so, and whether this run is as good as the last that had."""
    from redraft.analysis.gate_records import did_not_pass, last_passed
    from redraft.analysis.sides import stored_side

    if not did_not_pass(reader, last):
        return None, True
    note = f"The baseline, {last}, missed its gates or was no better than a run that did."
    if not (good := last_passed(reader, run.suite, run.run)):
        return note, True
    met = all(gate.met for gate in _baseline_gates(ending, _compared_with(reader, stored_side(reader, good), run.run)))
    return (
        f"{note} `--baseline {LAST_PASSED}` takes {good}, against which this run {'passes' if met else 'fails'}.",
        met,
    )


def _keep_gates(client: "HomeClient", run: str, gates: tuple["Gate", ...], passed: bool) -> None:
    from redraft.analysis.gate_records import GATES, GateRecord
    from redraft.ledger.operations import KeepDocument

    body = GateRecord(gates=gates, passed=passed).model_dump_json()
    client.perform(KeepDocument(id=uuid.uuid4().hex, kind=GATES, key=run, body=body))


def _write_files(
    reader: "Reader", run: str, ending: Ending, gates: tuple["Gate", ...], comparison: "Comparison | None"
) -> None:
    if ending.junit:
        from redraft.cli.views.junit import write_junit

        with written_to(ending.junit) as file:
            write_junit(reader, run, file, gates, comparison)
    if ending.markdown:
        from redraft.cli.views.markdown import write_markdown

        with written_to(ending.markdown) as file:
            write_markdown(reader, run, file, gates, comparison)


def _print(reader: "HomeClient", summary: "RunSummary", comparison: "Comparison | None", as_json: bool) -> None:
    from redraft.analysis.overfitting import cautions
    from redraft.analysis.trials import notable_trials
    from redraft.cli.views.sections import print_sections
    from redraft.cli.views.summary import print_summary

    warnings = cautions(reader, summary)
    if as_json:
        print_json({**dict(summary), "comparison": comparison} if comparison else summary)
        if summary.reason:
            say(f"Run {summary.run} is {summary.status}: {summary.reason}", stderr=True)
        for warning in warnings:
            say(plain(f"Warning: {warning.message}", "yellow"), stderr=True)
        return
    print_summary(reader, summary, notable_trials(reader, summary.run, 200), with_trials=False, warnings=warnings)
    if comparison:
        from redraft.cli.views.comparison import comparison_sections

        print_sections(comparison_sections(comparison))
        say()


def _judged(
    client: "HomeClient", summary: "RunSummary", ending: Ending
) -> tuple["RunSummary", "Comparison | None", list[str]]:
    """With its gates, which are stored; its comparison with any baseline; and warnings."""
    from redraft.analysis.wording import comparison_warnings

    before = ending.baseline_for(summary.suite, summary.run)
    comparison = _compared_with(client, before, summary.run) if before else None
    warnings, as_good = list(comparison_warnings(comparison)) if comparison else [], True
    if comparison and ending.baseline == LAST:
        note, as_good = _against_last_passed(client, summary, ending, comparison.before.run)
        if note:
            comparison = comparison.model_copy(update={"notes": (*comparison.notes, note)})
            warnings.append(note)
    gates = tuple(_gates(client, summary, ending, comparison))
    if gates:
        _keep_gates(client, summary.run, gates, all(gate.met for gate in gates) and as_good)
    return summary.model_copy(update={"gates": gates}), comparison, warnings


def _status(summary: "RunSummary", warnings: list[str], prefix: str = "") -> int:
    for warning in warnings:
        say(plain(f"Warning: {prefix}{warning}", "yellow"), stderr=True)
    if summary.status != "finished" or summary.review.waiting:
        return INCOMPLETE
    for gate in summary.gates:
        say(plain(prefix + gate.message, "green" if gate.met else "red"), stderr=True)
    return 0 if all(gate.met for gate in summary.gates) else MISSED


def conclude(summary: "RunSummary", ending: Ending) -> int:
    """Writes the files that were asked for, prints how a run ended, and gives the exit status."""
    from redraft.ledger.client import HomeClient

    with HomeClient() as client:
        judged, comparison, warnings = _judged(client, summary, ending)
        # The files come first, since whatever reads stdout may have gone.
        _write_files(client, summary.run, ending, judged.gates, comparison)
        _print(client, judged if judged.gates else summary, comparison, ending.as_json)
    return _status(judged, warnings)


def conclude_matrix(summaries: "list[RunSummary]", ending: Ending) -> int:
    """Every variant must meet the gates, against its own baseline."""
    from redraft.analysis.ranking import ranking
    from redraft.analysis.sides import stored_side
    from redraft.cli.views.junit import write_junit_of
    from redraft.cli.views.ranking import print_ranking, write_ranking
    from redraft.ledger.client import HomeClient

    with HomeClient() as client:
        judged = [_judged(client, each, ending) for each in summaries]
        runs = [run for run, _, _ in judged]
        found = ranking(client, [stored_side(client, each.run) for each in runs])
        if ending.junit:
            with written_to(ending.junit) as file:
                write_junit_of(client, [(run.run, run.gates, comparison) for run, comparison, _ in judged], file)
        if ending.markdown:
            with written_to(ending.markdown) as file:
                write_ranking(client, found, file, runs)
        if ending.as_json:
            shown = [{**dict(run), "comparison": comparison} if comparison else run for run, comparison, _ in judged]
            print_json({"runs": shown, "ranking": found})
        else:
            print_ranking(client, found, runs)
    for run, ranked in zip(runs, found.variants, strict=True):
        if run.reason:
            say(plain(f"{ranked.name}: run {run.run} is {run.status}: {run.reason}", "yellow"), stderr=True)
    if any(run.reason for run in runs):
        say(f"To go on with them all: redraft resume {runs[0].run}", stderr=True)
    named = zip(judged, found.variants, strict=True)
    return max(_status(run, warnings, f"{ranked.name}: ") for (run, _, warnings), ranked in named)


def nothing_to_do(why: str, ending: Ending) -> int:
    say(why, stderr=True)
    if ending.as_json:
        print_json(None)
    return 0
