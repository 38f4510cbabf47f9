"""Commands that measure a judge."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from redraft.cli.terminal import INCOMPLETE, MISSED, AsJson, print_json
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.contracts.watcher import Watcher

JudgeId = Annotated[str, Parameter(help="The id of one of the suite's judges.")]
SuiteFile = Annotated[Path, Parameter(help="The suite file.")]


@Parameter(name="*")
@dataclass(frozen=True)
class Spending:
    budget: Annotated[float | None, Parameter(help="The cap in USD, in place of the suite's cap on a run.")] = None
    concurrency: Annotated[int, Parameter(help="Calls in flight.")] = 16
    cache: Annotated[bool, Parameter(help="Reuse earlier verdicts, as to finish a measurement cut short.")] = False


@Parameter(name="*")
@dataclass(frozen=True)
class Outputs:
    from_run: Annotated[str | None, Parameter(name="--from", help="Grade the first attempts of this run.")] = None
    labels: Annotated[Path | None, Parameter(help="Grade the outputs in this file of rows.")] = None
    limit: Annotated[int | None, Parameter(help="Use a seeded sample of this many cases.")] = None


_SPENDING, _OUTPUTS = Spending(), Outputs()


@contextmanager
def measuring() -> Iterator["Watcher"]:
    """Shows progress, without the outcome of each trial: that a bad output is rejected is no news here."""
    from redraft.cli.progress import TerminalWatcher
    from redraft.contracts.trial import Finish

    class Quieter(TerminalWatcher):
        def finished(self, case: str, finish: Finish) -> None:
            self._outcomes[finish.outcome] += 1
            self._refresh()

    with Quieter() as watcher:
        yield watcher


def calibrate(
    suite: SuiteFile,
    /,
    *,
    judge: JudgeId,
    labels: Path | None = None,
    part: Literal["tune", "certify"] | None = None,
    group: str | None = None,
    verdicts: str | None = None,
    spending: Spending = _SPENDING,
    as_json: AsJson = False,
) -> int:
    """Measure a judge against labelled outputs. Later runs trust it as far as this shows.

    Parameters
    ----------
    labels
        Rows that are cases with `output` and `label`: pass or fail, or one of them for each criterion.
        By default, the decisions made in `redraft review` and the UI.
    part
        Grade only this part of the labels. Use `tune` while you work on the rubric.
    group
        A field that rows of one source share, so that they stay in one part.
    verdicts
        Score the verdicts in this field of the rows, and call no model.
    """
    from redraft import judging
    from redraft.cli.calibration_view import print_calibration

    with measuring() as watcher:
        result = judging.calibrate(
            suite, judge, labels, part=part, group=group, verdicts=verdicts, watcher=watcher, **vars(spending)
        )
    (print_json if as_json else print_calibration)(result)
    if result.effort and not result.effort.is_complete:
        return INCOMPLETE
    earned = all(each.certified for each in result.certification.values())
    return MISSED if result.authority == "certified" and not earned else 0


def stability(
    suite: SuiteFile,
    /,
    *,
    judge: JudgeId,
    outputs: Outputs = _OUTPUTS,
    repeats: int = 5,
    spending: Spending = _SPENDING,
    as_json: AsJson = False,
) -> int:
    """Grade the same outputs several times, and see how far a judge agrees with itself.

    Parameters
    ----------
    repeats
        How often each output is graded.
    """
    from redraft import judging
    from redraft.cli.measuring_view import print_stability

    with measuring() as watcher:
        result = judging.stability(suite, judge, repeats=repeats, **vars(outputs), watcher=watcher, **vars(spending))
    (print_json if as_json else print_stability)(result)
    return 0 if result.effort.is_complete else INCOMPLETE


def probe(
    suite: SuiteFile,
    /,
    *,
    judge: JudgeId,
    outputs: Outputs = _OUTPUTS,
    only: tuple[str, ...] = (),
    reword: tuple[str, ...] = (),
    spending: Spending = _SPENDING,
    as_json: AsJson = False,
) -> int:
    """Look for a judge's biases, each against a plain repeat.

    Parameters
    ----------
    only
        Make only this probe: position, verbosity, leniency, self_preference, rewording or halo. May be repeated.
    reword
        Another wording of a criterion, as `ID=QUESTION`. May be repeated.
    """
    from redraft import judging
    from redraft.cli.measuring_view import print_probes

    wordings = {name.strip(): wording.strip() for name, _, wording in (each.partition("=") for each in reword)}
    if not all(wordings.values()):
        raise BadInput('--reword takes a criterion\'s id and a question, as in --reword "polite=Is it courteous?".')
    with measuring() as watcher:
        result = judging.probe(
            suite, judge, only=only, reword=wordings, **vars(outputs), watcher=watcher, **vars(spending)
        )
    (print_json if as_json else print_probes)(result)
    return 0 if result.effort.is_complete else INCOMPLETE


TITLE = "Judges"
COMMANDS = (calibrate, stability, probe)
