"""Does a run meet what its command requires of it?"""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from redraft.analysis.checks import check_rates
from redraft.analysis.gate_records import Gate
from redraft.analysis.rates import Stage
from redraft.analysis.summary import RunSummary
from redraft.analysis.wording import RATE_NAMES, some, verdict_text
from redraft.contracts.base import counted
from redraft.contracts.errors import BadInput, suggest
from redraft.contracts.suite import Suite
from redraft.ledger.reader import Reader
from redraft.ledger.recall import stored_spec

if TYPE_CHECKING:
    from redraft.analysis.comparison import Comparison


def refuse_unknown_checks(suite: Suite, names: Iterable[str]) -> None:
    """Checks and criteria that cases bring are known only once they have been judged."""
    judges = (*suite.judges, *suite.holdout.judges)
    known = [check.id for checks in (*suite.gates.values(), suite.holdout.checks) for check in checks]
    known += [f"{judge.id}.{criterion.id}" for judge in judges for criterion in judge.criteria]
    open_ended = tuple(f"{judge.id}." for judge in judges if judge.case_criteria)
    for name in names:
        if name not in known and not name.startswith(open_ended) and not suite.case_checks:
            criteria = [each for each in known if each.startswith(f"{name}.")]
            hint = f"Did you mean '{criteria[0]}'?" if criteria else suggest(name, known)
            raise BadInput(f"--require: the suite has no check or criterion '{name}'. {hint}".strip())


def _name(flag: str, stage: Stage) -> str:
    return flag if stage == "final" else f"{flag} ({stage})"


def _against(rate: float, least: float) -> str:
    # Enough digits that a miss never reads as "100.0%, under the required 100.0%".
    digits = next((n for n in range(1, 7) if f"{rate:.{n}%}" != f"{least:.{n}%}"), 1)
    return f"{rate:.{digits}%}, {'at or over' if rate >= least else 'under'} the required {least:.{digits}%}"


def pass_rate_gate(run: RunSummary, least: float, stage: Stage) -> Gate:
    rate = (run.pass_rate if stage == "final" else run.first_pass_rate).value
    said = "not known, since no trial was begun" if rate is None else _against(rate, least)
    met = rate is not None and rate >= least
    return Gate(name=_name("min-pass", stage), met=met, message=f"The {RATE_NAMES[stage]} is {said}.")


def check_gates(reader: Reader, run: RunSummary, required: Mapping[str, float]) -> Iterator[Gate]:
    """On the kept candidates that reached each check, as in the report."""
    rates = {each.check: each.final for each in check_rates(reader, run.run, stored_spec(reader, run.run).suite)}
    for check, least in required.items():
        if (rate := rates.get(check)) is None or rate.value is None:
            met, message = False, f"No trial reached a check '{check}', so it is not shown to pass."
        else:
            met = rate.value >= least
            message = f"Check '{check}' passed in {rate.k:,} of {counted(rate.n, 'trial')}: "
            message += f"{_against(rate.value, least)}."
            if unchecked := run.trials - rate.n:
                message += f" {counted(unchecked, 'trial')} did not reach it, or skipped it."
        yield Gate(name=f"require {check}", met=met, message=message)


def baseline_gate(comparison: "Comparison", stage: Stage) -> Gate:
    met = comparison.verdict_at(stage) not in ("regression", "cannot_compare")
    return Gate(name=_name("baseline", stage), met=met, message=verdict_text(comparison, stage))


def regressions_gate(comparison: "Comparison", most: int) -> Gate:
    before, cases = comparison.before.run, comparison.regressed
    if not comparison.paired:
        message = f"No case has a result both here and in {before}, so regressions cannot be counted."
        return Gate(name="max-regressions", met=False, message=message)
    met = len(cases) <= most
    message = f"{counted(len(cases), 'case')} passed in {before} and failed here, "
    message += f"{'within' if met else 'over'} the limit of {most:,}{f': {some(cases)}' if cases else ''}."
    return Gate(name="max-regressions", met=met, message=message)
