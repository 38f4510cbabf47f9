"""Words that the terminal and the pages share."""

from typing import TYPE_CHECKING

from redraft.contracts.base import counted

if TYPE_CHECKING:
    from redraft.analysis.comparison import Comparison
    from redraft.analysis.paired import Difference

OUTCOMES = {
    "accepted": "passed every hard check, held-out ones too",
    "rejected": "failed a check that starts no repair, such as a held-out one",
    "escalated": "set aside for a person to look at",
    "abstained": "no answer is given, since none could be made good",
    "stopped": "out of rounds, budget or progress; the best attempt is kept",
    "error": "a call or an evaluator broke; neither passed nor failed",
    "not_run": "not begun, or not ended",
}
REPAIRS = {
    "regenerate": "revised the output against what was wrong",
    "rerun_step": "ran an earlier step again",
    "replan": "made a new plan",
    "re_retrieve": "searched again and added passages",
}
REVIEW_STATES = {
    "accepted": "by a reviewer; counted in no rate",
    "rejected": "by a reviewer; counted in no rate",
    "waiting": "edited or sent for repair, and not yet run",
    "open": "in the queue",
}
ARMS = {"no_repair": "no repair", "blind_retry": "blind retry", "best_of_n": "best of N", "targeted": "targeted repair"}
BARE_FAIL = "A bare `fail` does not say what failed: label each criterion, or name the class under `failure`."
VERDICTS = {"regression": "Regression", "improvement": "Improvement", "no_significant_change": "No significant change"}


def share_text(share: float) -> str:
    """Never 0% or 100% for a share that is only near it."""
    text = f"{share:.0%}"
    return "<1%" if text == "0%" and share > 0 else ">99%" if text == "100%" and share < 1 else text


def spoken(name: str) -> str:
    """A trial in the middle of its repairs is `not_run` too."""
    return "not ended" if name == "not_run" else name.replace("_", " ")


def under_way_text(trials: int) -> str:
    return f"{trials:,} of these {'is' if trials == 1 else 'are'} still in the loop, and may yet pass."


def p_text(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def points_text(difference: "Difference") -> str:
    return f"{100 * difference.value:+.1f} ({100 * difference.low:+.1f} to {100 * difference.high:+.1f})"


def duel_text(difference: "Difference") -> str:
    return "ahead" if difference.low > 0 else "behind" if difference.high < 0 else "too close to tell"


def reach_text(comparison: "Comparison") -> str:
    reach = (
        "too few to detect any change"
        if comparison.detectable is None
        else f"enough to detect a change of {100 * comparison.detectable:.1f} points four times in five"
    )
    return (
        f"{'Paired on' if comparison.paired else 'Unpaired, on'} {counted(comparison.difference.n, 'case')}: {reach}."
    )
