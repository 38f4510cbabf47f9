"""Is the second run worse than the first, or only different by chance?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from redraft.analysis.paired import Difference, paired_detectable, paired_difference
from redraft.analysis.rates import Tally, TrialRate
from redraft.analysis.sides import Side
from redraft.analysis.unpaired import unpaired_detectable, unpaired_difference
from redraft.contracts.base import Contract, counted
from redraft.contracts.records import RunSpec

_Count = Literal["passed", "at_once"]


class Compared(Contract):
    run: str
    """Its id, or the path of its export."""
    suite: str | None
    complete: bool
    pass_rate: TrialRate
    usd: float | None


class Passes(Contract):
    k: int
    n: int


class Flip(Contract):
    case: str
    before: Passes
    after: Passes


class Comparison(Contract):
    before: Compared
    after: Compared
    verdict: Literal["regression", "improvement", "no_significant_change"]
    paired: bool
    difference: Difference
    """In the pass rate. Trials that ended in an error, or did not end, are left out."""
    first_pass_difference: Difference
    detectable: float | None
    """The smallest change that these cases would show four times in five. None where they are too few for any."""
    worse: tuple[Flip, ...]
    """The largest fall first."""
    better: tuple[Flip, ...]
    contracts_differ: bool | None
    """None where a side is an export, which does not say."""
    judges_differ: bool | None
    notes: tuple[str, ...]


def _judges(spec: RunSpec) -> list[Any]:
    """The judges, with whatever of their models shapes a verdict."""
    suite, shaping = spec.suite, ("provider", "model", "max_tokens", "temperature", "seed", "params")
    judges = [*suite.get("judges", ()), *suite.get("holdout", {}).get("judges", ())]
    names = sorted({name for j in judges for name in (j["model"], *(j.get("panel") or {}).get("models", ()))})
    return [judges, [[suite["models"][name].get(key) for key in shaping] for name in names]]


def _rate(side: Side, count: _Count) -> TrialRate:
    passes: Counter[str] = Counter()
    trials: Counter[str] = Counter()
    for case in side.cases.values():
        passes[case.unit] += getattr(case, count)
        trials[case.unit] += case.trials
    return Tally.of((passes[unit], n) for unit, n in trials.items()).rate()


def _shares(side: Side, shared: Sequence[str], count: _Count) -> list[float]:
    return [getattr(side.cases[case], count) / side.cases[case].trials for case in shared]


def _side_notes(side: Side) -> Iterator[str]:
    if not side.complete:
        yield f"{side.name} is incomplete. Its errors and unfinished trials are left out of the difference."
    if not side.run:
        yield f"{side.name} is an export, which does not record its contract or judges."
        return
    if side.run.kind == "repair":
        yield f"{side.name} holds only the failures of run {side.run.parent}, so it is no fair sample."
    if side.run.oracle_assisted:
        yield f"{side.name} is oracle-assisted: an evaluator in its loop read hidden fields."


def _trust_notes(before: Side, after: Side) -> Iterator[str]:
    """One that holds for a single run names it."""
    old, new = (side.run.trust.notes() if side.run else [] for side in (before, after))
    for side, own, others in ((before, old, new), (after, new, old)):
        yield from (note if note in others else f"In {side.name}: {note}" for note in own)


def _case_notes(before: Side, after: Side, shared: Sequence[str]) -> Iterator[str]:
    if before.run and after.run and before.run.suite != after.run.suite:
        yield f"These are runs of different suites: {before.run.suite} and {after.run.suite}."
    if not shared:
        yield "The runs share no case, so the test is unpaired: a difference may come from the cases themselves."
        return
    for side in (before, after):
        if alone := len(side.cases) - len(shared):
            yield f"Left out: {counted(alone, 'case')} with a result only in {side.name}."
    if before.run and after.run and (edited := sum(before.cases[c].content != after.cases[c].content for c in shared)):
        yield f"The fields of {counted(edited, 'case')} differ between the runs, under the same id."


def _compared(side: Side) -> Compared:
    return Compared(
        run=side.name,
        suite=side.run.suite if side.run else None,
        complete=side.complete,
        pass_rate=side.pass_rate,
        usd=side.run.spend.usd if side.run else None,
    )


def _flips(before: Side, after: Side, shared: Sequence[str], direction: int) -> tuple[Flip, ...]:
    pairs = ((case, before.cases[case], after.cases[case]) for case in shared)
    moved = [(direction * (b.passed / b.trials - a.passed / a.trials), case, a, b) for case, a, b in pairs]
    return tuple(
        Flip(case=case, before=Passes(k=a.passed, n=a.trials), after=Passes(k=b.passed, n=b.trials))
        for change, case, a, b in sorted(moved, key=lambda move: -move[0])
        if change > 0
    )


def compare(before: Side, after: Side) -> Comparison:
    shared = [case for case in after.cases if case in before.cases]
    counts: tuple[_Count, ...] = ("passed", "at_once")
    if shared:
        # An export has no clusters, and a suite may have gained them since.
        clustered = after if after.spec and after.spec.suite.get("cluster") else before
        units = [clustered.cases[case].unit for case in shared]
        shares = [(_shares(before, shared, count), _shares(after, shared, count), units) for count in counts]
        final, first = (paired_difference(*each) for each in shares)
        detectable = paired_detectable(*shares[0])
    else:
        rates = [(_rate(before, count), _rate(after, count)) for count in counts]
        final, first = (unpaired_difference(*each, len(before.cases) + len(after.cases)) for each in rates)
        detectable = unpaired_detectable(*rates[0])
    contracts = judges = None
    if before.spec and after.spec:
        contracts = before.spec.contract_version != after.spec.contract_version
        judges = contracts and _judges(before.spec) != _judges(after.spec)
    notes = [
        *["The contracts differ: a change may come from how outputs are checked and repaired."] * bool(contracts),
        *["The judges differ, in their criteria, models or settings."] * bool(judges),
        *_case_notes(before, after, shared),
        *_side_notes(before),
        *_side_notes(after),
        *_trust_notes(before, after),
    ]
    return Comparison(
        before=_compared(before),
        after=_compared(after),
        verdict="no_significant_change"
        if not final.significant
        else "regression"
        if final.value < 0
        else "improvement",
        paired=bool(shared),
        difference=final,
        first_pass_difference=first,
        detectable=detectable,
        worse=_flips(before, after, shared, -1),
        better=_flips(before, after, shared, 1),
        contracts_differ=contracts,
        judges_differ=judges,
        notes=tuple(dict.fromkeys(notes)),
    )
