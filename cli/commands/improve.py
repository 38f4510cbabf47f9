from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from redraft.cli.options import AsJson, Cases, Concurrency, Inline, Limit, refuse_unused
from redraft.cli.runs import watched
from redraft.cli.terminal import INCOMPLETE, print_json, say
from redraft.contracts.errors import BadInput

if TYPE_CHECKING:
    from redraft.experiments.improve.report import Improvement


def improve(
    suite: Path | None = None,
    /,
    *,
    model: str | None = None,
    budget: float | None = None,
    budget_tokens: int | None = None,
    write: bool = False,
    prompts: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    generations: int = 8,
    max_growth: int = 1000,
    confirm: float = 0.5,
    no_findings: bool = False,
    cases: Cases = None,
    limit: Limit = None,
    concurrency: Concurrency = 16,
    seed: int = 0,
    cache: bool = False,
    inline: Inline = False,
    resume: str | None = None,
    as_json: AsJson = False,
) -> int:
    """Have a model rewrite the prompts from the findings, and test the best texts on unseen cases.

    Parameters
    ----------
    suite
        The suite file.
    model
        The model that rewrites, by its name under the suite's `models`.
    budget
        USD for all of it, in place of the suite's `budget.run`. Enough is kept back for confirming.
    budget_tokens
        The same in tokens.
    write
        Put the new prompts into their files, if they are better.
    prompts
        The prompts to rewrite, such as steps.reply.system. By default, all.
    generations
        The most texts that the model is asked for.
    max_growth
        The most characters by which the prompts may grow, all together.
    confirm
        The share of the cases that play no part in the search, and confirm its winner.
    no_findings
        Show the model only the prompts, and no case, output or finding.
    seed
        Fixes the search's draws. It does not change which cases confirm.
    cache
        Reuse the replies of earlier runs.
    resume
        An improvement's id, in place of a suite: go on with it, or show it again.
    """
    from redraft.experiments.improve import run as improving

    if (suite is None) == (resume is None):
        raise BadInput("Give either a suite, or --resume with an improvement's id.")
    with watched(briefly=True) as watcher:
        if suite:
            if model is None:
                raise BadInput("Give --model NAME, which is the suite's model that rewrites the prompts.")
            result = improving.improve(
                suite,
                model=model,
                budget=budget,
                budget_tokens=budget_tokens,
                prompts=prompts,
                generations=generations,
                max_growth=max_growth,
                confirm=confirm,
                findings=not no_findings,
                cases=cases,
                limit=limit,
                concurrency=concurrency,
                seed=seed,
                cache=cache,
                watcher=watcher,
                inline=inline,
            )
        else:
            refuse_unused(
                "an improvement takes it only as it begins",
                model=model,
                prompts=prompts,
                generations=generations != improving.GENERATIONS,
                max_growth=max_growth != improving.MAX_GROWTH,
                confirm=confirm != 0.5,
                no_findings=no_findings,
                cases=cases,
                limit=limit is not None,
                concurrency=concurrency != 16,
                seed=seed,
                cache=cache,
            )
            result = improving.resume_improvement(
                resume or "", budget=budget, budget_tokens=budget_tokens, watcher=watcher, inline=inline
            )
    return show_report(result, as_json, write)


def show_report(result: "Improvement", as_json: bool, write: bool = False) -> int:
    """Prints the report, writes its prompts if asked and returns the exit status. `redraft resume` calls this too."""
    from redraft.cli.views.improvement import print_improvement
    from redraft.experiments.improve.writing import write_improvement

    (print_json if as_json else print_improvement)(result)
    if result.conclusion != "better":
        if write:
            say("Nothing is written, since no prompt was shown to be better.", stderr=as_json)
    elif write:
        changed = ", ".join(map(str, write_improvement(result)))
        say(f"Changed {changed}." if changed else "The new prompts are in place already.", stderr=as_json)
    else:
        say(f"To make the change: redraft improve --resume {result.improvement} --write", stderr=as_json)
    return INCOMPLETE if result.errors else 0
