from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from redraft.cli.options import AsJson, Inline, refuse_unused
from redraft.cli.runs import watched
from redraft.cli.terminal import INCOMPLETE, print_json
from redraft.contracts.errors import BadInput, HomeUnavailable

if TYPE_CHECKING:
    from redraft.experiments.explain.report import Explanation


def explain(
    run: str | None = None,
    /,
    *,
    baseline: str | None = None,
    since: str | None = None,
    until: str | None = None,
    first_pass: bool = False,
    model: str | None = None,
    suite: Path | None = None,
    budget: float | None = None,
    budget_tokens: int | None = None,
    transcript_size: int | None = None,
    concurrency: int | None = None,
    inline: Inline = False,
    resume: str | None = None,
    as_json: AsJson = False,
) -> int:
    """Group a run's failures into causes, and propose checks for the wrong answers that passed.

    Without --model it reads only the ledger, and spends nothing.

    Parameters
    ----------
    run
        A run's id, the start of one, or `last`. An explanation's id shows that explanation again.
    baseline
        Say which causes are new or have grown since this run: an id, `last` or `last-passed`.
    since
        For a service, explain its requests from this time, against those before: 2026-03-31T14:00 in UTC, or 6h ago
        as `6h`.
    until
        For a service, leave out the requests from this time on.
    first_pass
        Explain the first attempts that failed, including those that a repair then mended.
    model
        One of the suite's models, which reads the transcripts and names the causes.
    suite
        A suite file that has the model. By default, the run's own file as it is now.
    budget
        USD for all of the model's calls, in place of the suite's `budget.run`.
    budget_tokens
        The same in tokens.
    transcript_size
        How many characters of each trial the model is shown. By default 4,000, which fits a context of 2,000 tokens.
    concurrency
        The most model calls in flight at one time. By default 16.
    resume
        An explanation's id, in place of a run: have the model read what is left.
    """
    from redraft.experiments.explain import run as explaining

    if (run is None) == (resume is None):
        raise BadInput("Give either a run, such as `last`, or --resume with an explanation's id.")
    with watched(briefly=True) as watcher:
        if run is not None:
            result = explaining.explain(
                run,
                baseline=baseline,
                since=since,
                until=until,
                stage="first-pass" if first_pass else "final",
                model=model,
                suite=suite,
                budget=budget,
                budget_tokens=budget_tokens,
                transcript_size=transcript_size,
                concurrency=concurrency,
                watcher=watcher,
                inline=inline,
            )
        else:
            refuse_unused(
                "an explanation takes it only as it begins",
                baseline=baseline,
                since=since,
                until=until,
                first_pass=first_pass,
                model=model,
                suite=suite,
                transcript_size=transcript_size is not None,
                concurrency=concurrency is not None,
            )
            result = explaining.resume_explanation(
                resume or "", budget=budget, budget_tokens=budget_tokens, watcher=watcher, inline=inline
            )
    return show_report(result, as_json)


def show_report(result: "Explanation", as_json: bool) -> int:
    """Prints the explanation and returns the exit status. `redraft resume` calls this too."""
    from redraft.cli.views.explanation import print_explanation
    from redraft.ledger.client import HomeClient
    from redraft.review.wear import sighting

    with HomeClient() as client:
        for run, seqs in result.shown_trials().items():
            if seen := sighting(client, run, seqs, "opened"):
                with suppress(HomeUnavailable):  # a full disk must not stop people from reading
                    client.perform(seen)
    (print_json if as_json else print_explanation)(result)
    return 0 if result.is_complete else INCOMPLETE
