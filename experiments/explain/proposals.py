"""Turns what sets wrong answers apart into suite text, and measures it on cases that played no part in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, cast

from pydantic import ValidationError

from redraft.analysis.differences import ALPHA, holm
from redraft.contracts.candidate import StepOutput
from redraft.contracts.checks import Seen, Subject
from redraft.contracts.consistency import suite_problems
from redraft.contracts.errors import TrialFailed
from redraft.contracts.outputs.turns import SelectedTurns
from redraft.contracts.suite import Suite
from redraft.contracts.templates import case_fields_in
from redraft.engine.turns import without_thoughts
from redraft.experiments.explain.candidates import Candidate, candidates_in, choose
from redraft.experiments.explain.contrasts import excess_p, rate_among
from redraft.experiments.explain.population import Population
from redraft.experiments.explain.readings import Readings
from redraft.experiments.explain.report import Proposal
from redraft.experiments.explain.trials import GradedTrial, outputs_of, spread
from redraft.experiments.suite_edits import yaml_entry

Section = Literal["checks", "judges"]

_MOST_LEARNT_FROM, _MOST_MEASURED = 400, 1000
"""How many wrong answers, and how many right ones, are read at most."""


def _yaml(section: Section, entry: Mapping[str, Any]) -> str:
    """A section with one entry, which is on one line so that it can also be added to a list."""
    return f"{section}:\n  - {yaml_entry(section, dict(entry)).removeprefix(f'{section}: ')}\n"


def _as_checked(output: StepOutput) -> StepOutput:
    """An output as a check with `turns: all` reads it."""
    return SelectedTurns("all", without_thoughts(output.chat), output).as_output() if output.chat else output


def _measured(name: str, section: Section, entry: Mapping[str, Any], stops: Mapping[GradedTrial, bool]) -> Proposal:
    """`stops` says of each unseen trial that could be decided whether the proposal would stop it."""
    wrong, right = ([trial for trial in stops if trial.is_right is verdict] for verdict in (False, True))
    stopped = {trial for trial in stops if stops[trial]}
    return Proposal(
        name=name,
        kind="check" if section == "checks" else "criterion",
        suite_text=_yaml(section, entry),
        caught=rate_among(wrong, stopped),
        stopped=rate_among(right, stopped),
        caught_trials=tuple(trial.ref() for trial in wrong if trial in stopped),
        stopped_trials=tuple(trial.ref() for trial in right if trial in stopped),
    )


class Proposing:
    """The proposals for the answers that passed the loop, and that `holdout` or a person then found wrong."""

    def __init__(self, population: Population) -> None:
        self._population, self._suite, self._data = population, population.suite, population.spec.suite
        judged = (trial for trial in population.trials if trial.is_decided and trial.is_right is not None)
        self._judged = [trial for trial in judged if trial.passed_loop and not trial.is_removed]

    def sample(self, is_right: bool, in_development: bool, most: int) -> list[GradedTrial]:
        if all(trial.is_right for trial in self._judged):
            return []
        development = self._population.development
        return spread((t for t in self._judged if (t.is_right, t in development) == (is_right, in_development)), most)

    def _last_outputs(self, trials: Sequence[GradedTrial]) -> dict[GradedTrial, StepOutput]:
        step = self._suite.steps[-1].id
        return {trial: each[step] for trial, each in outputs_of(self._population.reader, trials) if step in each}

    @cached_property
    def _learnt_from(self) -> dict[GradedTrial, StepOutput]:
        return self._last_outputs([t for right in (False, True) for t in self.sample(right, True, _MOST_LEARNT_FROM)])

    @cached_property
    def _unseen(self) -> dict[GradedTrial, StepOutput]:
        trials = [trial for right in (False, True) for trial in self.sample(right, False, _MOST_MEASURED)]
        return {trial: _as_checked(output) for trial, output in self._last_outputs(trials).items()}

    @property
    def _turns(self) -> dict[str, str]:
        return {"turns": "all"} if any(output.chat for output in self._learnt_from.values()) else {}

    def _free_id(self, wanted: str) -> str:
        taken = {each.id for _, each in self._suite.evaluators()} | self._suite.graph.steps.keys()
        return next(name for n in range(len(taken) + 1) if (name := f"{wanted}_{n + 1}" if n else wanted) not in taken)

    def _with(self, section: Section, entry: Mapping[str, Any], **more: Any) -> Suite | None:
        """The suite with this entry last in a section, or None if the entry would make it invalid."""
        others = [each for each in self._data.get(section, ()) if each["id"] != entry["id"]]
        try:
            suite = Suite.stored({**self._data, section: [*others, entry], **more})
        except ValidationError:
            return None
        return suite if len(suite_problems(suite)) <= len(suite_problems(self._suite)) else None

    def _hardened(self, name: str) -> tuple[Section, dict[str, Any]] | None:
        """A soft check or criterion of the suite made hard, unless it may read what is held out or never blocks."""
        owner, _, criterion = name.partition(".")
        section: Section = "judges" if criterion else "checks"
        given = next((each for each in self._data.get(section, ()) if each["id"] == owner), None)
        if not given or given.get("authority") == "advisory":
            return None
        entry = {key: value for key, value in given.items() if key != "soft"}
        if criterion:
            entry["criteria"] = [
                each | {"soft": False} if each["id"] == criterion else each for each in given["criteria"]
            ]
        is_oracle = any(each.get("oracle") for each in (entry, *entry.get("criteria", ())))
        return None if is_oracle or not self._with(section, entry) else (section, entry)

    def _proposal(self, candidate: Candidate) -> Proposal | None:
        if candidate.kind == "soft":
            if not (hardened := self._hardened(name := candidate.subject)):
                return None
            stops = {trial: trial.fails[name] for trial in self._unseen if name in trial.fails}
            note = f"It takes the place of `{name.partition('.')[0]}` in the suite."
            return _measured(candidate.name, *hardened, stops).model_copy(update={"note": note})
        entry = candidate.check()
        entry |= {"id": self._free_id(entry["id"]), **self._turns}
        if not (suite := self._with("checks", entry)):
            return None
        check, stops = suite.checks[-1], {}
        for trial, output in self._unseen.items():
            try:
                seen = check.conclude(cast(Seen, check.evaluate(Subject(output, {"case": {}}))))
            except TrialFailed:  # It would end the trial as an error, which is neither caught nor let through.
                continue
            stops[trial] = not all(each.passed for each in seen)
        return _measured(candidate.name, "checks", entry, stops)

    def _checks(self) -> Iterator[Proposal]:
        wrong, right = ([trial for trial in self._learnt_from if trial.is_right is side] for side in (False, True))
        if wrong and right:
            stopped = candidates_in({trial: _as_checked(output) for trial, output in self._learnt_from.items()})
            usable = {c: trials for c, trials in stopped.items() if c.kind != "soft" or self._hardened(c.subject)}
            yield from filter(None, map(self._proposal, choose(usable, wrong, right)))

    def _criteria(self, readings: Readings) -> Iterator[Proposal]:
        """A criterion for each cause that the model found in a wrong answer of a development case."""
        population, model, read = self._population, readings.plan.model, readings.readings
        noted = {trial.unit for trial in readings.noted}
        judged = [trial for trial in self._judged if trial in read]
        unseen = [trial for trial in judged if trial not in population.development and trial.unit not in noted]
        learnt = [trial for trial in judged if trial in population.development and not trial.is_right]
        shared = set.intersection(*(set(population.inputs(trial)) for trial in judged)) if judged else set()
        fields = (shared & case_fields_in(self._suite.steps)) or (set() if self._turns else shared)
        sees = [f"case.{name}" for name in sorted(fields) if name.isidentifier()]
        # A judge is shown tool calls only as part of a conversation.
        turns = {"turns": "all"} if any(trial.calls for trial in judged) else self._turns
        models = {**self._data.get("models", {}), **readings.models}
        for place, cause in enumerate(readings.named):
            if not any(read[trial].cause == place for trial in learnt):
                continue
            name, text = map(readings.without_answers, (cause.name, cause.text))
            slug = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40] or f"fault_{place + 1}"
            criterion = {"id": "absent", "ask": f"Does the output have this fault? {text}.", "negate": True}
            entry: dict[str, Any] = {
                "id": self._free_id(f"no_{slug}"),
                "model": model,
                **turns,
                **({"sees": sees} if sees else {}),
            }
            entry["criteria"] = [criterion]
            if self._with("judges", entry, models=models):
                stops = {trial: read[trial].cause == place for trial in unseen}
                note = (
                    f"The figures are from `{model}` choosing among the causes, and not from the judge itself. "
                    "Measure that with `redraft calibrate` before it decides anything."
                )
                note += "" if model in self._data.get("models", {}) else f" The suite needs the model `{model}`."
                yield _measured(f"Ask a judge: {cause.name}", "judges", entry, stops).model_copy(update={"note": note})

    def proposals(self, readings: Readings | None) -> list[Proposal]:
        """Those that held up come first."""
        found = [*self._checks(), *(self._criteria(readings) if readings else ())]
        tested = []
        for each, p_value in zip(found, holm([excess_p(each.caught, each.stopped) for each in found]), strict=True):
            verdict = "holds_up" if p_value < ALPHA else "not_shown"
            changes = {"p_value": p_value, "verdict": verdict} if each.caught.n and each.stopped.n else {}
            tested.append(each.model_copy(update=changes))
        return sorted(tested, key=lambda each: each.p_value)

    def why_none(self) -> str | None:
        """The reason why nothing is proposed, if some wrong answers passed the loop."""
        if all(trial.is_right for trial in self._judged):
            return None
        if {trial.is_right for trial in self._learnt_from} != {False, True}:
            return (
                "No check is proposed, since the development cases lack stored answers that `holdout` or a person "
                "found right, or ones that they found wrong."
            )
        return "No check is proposed, since none that was tried sets the wrong answers apart from the right ones."
