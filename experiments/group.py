"""A group of runs, which is what every experiment is made of.

The runs of a group have one budget, which the ledger keeps for them as an account. They pay once for a call that
several of them make. A resume of any one of them goes on with them all, and pays for no stored reply again.

A kind of experiment is a folder beside this file. Its `plan.py` makes jobs whose specs have a `Membership` with the
folder's name as `kind`. Its `run.py` has `complete(group)`, which runs whatever is left and returns the report.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any

from redraft.analysis.summary import RunSummary, summaries, summary
from redraft.contracts.errors import BadInput, RedraftError
from redraft.contracts.money import Budget
from redraft.contracts.records import Membership, RunSpec
from redraft.contracts.run_kinds import RunKind
from redraft.contracts.stops import ASKED_FOR
from redraft.contracts.watcher import Watcher
from redraft.experiments.wording import an_experiment, experiment_noun, more_budget
from redraft.flows.launch import execute, run_job
from redraft.ledger.client import HomeClient
from redraft.ledger.reader import GROUP
from redraft.ledger.recall import find_run, group_runs, named_runs, require_content, stored_cases, stored_spec
from redraft.planning.job import Job, prepare_again
from redraft.readers.problems import checking_arguments
from redraft.runner.interrupts import run_interruptibly

_LATER_FIRST_ATTEMPTS = """
    SELECT 1 FROM rounds JOIN trials USING (run, seq)
    ANTI JOIN (SELECT case_id, trial FROM trials WHERE run = $run) USING (case_id, trial)
    WHERE run = $first AND rounds.round = 1
        AND created_at > (SELECT created_at FROM runs WHERE id = $run AND (spec ->> '$.group.continues_first') = 'true')
    LIMIT 1
"""


class ExperimentCutShort(RedraftError):
    """One of an experiment's runs did not finish, so it has no report yet. A resume goes on with it."""

    def __init__(self, message: str, summary: RunSummary) -> None:
        super().__init__(message)
        self.summary = summary


def with_caps(budget: Budget, **caps: float | None) -> Budget:
    """The budget with these caps in place of its own, except for those that are None."""
    with checking_arguments():
        return Budget.model_validate(budget.model_dump() | {name: cap for name, cap in caps.items() if cap is not None})


@dataclass
class Group:
    """A group whose first run has begun."""

    client: HomeClient
    id: str
    """The id of its first run."""
    budget: Budget
    """Its `run` caps limit what all the runs spend together."""
    watcher: Watcher
    resuming: bool = False
    """Whether `finish` goes on with a run that was cut short, and tries its errors again."""
    waits: bool = True
    """Whether its runs wait for the providers' batches."""
    has_lowered_cap: bool = False
    """Whether `budget` is only a share of the group's, which one stage of the experiment must stay within."""
    _finished: set[str] = field(default_factory=set)

    @cached_property
    def spec(self) -> RunSpec:
        """The spec of its first run."""
        return stored_spec(self.client, self.id)

    @property
    def first_member(self) -> Membership:
        assert self.spec.group
        return self.spec.group

    def resume(self, runs: Sequence[str]) -> list[RunSummary]:
        """Goes on with these runs together, under the group's budget."""
        jobs = []
        for run in runs:
            spec = stored_spec(self.client, run)
            require_content(self.client, run, "(outcome IS NULL OR resumable)")
            budget = spec.budget.model_copy(update=self.budget.model_dump(include={"run", "run_tokens"}))
            job = prepare_again(spec.model_copy(update={"budget": budget}), stored_cases(self.client, run), None)
            jobs.append(replace(job, waits=self.waits))
        return run_interruptibly(execute(jobs, self.watcher, runs))

    def finish(self, run: str) -> str:
        """Returns the run once every trial of it has ended. Raises ExperimentCutShort if that cannot be."""
        if run in self._finished:
            return run
        ended = summary(self.client, run)
        if self.resuming and ended.status != "finished":
            (ended,) = self.resume([run])
        return self._require_finished(ended)

    def begin(self, name: str, title: str, job: Job, kind: RunKind | None = None, continues_first: bool = False) -> str:
        """Runs the job to its end as the group's next run, which is of the first run's kind unless `kind` is given."""
        member = Membership(
            id=self.id,
            kind=self.first_member.kind,
            number=len(group_runs(self.client, self.id)) + 1,
            name=name,
            continues_first=continues_first,
            has_lowered_cap=self.has_lowered_cap,
        )
        job = job.derived(kind or self.spec.kind, self.id).with_spec(label=self.spec.label).in_group(member)
        self.watcher.preparing(title)
        return self._require_finished(run_job(job, self.watcher))

    def run_once(self, name: str, title: str, plan: Callable[[Budget], Job], kind: RunKind | None = None) -> str:
        """The finished run of this name. It is planned and begun only if the group does not have it yet.

        A run that lacks first attempts which a resume has since made is replaced. The new one reuses its replies.
        """
        if run := named_runs(self.client, self.id).get(name):
            self.finish(run)
            if not (self.resuming and self.client.rows(_LATER_FIRST_ATTEMPTS, {"first": self.id, "run": run})):
                return run
        job = plan(self.budget)
        return self.begin(name, title, job, kind, continues_first=job.seeds is not None)

    def _require_finished(self, ended: RunSummary) -> str:
        # Errors count as failures in the report, so they hold nothing up. Trials that never ran would.
        left = "outcome IS NULL OR (resumable AND outcome != 'error')"
        query = f"SELECT 1 FROM trials WHERE run = $run AND ({left}) LIMIT 1"
        if ended.stop_code in ASKED_FOR or self.client.rows(query, {"run": ended.run}):
            kind = self.first_member.kind
            raise ExperimentCutShort(
                f"Run {ended.run} of the {experiment_noun(kind)} is {ended.status}: {ended.reason}. "
                f"Go on with: redraft {kind} --resume {self.id}{more_budget(self.budget, ended.stop_code)}",
                ended,
            )
        self._finished.add(ended.run)
        return ended.run


def _latest_budget(client: HomeClient, group: str) -> Budget:
    """The first run's budget, with the `run` caps that the group was last begun or resumed under."""
    (latest,) = client.rows(
        f"SELECT arg_max(id, claimed_at) AS id FROM runs JOIN leases ON run = id WHERE {GROUP} = $group "
        "AND (spec ->> '$.group.has_lowered_cap') IS DISTINCT FROM 'true'",
        {"group": group},
    )
    caps = stored_spec(client, latest["id"]).budget.model_dump(include={"run", "run_tokens"})
    return stored_spec(client, group).budget.model_copy(update=caps)


@contextmanager
def resumed_group(
    name: str, kind: str, watcher: Watcher | None, budget: float | None, budget_tokens: int | None = None
) -> Iterator[Group]:
    """Opens the group that the run `name` is in, which must be of this kind. The budgets replace its caps."""
    with HomeClient() as client:
        run = find_run(client, name)
        member = stored_spec(client, run).group
        if not member or member.kind != kind:
            raise BadInput(f"Run {run} is not part of {an_experiment(kind)}.")
        if running := [each.run for each in summaries(client, group_runs(client, run)) if each.status == "running"]:
            raise BadInput(f"Run {running[0]} of this {experiment_noun(kind)} is still running.")
        caps = with_caps(_latest_budget(client, member.id), run=budget, run_tokens=budget_tokens)
        yield Group(client, member.id, caps, watcher or Watcher(), resuming=True)


def resume_group(member: Membership, watcher: Watcher | None, budget: float | None, wait: bool) -> Any:
    """Goes on with a group of any kind, and returns its report."""
    with resumed_group(member.id, member.kind, watcher, budget) as group:
        return import_module(f"redraft.experiments.{member.kind}.run").complete(replace(group, waits=wait))
