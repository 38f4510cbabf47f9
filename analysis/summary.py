"""A run's summary: its outcomes, pass rates, repairs, spend and gates."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from operator import not_
from typing import get_args

from pydantic import Field

from redraft.analysis.gate_records import LATEST_RECORDS, Gate, GateRecord
from redraft.analysis.notebook import html_table
from redraft.analysis.rates import Tally, TrialRate
from redraft.analysis.scores import ScoreResult, score_texts, scores_by_run
from redraft.analysis.shared_sql import (
    ACCEPTED_BUT_WRONG,
    BLIND,
    BLIND_RETRY,
    SATISFIED_THE_LOOP,
    STANDINGS,
    Tallies,
    begun,
    tallies,
)
from redraft.analysis.spend import SPEND_COLUMNS, Spend, calls_of
from redraft.analysis.trust import Trust, trust_in
from redraft.analysis.wear import Wear, wear_in
from redraft.contracts.base import Contract
from redraft.contracts.money import Budget
from redraft.contracts.records import GitState, RunSpec
from redraft.contracts.routes import REPAIR_FOR, RepairName
from redraft.contracts.run_kinds import has_trait
from redraft.contracts.stops import RunStatus, StopCode
from redraft.contracts.trial import Outcome
from redraft.ledger.reader import AMONG, Reader, Row

_SAVED = """
    if(contains(outputs::VARCHAR, '"saved_tokens"'), (outputs ->> ('/' || step || '/saved_tokens'))::BIGINT, NULL)
"""
_ANY_VERDICT = """
    SELECT 1 FROM (SELECT evaluation FROM rounds WHERE run = $run UNION ALL SELECT holdout FROM trials WHERE run = $run)
    WHERE contains(evaluation::VARCHAR, '"verdicts":[{') LIMIT 1
"""
_ONLY_MEASURED = "Nothing had a threshold, so no output could fail: read the scores, and not the pass rate."


class JudgeReplies(Contract):
    judge: str
    replies: int
    unreadable: int


class ReviewCounts(Contract):
    """How many trials are in each state of review. `outcomes` and the rates never include what people decided."""

    open: int = 0
    """The trials in the review queue, not counting samples."""
    waiting: int = 0
    """The trials that were edited or sent for repair, and have not run yet."""
    accepted: int = 0
    rejected: int = 0
    repaired: int = Field(default=0, exclude=True)
    """The trials among `accepted` that passed after a repair, and that nobody has seen since."""

    @property
    def apart(self) -> dict[str, int]:
        """The counts with `repaired` taken out of `accepted`, so that no trial is in two."""
        return dict(self) | {"accepted": self.accepted - self.repaired}


class RunSummary(Contract):
    """A run's headline figures, as `redraft show` prints them."""

    run: str
    suite: str
    label: str | None = None
    models: tuple[str, ...] = ()
    """The models that the run's steps use."""
    variant: dict[str, str] | None = None
    """For a variant, the name of the value at each path of the suite that varies."""
    group: str | None = None
    """For a run in a group, the group's id, which is that of its first run."""
    group_kind: str | None = None
    """The kind of experiment that its group is."""
    has_lowered_cap: bool = Field(default=False, exclude=True)
    """Whether it is a part of an experiment's search, which had only a share of the budget."""
    kind: str
    parent: str | None
    status: RunStatus
    reason: str | None
    """Why the run is not finished."""
    stop_code: StopCode | None = None
    """The same for a program to read, such as `out_of_budget`."""
    trials: int
    outcomes: dict[Outcome, int]
    """The count of each outcome. They add up to `trials`, and a trial that has not ended counts as `not_run`."""
    pass_rate: TrialRate
    """The share of begun trials that were accepted, with errors counted as not.

    It is empty for a run that measured a judge.
    """
    first_pass_rate: TrialRate
    """The share of begun trials that were accepted with no repair."""
    accepted_by_the_loop: TrialRate | None = None
    """With a `holdout`, the share of begun trials that the loop accepted, as it would have with no reference."""
    accepted_but_wrong: TrialRate | None = None
    """With a `holdout`, the share of the trials that the loop accepted which then failed it."""
    scores: dict[str, ScoreResult] = Field(default_factory=dict)
    """The mean of each score that a check or a judge gave, by its name."""
    only_measured: bool = Field(default=False, exclude_if=not_)
    """Whether it has scores and no verdict, so that no output could have failed."""
    repairs: dict[RepairName, int]
    """The count of each repair that ran a step."""
    fixes: int = 0
    """How many corrections a check made in code, with no call."""
    saved_tokens: int = 0
    """About how many tokens the repairs saved by replacing a span and not the whole output."""
    blind_repairs: dict[RepairName, int] = Field(default_factory=dict)
    """How many of `repairs` were blind retries, since the step read no feedback."""
    gates: tuple[Gate, ...] = ()
    """The gates of the last command that was given any, with their results."""
    review: ReviewCounts = ReviewCounts()
    spend: Spend
    budget: Budget
    unpriced_models: tuple[str, ...]
    """The models with no known price, which `spend.usd` leaves out."""
    judges: tuple[JudgeReplies, ...]
    trust: Trust
    wear: Wear | None = None
    """It is set where people had seen held-out failures of some of the run's cases."""
    oracle_assisted: bool
    contract_version: str
    steps_version: str
    git: GitState | None = None
    """The state of the suite's Git repository when the run began."""
    changed_steps: tuple[str, ...] = ()
    """In a recheck, the steps that have changed since their stored outputs were made."""
    created_at: datetime
    ended_at: datetime | None
    prefect_url: str | None

    def _repr_html_(self) -> str:
        rates = {"first pass": self.first_pass_rate, "final": self.pass_rate}
        rates |= {"accepted but wrong": self.accepted_but_wrong} if self.accepted_but_wrong else {}
        shown = {
            name: f"{rate.value:.1%} ({rate.low:.1%} to {rate.high:.1%})" if rate.n else "no results"
            for name, rate in rates.items()
        }
        outcomes = {str(name): count for name, count in self.outcomes.items() if count}
        scores = {f"scores.{name}": text for name, text in score_texts(self.scores)}
        described = {"run": self.run, "suite": self.suite, "status": self.status}
        return html_table([{**described, **shown, **scores, **outcomes, "spend": self.spend.text}])

    @property
    def identity(self) -> str:
        """The label, variant and models that tell this run from the suite's others."""
        parts = (self.label, *(self.variant or {}).values(), ", ".join(self.models))
        return " · ".join(dict.fromkeys(filter(None, parts)))

    @property
    def caveats(self) -> list[str]:
        """The sentences that every report prints on how far the pass rates can be trusted."""
        oracle = ["Oracle-assisted: an evaluator in the loop read hidden fields."] if self.oracle_assisted else []
        unchecked = [_ONLY_MEASURED] if self.only_measured else []
        return [*unchecked, *oracle, *self.trust.notes(), *([self.wear.text] if self.wear else [])]

    @property
    def under_way(self) -> int:
        """How many trials have begun and not ended. The rates count them as not passed."""
        return max(0, self.pass_rate.n - (self.trials - self.outcomes["not_run"]))

    @property
    def missed_a_gate(self) -> bool:
        return not all(gate.met for gate in self.gates)

    @property
    def measures_a_judge(self) -> bool:
        """Whether the run only measured a judge, so that its outcomes say nothing of a pipeline."""
        return has_trait(self.kind, "measures_judge")

    @property
    def repair_counts(self) -> dict[str, int]:
        """The count of each repair, with blind retries and fixes as entries of their own."""
        informed = {str(name): n - self.blind_repairs.get(name, 0) for name, n in self.repairs.items()}
        return informed | {BLIND_RETRY: sum(self.blind_repairs.values()), "fix": self.fixes}


def summaries(reader: Reader, run: str | Sequence[str] | None = None) -> list[RunSummary]:
    """The summaries of one run, of several, or of all, newest first."""
    names: Row = {} if run is None else {"run": run} if isinstance(run, str) else {"runs": run}
    scope = "true" if run is None else "run = $run" if isinstance(run, str) else AMONG
    if run and scope == AMONG:  # ids begin with their day, so a range lets every table skip the rest of the history
        scope += " AND run BETWEEN $first AND $last"
        names |= {"first": min(run), "last": max(run)}

    def by_run(select: str, source: str, condition: str = "true") -> dict[str, list[Row]]:
        found = defaultdict(list)
        for row in reader.rows(f"SELECT run, {select} FROM {source} WHERE {scope} AND {condition} GROUP BY ALL", names):
            found[row.pop("run")].append(row)
        return found

    runs = reader.rows(f"FROM (SELECT * RENAME (id AS run) FROM runs) WHERE {scope} ORDER BY created_at DESC", names)
    trials = by_run("outcome, count(*) AS n", "trials")
    passes = tallies(
        reader,
        "SELECT run, unit, error, unnest(['first', 'final', 'loop', 'wrong']) AS stage, "
        f"unnest([at_once, accepted, accepted OR {SATISFIED_THE_LOOP}, {ACCEPTED_BUT_WRONG}]) AS passed "
        f"FROM ({begun(scope)})",
        ("run", "stage"),
        names,
    )
    repairs = by_run(
        f"repair, count(*) AS n, count(*) FILTER ({BLIND}) AS blind, sum({_SAVED}) AS saved",
        "rounds",
        "repair NOT NULL",
    )
    spend = by_run(SPEND_COLUMNS, calls_of(scope))
    judges = by_run(
        "regexp_extract(purpose, ':([^/]*)', 1) AS judge, count(*) AS replies, "
        "count(*) FILTER (NOT usable) AS unreadable",
        "charges",
        "purpose LIKE 'judge:%' AND usable IS NOT NULL",
    )
    review = by_run("state, count(*) AS n, count(*) FILTER (is_repair) AS repairs", f"({STANDINGS})")
    gates = by_run("body", f"({LATEST_RECORDS})")
    parts = (trials, repairs, spend, judges, review, gates)
    scores = scores_by_run(reader, scope, names)
    return [_summary(reader, row, passes, scores[row["run"]], *(part[row["run"]] for part in parts)) for row in runs]


def summary(reader: Reader, run: str) -> RunSummary:
    return summaries(reader, run)[0]


def _summary(
    reader: Reader,
    run: Row,
    passes: Tallies,
    scores: dict[str, ScoreResult],
    trials: list[Row],
    repairs: list[Row],
    spend: list[Row],
    judges: list[Row],
    review: list[Row],
    gates: list[Row],
) -> RunSummary:
    outcomes: Counter[Outcome] = Counter()
    for group in trials:
        outcomes[group["outcome"] or "not_run"] += group["n"]
    spec = RunSpec.model_validate_json(run.pop("spec"))
    first, final = (
        (Tally() if has_trait(spec.kind, "measures_judge") else passes[run["run"], stage]).rate()
        for stage in ("first", "final")
    )
    held_out, suite = spec.suite.get("holdout", {}), spec.suite
    has_holdout = (
        held_out.get("checks") or held_out.get("judges") or suite.get("case_checks") in suite.get("hidden", ())
    )
    loop, wrong = (passes[run["run"], stage].rate() if has_holdout and final.n else None for stage in ("loop", "wrong"))
    made = Counter({row["repair"]: row["n"] for row in repairs})
    return RunSummary(
        trust=trust_in(reader, run["run"], spec),
        wear=wear_in(reader, run["run"]) if has_trait(spec.kind, "baseline") and spec.suite.get("holdout") else None,
        **run,
        outcomes={outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        pass_rate=final,
        first_pass_rate=first,
        accepted_by_the_loop=loop,
        accepted_but_wrong=wrong,
        scores={} if has_trait(spec.kind, "measures_judge") else scores,
        only_measured=bool(scores) and not reader.rows(_ANY_VERDICT, {"run": run["run"]}),
        repairs={name: made[name] for name in REPAIR_FOR.values()},
        fixes=made["fix"],
        saved_tokens=sum(row["saved"] or 0 for row in repairs),
        blind_repairs={row["repair"]: row["blind"] for row in repairs if row["blind"]},
        gates=GateRecord.model_validate_json(gates[0]["body"]).gates if gates else (),
        review=ReviewCounts(
            **{row["state"]: row["n"] for row in review},
            repaired=sum(row["repairs"] for row in review if row["state"] == "accepted"),
        ),
        spend=Spend(**spend[0]) if spend else Spend(),
        budget=spec.budget,
        unpriced_models=tuple(name for name, price in spec.prices.items() if price is None),
        judges=tuple(JudgeReplies(**row) for row in sorted(judges, key=lambda row: row["judge"])),
        oracle_assisted=spec.oracle_assisted,
        label=spec.label,
        models=spec.writers,
        variant=spec.variant and spec.variant.values,
        group=spec.group and spec.group.id,
        group_kind=spec.group and spec.group.kind,
        has_lowered_cap=bool(spec.group and spec.group.has_lowered_cap),
        git=spec.git,
        changed_steps=spec.changed_steps,
    )
