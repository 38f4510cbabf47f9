"""How a command that ran something ends: what it prints, and its exit status."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from redraft.cli.terminal import INCOMPLETE, MISSED, AsJson, plain, print_json, say
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.analysis.summary import RunSummary


@Parameter(name="*")
@dataclass(frozen=True)
class Ending:
    """The flags that `run`, `resume` and `repair` share."""

    min_pass: Annotated[float | None, Parameter(help="Exit 1 if the pass rate is under this, such as 0.9.")] = None
    as_json: AsJson = False

    def check(self) -> None:
        """Called before anything is spent."""
        if self.min_pass is not None and not 0 <= self.min_pass <= 1:
            raise BadInput(f"--min-pass is a rate from 0 to 1, such as 0.9, and not {self.min_pass:g}.")


def conclude(summary: "RunSummary", ending: Ending) -> int:
    """Prints how a run ended, and gives the exit status."""
    from redraft.analysis.trials import notable_trials
    from redraft.cli.summary_view import print_summary
    from redraft.ledger.client import HomeClient

    if ending.as_json:
        print_json(summary)
        if summary.reason:
            say(f"Run {summary.run} is {summary.status}: {summary.reason}", stderr=True)
    else:
        with HomeClient() as client:
            print_summary(summary, notable_trials(client, summary.run, 200), with_trials=False)
    if summary.status != "finished":
        return INCOMPLETE
    min_pass = ending.min_pass
    if min_pass is not None and (rate := summary.pass_rate.value or 0) < min_pass:
        say(plain(f"The pass rate is {rate:.1%}, under the required {min_pass:.1%}.", "red"), stderr=True)
        return MISSED
    return 0
