"""The policies that a suite could follow: who votes, how many must agree, who answers if they do not, and thresholds.

A policy is a list of edits. The same edits make the suite that is tested, and the file that `--write` leaves.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from redraft.contracts.base import counted, digest
from redraft.contracts.consistency import suite_problems
from redraft.contracts.judges import Judge
from redraft.contracts.routes import Route
from redraft.contracts.suite import Suite
from redraft.contracts.votes import DISAGREEMENT
from redraft.contracts.voting import Voting
from redraft.experiments.suite_edits import edited
from redraft.experiments.tune.bound.report import Policy
from redraft.experiments.tune.plan import route_of
from redraft.experiments.tune.report import Edit
from redraft.readers.prices import price_of

AS_IT_IS = Policy(name="the suite as it is")
_MOST_VOTERS, _MOST_STRONGER, _SAMPLES = 4, 3, (1, 2)
_SUPPORTS = (0.3, 0.5, 0.7, 0.9)
_COMPARING_KINDS = ("exact_match", "set_equals", "number", "label", "sql_rows")
# These say what one check expects, or what follows its verdict. The rest of its keys say how it compares.
_NOT_FOR_COMPARING = {"id", "value", "reference", "failure", "weight", "scope", "repair_step", "reveal", "score_as"}
_NOT_FOR_COMPARING |= {"step", "field", "when", "soft", "fix", "oracle", "better"}


def suite_under(suite: Suite, policy: Policy) -> Suite:
    return Suite.model_validate(edited(suite.as_data(), [(edit.path, edit.value) for edit in policy.edits]))


def usable(suite: Suite, policies: Iterable[Policy]) -> list[Policy]:
    """The policies that make a sound suite. Of several that make the same one, the first is kept."""
    found: dict[str, Policy] = {}
    for policy in policies:
        try:
            changed = suite_under(suite, policy)
        except ValidationError:
            continue
        if not suite_problems(changed):
            found.setdefault(digest(changed.model_dump(mode="json", exclude_defaults=True)), policy)
    return list(found.values())


def _price(suite: Suite, model: str) -> float:
    price = price_of(suite.models[model])
    return price.input + price.output if price else math.inf


def _stronger_models(suite: Suite, others: Sequence[str]) -> list[str]:
    """Those that a route names, and then the most expensive. Only the cases can show which is in fact stronger."""
    highest = max((_price(suite, name) for name in others), default=0)
    named = [name for name in others if name in suite.rung_models()]
    return list(dict.fromkeys([*named, *(name for name in others if _price(suite, name) == highest)]))[:_MOST_STRONGER]


class _Editor:
    """Makes the edits to a suite's first agreement judge, or to a new one."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite
        voting = [(place, judge) for place, judge in enumerate(suite.judges) if isinstance(judge, Voting)]
        self.place = voting[0][0] if voting else len(suite.judges)
        self.judge: Voting | None = voting[0][1] if voting else None
        taken = {each.id for _, each in suite.evaluators()} | {step.id for step in suite.steps}
        free = next(name for n in range(len(taken) + 1) if (name := f"agree{n or ''}") not in taken)
        self.id = self.judge.id if self.judge else free
        self.step = suite.graph.steps[suite.step_of(self.judge)] if self.judge else suite.steps[-1]
        self._new: dict[str, Any] = {"id": self.id, "kind": "agreement"}
        self._new |= {} if self.judge else self._comparison()

    def _comparison(self) -> dict[str, Any]:
        """A new judge compares two answers as a held-out check compares one with its reference, which it never sees.

        A file that only `holdout` reads, such as a database, stays held out.
        """
        in_the_loop = {file for path, file in self.suite.files() if path[0] != "holdout"}
        for check in self.suite.holdout.checks:
            is_of_the_step = self.suite.step_of(check) == self.step.id
            if check.kind in _COMPARING_KINDS and is_of_the_step and in_the_loop.issuperset(check.files()):
                given = check.model_dump(mode="json", exclude_unset=True)
                by = {key: value for key, value in given.items() if key not in _NOT_FOR_COMPARING}
                keys: dict[str, Any] = {"by": by} | ({"field": given["field"]} if check.field else {})
                voters: list[dict[str, Any]] = [{"samples": 1}, *({"models": [name]} for name in self.suite.models)]
                if usable(self.suite, (Policy(name="", edits=(self._whole(keys | each),)) for each in voters)):
                    return keys
        return {}

    def _whole(self, keys: dict[str, Any] | None) -> Edit:
        value = None if keys is None else self._new | keys
        return Edit(path=("judges", self.place), value=value, name=f"judges.{self.id}")

    def _judge_edits(self, keys: dict[str, Any]) -> list[Edit]:
        if not self.judge:
            return [self._whole({key: value for key, value in keys.items() if value})]
        everyone = len(keys["models"]) + keys["samples"] + 1
        now = self.judge.model_dump(mode="json", include=set(keys)) | {"need": self.judge.need or everyone}
        return [
            Edit(path=("judges", self.place, key), value=value or None, name=f"judges.{self.id}.{key}")
            for key, value in keys.items()
            if value != now[key]
        ]

    def _route_edits(self, stronger: str | None) -> list[Edit]:
        ladder = self.suite.ladders[DISAGREEMENT]
        if not (stronger or any(rung.attempts for rung in ladder.rungs)):
            return []
        route = route_of([Route(scope="step", model=stronger, feedback=False)] if stronger else [], ladder.ending)
        value = route.model_dump(mode="json", exclude_unset=True)
        return [Edit(path=("routes", DISAGREEMENT), value=value, name=f"routes.{DISAGREEMENT}")]

    def voting(self, models: Sequence[str], samples: int, need: int, stronger: str | None) -> Policy:
        keys: dict[str, Any] = {"models": list(models), "samples": samples, "need": need}
        keys["trust"] = [stronger] if stronger else []
        if need > len(models) + samples:  # no majority of the others can be that large
            keys["fix"] = False
        voters = ", ".join([*models, *([counted(samples, "sample")] if samples else [])])
        name = f"{need} of {len(models) + samples + 1} agree ({voters})" + (f", else {stronger}" if stronger else "")
        return Policy(name=name, edits=(*self._judge_edits(keys), *self._route_edits(stronger)))

    def alone(self, model: str) -> Policy:
        """The policy in which this model writes the first answer, and nobody votes."""
        edits = [self._whole(None)] if self.judge else []
        if model != self.step.writer:
            place, keys = self.suite.steps.index(self.step), dict[str, str | None](model=model)
            keys |= {"recorded": None} if self.step.recorded else {}  # those answers are not this model's
            edits += [
                Edit(path=("steps", place, key), value=value, name=f"steps.{self.step.id}.{key}")
                for key, value in keys.items()
            ]
        return Policy(name=f"{model} alone", edits=tuple(edits))


def voting_policies(suite: Suite, models: Sequence[str]) -> list[Policy]:
    """The suite as it is, each stronger model alone, and the ways to vote. `models` may vote or be the stronger one."""
    editor = _Editor(suite)
    own, writer = editor.judge, editor.step.writer
    others = [name for name in dict.fromkeys((*(own.models if own else ()), *models)) if name != writer]
    others.sort(key=lambda name: _price(suite, name))
    strongest = _stronger_models(suite, others)
    policies = [AS_IT_IS, *(editor.alone(name) for name in (*strongest, writer) if name and writer)]
    for stronger in (*strongest, None):
        pool = [name for name in others if name != stronger][:_MOST_VOTERS]
        panels: list[tuple[Sequence[str], int]] = []
        if own and stronger not in own.models:
            panels.append((own.models, own.samples))
        panels += [([name], 0) for name in pool] + [(pool[:count], 0) for count in range(2, len(pool) + 1)]
        panels += [((), samples) for samples in _SAMPLES]
        for voters, samples in panels:
            needs = range(len(voters) + samples + 1, 1, -1)
            policies += [editor.voting(voters, samples, need, stronger) for need in needs]
    return usable(suite, policies)


def _thresholds(suite: Suite, place: int, judge: Judge) -> Iterator[Policy]:
    if any(suite.models[name].provider == "nli" for name in judge.model_names):
        for support in _SUPPORTS:
            edit = Edit(path=("judges", place, "threshold"), value=support, name=f"judges.{judge.id}.threshold")
            yield Policy(name=f"{judge.id} at {support:g}", edits=(edit,))
    for index, criterion in enumerate(judge.criteria):
        for level in range(1, len(criterion.levels)) if criterion.min is not None and not criterion.soft else ():
            least = math.floor(1000 * level / (len(criterion.levels) - 1)) / 1000
            path, name = ("judges", place, "criteria"), f"judges.{judge.id}.criteria"
            edit = Edit(path=(*path, index, "min"), value=least, name=f"{name}.{criterion.id}.min")
            if judge.kind not in (None, "rubric"):  # the criteria that its kind brings may not be in the file
                criteria = [each.model_dump(mode="json", exclude_unset=True) for each in judge.criteria]
                criteria[index]["min"] = least
                edit = Edit.model_validate({"path": path, "value": criteria, "name": name})
            if least != criterion.min:
                yield Policy(name=f"{judge.id}.{criterion.id} at {least:g}", edits=(edit,))


def threshold_policies(suite: Suite, base: Policy) -> list[Policy]:
    """The policy with each other threshold of each judge, one at a time.

    A `certified` judge is left as it is, since another threshold would cost it its certificate.
    """
    changed = suite_under(suite, base)
    variants = (
        Policy(name=f"{base.name}, with {each.name}", edits=(*base.edits, *each.edits))
        for place, judge in enumerate(changed.judges)
        if judge.authority == "gate" and not isinstance(judge, Voting)
        for each in _thresholds(changed, place, judge)
    )
    return usable(suite, [base, *variants])[1:]
