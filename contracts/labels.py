"""Frozen outputs that a judge is measured on, and what is said of each by people or by the judge."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from redraft.contracts.candidate import Case, StepOutput
from redraft.contracts.criteria import Criterion

Part = Literal["tune", "certify"]

ASK = "ask_a_person"
"""The field that says why a row was picked for people."""
LABELLER = "model-labeller"


def _all_of(marks: Iterable[bool | None]) -> bool | None:
    said = set(marks)
    return False if False in said else True if said == {True} else None


def deciding(criteria: Sequence[Criterion]) -> list[Criterion]:
    """Those that a verdict on the whole is made of: the hard ones, or all where none is hard."""
    return [criterion for criterion in criteria if not criterion.soft] or list(criteria)


@dataclass(frozen=True)
class Grading:
    """True is a pass, False a fail, and None is not known."""

    whole: bool | None
    criteria: Mapping[str, bool | None]
    classes: Mapping[str, bool | None]

    @classmethod
    def of(
        cls,
        criteria: Sequence[Criterion],
        marks: Mapping[str, bool | None],
        whole: bool | None = None,
        failures: Collection[str] = (),
    ) -> "Grading":
        """Fills in only what follows. A bare `fail` says nothing of which of several criteria failed."""
        decisive, known = deciding(criteria), {each.id: marks.get(each.id) for each in criteria}
        for each in criteria:
            cleared = (whole and each in decisive) or (failures and each.failure not in failures and each in decisive)
            if cleared and known[each.id] is None:
                known[each.id] = True
        suspects = [each for each in decisive if known[each.id] is not True]
        blamed = set(failures)
        if whole is False and not blamed and len({each.failure for each in suspects}) == 1:
            blamed = {suspects[0].failure}
        classes: dict[str, bool | None] = {}
        for failure in dict.fromkeys(each.failure for each in criteria):
            members = deciding([each for each in criteria if each.failure == failure])
            open_ = [each for each in members if known[each.id] is not True]
            if failure in blamed and len(open_) == 1:
                known[open_[0].id] = False
            classes[failure] = False if failure in blamed else _all_of(known[each.id] for each in members)
        return cls(_all_of(known[each.id] for each in decisive) if whole is None else whole, known, classes)

    @classmethod
    def by_majority(cls, gradings: Sequence["Grading"]) -> "Grading":
        """A tie is not known."""

        def most(marks: Iterable[bool | None]) -> bool | None:
            said = Counter(marks)
            return None if said[True] == said[False] else said[True] > said[False]

        return cls(
            most(each.whole for each in gradings),
            {name: most(each.criteria[name] for each in gradings) for name in gradings[0].criteria},
            {name: most(each.classes[name] for each in gradings) for name in gradings[0].classes},
        )

    @property
    def says_anything(self) -> bool:
        return self.whole is not None or any(mark is not None for mark in self.criteria.values())


@dataclass(frozen=True)
class Sample:
    """One output, with all that the judge sees beside it."""

    case: Case
    """Its id names the sample. It holds no label."""
    outputs: Mapping[str, StepOutput]
    origin: str
    """The case that it is an output for. Trials of one case share it."""
    group: str
    """Samples of one group are alike, so they stay together and count for less than their number."""
    part: Part = "tune"
    label: Grading | None = None
    labellers: Sequence[Grading] = field(default_factory=tuple)
    recorded: Grading | None = None
    """A verdict from elsewhere."""
    generator: str | None = None
    """The model that wrote it."""
    model_label: bool | None = None
    """From `redraft label`. It is never taken for `label`."""
