from importlib import import_module

from redraft.cli.ending import conclude, conclude_matrix
from redraft.cli.gate_flags import NO_FLAGS, Ending
from redraft.cli.options import Inline, PoolName, RunName, Workers, refuse_unused
from redraft.cli.runs import opened_run, watched


def resume(
    run: RunName,
    /,
    *,
    budget: float | None = None,
    reviewed: bool = False,
    no_wait: bool = False,
    inline: Inline = False,
    pool: PoolName = None,
    workers: Workers = None,
    ending: Ending = NO_FLAGS,
) -> int:
    """Continue a run from where it stopped, and try its errors again. No stored reply is paid for twice.

    The run keeps the gates that it began with. A gate's flag here replaces that gate.
    For a run of an experiment, such as a matrix or a study, it resumes the whole group.

    Parameters
    ----------
    budget
        A new cap in USD for the whole run or group, including what it has spent so far.
    reviewed
        Only carry out the edits and repairs that reviewers asked for.
    no_wait
        For a run with --batch, exit once there is nothing to do but wait.
    """
    from redraft import front
    from redraft.analysis.baselines import refuse_changed
    from redraft.analysis.gate_records import stored_settings
    from redraft.analysis.summary import summaries
    from redraft.experiments.group import resume_group
    from redraft.ledger.recall import stored_spec, variant_runs
    from redraft.planning.job import bound_for
    from redraft.planning.options import pool_of

    with opened_run(run) as (client, run):
        spec = stored_spec(client, run)
    if spec.group and not spec.variant:  # Its runs mean nothing alone, so its own command's report is shown.
        flags = {flag: value != getattr(NO_FLAGS, flag) for flag, value in vars(ending).items() if flag != "as_json"}
        why = (
            f"run {run} is part of a group that has no gates, reviews or files: see `redraft {spec.group.kind} --help`"
        )
        refuse_unused(why, reviewed=reviewed, **flags)
        with watched(briefly=True) as watcher, bound_for(pool_of(pool, workers), inline):
            report = resume_group(spec.group, watcher, budget, not no_wait)
        return int(import_module(f"redraft.cli.commands.{spec.group.kind}").show_report(report, ending.as_json))

    with opened_run(run) as (client, run):
        keeps_baseline = ending.baseline is None
        ending = ending.over(stored := stored_settings(client, run))
        ending.check(run=run, resuming=True)
        if keeps_baseline and ending.before:
            refuse_changed(ending.before, stored)
        for each in summaries(client, variant_runs(client, run) or run) if ending.settings != stored else ():
            if each.status in ("incomplete", "interrupted"):
                client.perform(ending.settings.document(each.run))
    with watched() as watcher:
        summary = front.resume(
            run,
            budget=budget,
            watcher=watcher,
            reviewed=reviewed,
            wait=not no_wait,
            inline=inline,
            pool=pool,
            workers=workers,
        )
    if summary.variant and not reviewed:
        with opened_run(summary.run) as (client, run):
            return conclude_matrix([summaries(client, each)[0] for each in variant_runs(client, run)], ending)
    status = conclude(summary, ending)
    if summary.kind == "pairwise" and not ending.as_json:
        from redraft.cli.views.pairwise import print_stored_ranking

        print_stored_ranking(summary.run)
    return status
