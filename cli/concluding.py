"""How a command that ran something ends: what it prints and writes, and its exit status."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from redraft.cli.comparing import side_named
from redraft.cli.reading import written_to
from redraft.cli.terminal import INCOMPLETE, MISSED, AsJson, plain, print_json, say
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.analysis.comparison import Comparison
    from redraft.analysis.sides import Side
    from redraft.analysis.summary import RunSummary
    from redraft.cli.sections import Requirement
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


@Parameter(name="*")
@dataclass(frozen=True)
class Ending:
    """The flags that `run`, `resume` and `repair` share."""

    min_pass: Annotated[float | None, Parameter(help="Exit 1 if the pass rate is under this, such as 0.9.")] = None
    baseline: Annotated[
        str | None, Parameter(help="Exit 1 if significantly worse than this run, or this JSONL export of one.")
    ] = None
    junit: Annotated[Path | None, Parameter(help="Write JUnit XML to this file.")] = None
    markdown: Annotated[Path | None, Parameter(help="Write a Markdown report to this file.")] = None
    as_json: AsJson = False

    def check(self) -> None:
        """Called before anything is spent."""
        if self.min_pass is not None and not 0 <= self.min_pass <= 1:
            raise BadInput(f"--min-pass is a rate from 0 to 1, such as 0.9, and not {self.min_pass:g}.")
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

    @cached_property
    def before(self) -> "Side | None":
        """The baseline as it was before the run."""
        try:
            return None if self.baseline is None else side_named(self.baseline)
        except BadInput as error:
            raise BadInput(f"--baseline: {error}") from None


def _comparison(reader: "Reader", summary: "RunSummary", ending: Ending) -> "Comparison | None":
    if not (before := ending.before):
        return None
    from redraft.analysis.comparison import compare
    from redraft.analysis.sides import stored_side

    if ending.baseline == "last":  # only now is the suite known
        before = side_named("last", summary.suite, besides=summary.run)
    return compare(before, stored_side(reader, summary.run))


def _requirements(summary: "RunSummary", ending: Ending, comparison: "Comparison | None") -> Iterator["Requirement"]:
    from redraft.cli.sections import Requirement

    if (least := ending.min_pass) is not None:
        met = (rate := summary.pass_rate.value or 0) >= least
        message = f"The pass rate is {rate:.1%}, {'at or over' if met else 'under'} the required {least:.1%}."
        yield Requirement("min-pass", met, message)
    if comparison:
        from redraft.cli.comparison_view import verdict_text

        yield Requirement("baseline", comparison.verdict != "regression", verdict_text(comparison))


def _print(reader: "HomeClient", summary: "RunSummary", comparison: "Comparison | None", as_json: bool) -> None:
    from redraft.analysis.overfitting import cautions
    from redraft.analysis.trials import notable_trials
    from redraft.cli.sections import print_sections
    from redraft.cli.summary_view import print_summary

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
        from redraft.cli.comparison_view import comparison_sections

        print_sections(comparison_sections(comparison))
        say()


def conclude(summary: "RunSummary", ending: Ending) -> int:
    """Prints how a run ended, writes the files that were asked for, and gives the exit status."""
    from redraft.ledger.client import HomeClient

    with HomeClient() as client:
        comparison = _comparison(client, summary, ending)
        requirements = list(_requirements(summary, ending, comparison))
        _print(client, summary, comparison, ending.as_json)
        if ending.junit:
            from redraft.cli.junit_view import write_junit

            with written_to(ending.junit) as file:
                write_junit(client, summary.run, file, requirements)
        if ending.markdown:
            from redraft.cli.markdown_view import write_markdown

            with written_to(ending.markdown) as file:
                write_markdown(client, summary.run, file, requirements, comparison)
    if summary.status != "finished" or summary.review.waiting:
        return INCOMPLETE
    for requirement in requirements:
        say(plain(requirement.message, "green" if requirement.met else "red"), stderr=True)
    return 0 if all(requirement.met for requirement in requirements) else MISSED
