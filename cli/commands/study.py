from pathlib import Path

from redraft.cli.options import AsJson, Cases, Concurrency, Limit, Trials
from redraft.cli.runs import watched
from redraft.cli.terminal import INCOMPLETE, print_json, say, written_to
from redraft.contracts.errors import BadInput


def study(
    suite: Path | None = None,
    /,
    *,
    cap: float | None = None,
    cap_tokens: int | None = None,
    cases: Cases = None,
    limit: Limit = None,
    trials: Trials = 1,
    concurrency: Concurrency = 16,
    budget: float | None = None,
    resume: str | None = None,
    plot: Path | None = None,
    as_json: AsJson = False,
) -> int:
    """Compare no repair, blind retry, best of N and targeted repair, on held-out checks under one cap.

    Parameters
    ----------
    suite
        The suite file.
    cap
        USD for each trial in each arm, in place of the suite's `budget.trial`.
    cap_tokens
        The same in tokens. Costs are then reported in tokens.
    budget
        USD for the whole study, in place of the suite's `budget.run`.
    resume
        A study's id, in place of a suite: go on with it, or show it again.
    plot
        Where to write the plot as SVG. By default, study-ID.svg.
    """
    from redraft import studies
    from redraft.cli.views.study import plot_svg, print_study

    if plot and not plot.parent.is_dir():
        raise BadInput(f"--plot: there is no folder {plot.parent}.")
    with watched() as watcher:
        if suite and not resume:
            result = studies.study(
                suite,
                cap=cap,
                cap_tokens=cap_tokens,
                watcher=watcher,
                cases=cases,
                limit=limit,
                trials=trials,
                concurrency=concurrency,
                budget=budget,
            )
        elif resume and not suite:
            result = studies.resume_study(resume, budget=budget, watcher=watcher)
        else:
            raise BadInput("Give either a suite, or --resume with a study's id.")
    (print_json if as_json else print_study)(result)
    plot = plot or Path(f"study-{result.study}.svg")
    with written_to(plot) as file:
        file.write(plot_svg(result))
    say(f"\nPlot: {plot}", stderr=as_json)
    return INCOMPLETE if any(arm.errors for arm in result.arms) else 0
