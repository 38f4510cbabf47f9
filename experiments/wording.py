"""Words and tables that the reports of several experiments share, in the terminal and on the pages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from redraft.analysis.wording import points_text
from redraft.contracts.base import counted
from redraft.contracts.money import Budget, dollars
from redraft.contracts.stops import NEEDS_MORE_BUDGET, StopCode

if TYPE_CHECKING:  # These load NumPy and SciPy, which a plain run does not need.
    from redraft.experiments.arm_comparison import ArmResult
    from redraft.experiments.arm_results import Unit

ARM_TABLE_NOTE = (
    "Passed but wrong: got past the loop's checks and judges, and failed the held-out ones. An extra right answer is "
    "one beyond those of no repair."
)


def experiment_noun(kind: str) -> str:
    """The noun for one experiment of this kind. It is the kind's own name, unless that is a verb."""
    return {"tune": "tuning", "improve": "improvement", "explain": "explanation"}.get(kind, kind)


def an_experiment(kind: str) -> str:
    """The noun for one experiment of this kind, with its article."""
    noun = experiment_noun(kind)
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def more_budget(budget: Budget, stop_code: StopCode | None) -> str:
    """The flags that double an experiment's caps, if those stopped it. A resume without them would stop again."""
    if stop_code not in NEEDS_MORE_BUDGET:
        return ""
    caps = {"budget": budget.run, "budget-tokens": budget.run_tokens}
    return "".join(f" --{flag} {2 * cap:.12g}" for flag, cap in caps.items() if cap)


def cost_figure(amount: float | None, unit: "Unit") -> str:
    if amount is None:
        return "-"
    return f"{amount:,.0f}" if unit == "tokens" else ("-" if amount < 0 else "") + dollars(abs(amount))


def cost_text(amount: float, unit: "Unit") -> str:
    return cost_figure(amount, unit) + (" tokens" if unit == "tokens" else "")


def spent_text(tokens: int, usd: float | None, unpriced_calls: int) -> str:
    money = f" and {dollars(usd)}" if usd else ""
    unpriced = f", with {counted(unpriced_calls, 'call')} of unknown price" if unpriced_calls else ""
    return cost_text(tokens, "tokens") + money + unpriced


def arm_table(arms: Sequence["ArmResult"]) -> tuple[list[str], list[tuple[str, ...]]]:
    """The columns' names, and a row for each arm. The first arm is no repair."""
    columns = {
        "accepted": [f"{arm.acceptance:.1%}" for arm in arms],
        "gain in points": ["", *(points_text(arm.gain) for arm in arms[1:])],
        "repaired": [f"{arm.mended:,}" for arm in arms],
        "harmed": [f"{arm.harmed:,}" for arm in arms],
        "passed but wrong": [f"{arm.passed_wrong:,}" for arm in arms],
    }
    if any(arm.errors for arm in arms):
        columns["errors"] = [f"{arm.errors:,}" for arm in arms]
    columns["tokens per trial"] = [cost_figure(arm.tokens, "tokens") for arm in arms]
    columns["tokens per extra right answer"] = [cost_figure(arm.tokens_per_extra, "tokens") for arm in arms]
    if any(arm.usd for arm in arms):
        columns["cost per trial"] = [cost_figure(arm.usd, "usd") for arm in arms]
        columns["cost per extra right answer"] = [cost_figure(arm.usd_per_extra, "usd") for arm in arms]
    return list(columns), list(zip(*columns.values(), strict=True))
