"""What `explain` found: the causes of a run's failures, what is no cause, and the checks that it proposes."""

from collections.abc import Iterator
from operator import not_
from typing import Literal
from urllib.parse import urlencode

from pydantic import Field

from redraft.analysis.rates import Stage, TrialRate
from redraft.analysis.wording import share_text
from redraft.contracts.base import Contract, counted
from redraft.experiments.arm_comparison import Totals

Change = Literal["new", "grown", "no_rise_shown"]

PROPOSALS_NOTE = (
    "Proposals are made from the development cases, and measured on the unseen ones. One holds up if it stops clearly "
    "more of the wrong answers than of the right ones, allowing for the number of proposals."
)
_CAUSES_IN_A_NOTIFICATION = 3


class Selection(Contract):
    """Which trials are explained, and which they are compared with. Times are in seconds since 1970."""

    run: str
    baseline: str | None = None
    since: float | None = None
    """Where it is given, the trials are the requests of all the service's runs from this moment."""
    until: float | None = None
    stage: Stage = "final"

    @property
    def query(self) -> dict[str, str | float]:
        """The query of the page that explains these trials."""
        return self.model_dump(exclude={"run"}, exclude_defaults=True)


class TrialRef(Contract):
    run: str
    seq: int
    case: str
    trial: int
    quote: str | None = Field(default=None, exclude_if=not_)
    """The words of its transcript for which a model assigned it. Code has found them there."""


class Example(TrialRef):
    """One trial of a group, with what was found in it. The texts are None where its content is not stored."""

    finding: str | None = None
    output: str | None = None


class TrialGroup(Contract):
    id: str
    """What its page calls it."""
    name: str
    count: int
    trials: tuple[TrialRef, ...]
    examples: tuple[Example, ...] = ()


class Cause(TrialGroup):
    """Failed trials that went wrong in the same way."""

    public_name: str
    """The name without any case's text or held-out value, which may therefore leave the machine."""
    evidence: tuple[str, ...]
    rate: TrialRate
    """Its share of the trials that reached a result."""
    before: TrialRate | None = None
    """With `after`, its shares on the two sides of the comparison, if there is one."""
    after: TrialRate | None = None
    change: Change | None = None
    p_value: float | None = None
    """The p-value of a rise, adjusted for the number of causes."""

    @property
    def has_risen(self) -> bool:
        return self.change in ("new", "grown")

    @property
    def change_text(self) -> str:
        if not (self.change and self.before and self.after):
            return ""
        shares = f"from {share_text(self.before.value)} to {share_text(self.after.value)} of trials"
        return f"{self.change.replace('_', ' ')}, {shares}"


class Contrast(Contract):
    """How often something is true of bad trials, and how often of good ones."""

    name: str
    bad: TrialRate
    good: TrialRate


class Proposal(Contract):
    """A check or a judge's criterion that might stop wrong answers which now pass."""

    name: str
    kind: Literal["check", "criterion"]
    suite_text: str
    """YAML for the suite's file."""
    caught: TrialRate
    """Among the unseen cases, the share of the wrong answers that it would catch."""
    stopped: TrialRate
    """Among the unseen cases, the share of the right answers that it would stop."""
    caught_trials: tuple[TrialRef, ...]
    stopped_trials: tuple[TrialRef, ...]
    p_value: float = 1
    verdict: Literal["holds_up", "not_shown", "not_measured"] = "not_measured"
    note: str | None = None


class Explanation(Totals):
    """The result of `explain`. It is worked out from the stored runs each time, and is not stored itself."""

    run: str
    suite: str
    selection: Selection
    group: str | None
    """The id of the group of runs in which a model was asked, if one was."""
    model: str | None
    """The model that named the causes. It is None where they come from the ledger alone."""
    trials: int
    """How many trials reached a result."""
    failed: int
    compared_with: str | None
    """What the causes were tested against for a rise, in words."""
    causes: tuple[Cause, ...]
    """The largest comes first. A failed trial is in at most one."""
    unexplained: TrialGroup
    """The failed trials that the model read, and that fit no cause."""
    unread: TrialGroup
    """The failed trials that the model was to read, and has not."""
    errors: tuple[TrialGroup, ...]
    """The trials that an error or an unsure judge left without a verdict. They are not among the failed ones."""
    not_causes: tuple[Contrast, ...]
    """The checks that fail about as often in good trials as in bad ones."""
    fields: tuple[Contrast, ...]
    """The values of the cases' fields in which failures gather."""
    proposals: tuple[Proposal, ...]
    is_complete: bool
    """It is false if a resume would have the model read more."""
    warnings: tuple[str, ...]

    @property
    def page(self) -> str:
        """The path of its page."""
        query = "" if self.group else urlencode(self.selection.query)
        return f"/explanations/{self.group or self.run}{'?' if query else ''}{query}"

    @property
    def groups(self) -> list[TrialGroup]:
        """The causes, and then every other group that has a trial."""
        return [each for each in (*self.causes, self.unexplained, self.unread, *self.errors) if each.count]

    @property
    def headline(self) -> str:
        when = " at their first attempt" if self.selection.stage == "first-pass" else ""
        if not self.trials:
            return "No trial has reached a result, so there is nothing to explain."
        if not self.failed:
            return f"None of {counted(self.trials, 'trial')} failed{when}."
        causes = counted(len(self.causes), "cause")
        return f"{self.failed:,} of {counted(self.trials, 'trial')} failed{when}, with {causes} found."

    def shown_trials(self) -> dict[str, list[int]]:
        """By run, the `seq` of each trial whose findings a reader of the whole explanation sees."""
        shown: dict[str, list[int]] = {}
        for example in (example for group in self.groups for example in group.examples):
            shown.setdefault(example.run, []).append(example.seq)
        return shown

    def _sentences(self) -> Iterator[str]:
        yield self.headline
        chosen = sorted(self.causes, key=lambda cause: not cause.has_risen)[:_CAUSES_IN_A_NOTIFICATION]
        for cause in chosen:
            change = f" ({cause.change_text})" if cause.has_risen else ""
            yield f"{cause.public_name}: {counted(cause.count, 'trial')}{change}."
        if self.compared_with and self.causes and not any(cause.has_risen for cause in self.causes):
            yield f"No cause is shown to be new or to have grown against {self.compared_with}."
        others = {
            "Fitting no cause": self.unexplained.count,
            "Not read by the model": self.unread.count,
            "Without a verdict, and not counted as failed": sum(group.count for group in self.errors),
        }
        yield from (f"{title}: {counted(count, 'trial')}." for title, count in others.items() if count)
        if useful := sum(proposal.verdict == "holds_up" for proposal in self.proposals):
            yield f"{counted(useful, 'proposed check')} held up on unseen cases."

    def lines(self) -> list[str]:
        """A few sentences for a notification, with the causes that have risen first. They quote no case."""
        return list(self._sentences())
