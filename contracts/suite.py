"""The suite file."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

from redraft.contracts.base import Contract, Name, Share, digest
from redraft.contracts.blanking import Store
from redraft.contracts.callables import as_checks, as_steps
from redraft.contracts.checks import AnyCheck, Check
from redraft.contracts.code import CodeRef
from redraft.contracts.errors import BadInput, KeyPath
from redraft.contracts.graph import Graph
from redraft.contracts.judges import AnyJudge, Judge
from redraft.contracts.models import AnyModel, Model
from redraft.contracts.money import Budget
from redraft.contracts.routes import Ladder, Route, ladders
from redraft.contracts.schedule import Alerts, OnRegression, Schedule
from redraft.contracts.sources import CasesSource
from redraft.contracts.standing import Certify
from redraft.contracts.steps import AnyStep, Step
from redraft.contracts.templates import Template, names_in

Mode = Literal["repair", "grade"]
Values = Annotated[list[JsonValue] | dict[str, JsonValue], Field(min_length=1)]


class Stop(Contract):
    rounds: PositiveInt = 6
    """The most rounds in a trial, the first included."""
    target: Share = 0
    """Soft findings are repaired while the score is under this."""
    min_gain: Share = 0.02
    """The least gain in score that counts as progress."""
    patience: PositiveInt = 2
    """This many rounds without progress are a plateau."""
    on_plateau: Literal["stop", "accept", "replan", "escalate"] = "stop"


class Holdout(Contract):
    """Run once, on the chosen candidate. Nothing from it reaches a prompt or starts a repair."""

    checks: Annotated[tuple[AnyCheck, ...], BeforeValidator(as_checks)] = ()
    judges: tuple[AnyJudge, ...] = ()


class Suite(Contract):
    """A pipeline, what its outputs must satisfy, how each failure is repaired, and what that may cost."""

    name: Annotated[str, StringConstraints(min_length=1, max_length=100)]
    cases: CasesSource | None = None
    """The file of cases. Paths are relative to the suite file."""
    hidden: tuple[str, ...] = ()
    """Fields of a case that only `holdout` may read."""
    image_folders: tuple[str, ...] = ()
    """Where the pictures that cases name may be. Left out: in or under the folder of the cases."""
    mode: Mode = "repair"
    """`grade` evaluates once and repairs nothing."""
    judge_all: bool = False
    """In `grade` mode, run every step, check and judge even after a hard check has failed."""
    cluster: str | None = None
    """A field that related cases share, such as their source. Intervals allow for their being alike."""
    tenant: Annotated[str, StringConstraints(min_length=1)] | None = None
    """The field or argument that says whose request it is, such as `customer` or `user.company`."""
    models: dict[Name, AnyModel] = Field(default_factory=dict)
    steps: Annotated[tuple[AnyStep, ...], Field(min_length=1), BeforeValidator(as_steps)]
    checks: Annotated[tuple[AnyCheck, ...], BeforeValidator(as_checks)] = ()
    case_checks: str | None = None
    """A field in which a case brings a list of checks of its own. If that field is hidden, they are held out."""
    case_checks_run_code: bool = False
    """Those may name code, commands and files. Then a file of cases can do whatever you can."""
    judges: tuple[AnyJudge, ...] = ()
    holdout: Holdout = Field(default_factory=Holdout)
    routes: dict[Name, Route] = Field(default_factory=dict)
    """Overrides the default routes, or adds failure classes."""
    stop: Stop = Field(default_factory=Stop)
    budget: Budget = Field(default_factory=Budget)
    store: Store = "all"
    """Whose prompts and outputs are kept: every trial's, those of trials that were not accepted, or none."""
    keep_days: PositiveFloat | None = None
    """After this many days a trial's prompts and outputs are removed. Its verdicts and spend stay."""
    certify: Certify = Field(default_factory=Certify)
    """What a judge with `authority: certified` must have shown."""
    matrix: dict[str, Values] = Field(default_factory=dict)
    """By a path such as `steps.reply.prompt`, the values to try. Every combination is one run."""
    rank_by: str | None = None
    """The score on which a matrix's variants are ranked. Left out: the pass rate."""
    lifespan: CodeRef | None = None
    """Set-up and tear-down for a run: a context manager, a function that yields once, or a FastAPI application."""
    schedule: Schedule | None = None
    alerts: Alerts | None = None
    on_regression: OnRegression | None = None

    @field_validator("judges")
    @classmethod
    def _supply_judges(cls, judges: tuple[Judge, ...], info: ValidationInfo) -> tuple[Judge, ...]:
        return tuple(judge.supplied_by(info.data.get("steps", ()), info.data.get("hidden", ())) for judge in judges)

    @field_validator("holdout")
    @classmethod
    def _supply_held_out_judges(cls, holdout: Holdout, info: ValidationInfo) -> Holdout:
        judges = cls._supply_judges(holdout.judges, info)
        return holdout.model_copy(update={"judges": judges}) if judges else holdout

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.steps)

    @cached_property
    def ladders(self) -> dict[str, Ladder]:
        return ladders(self.routes, any_class=self.mode == "grade")

    @cached_property
    def own_checks(self) -> dict[str, list[Check]]:
        return {step.id: step.own_checks() for step in self.steps}

    @cached_property
    def gates(self) -> dict[str, list[Check]]:
        """For each step, the checks that can run once it has ended."""
        gates = {step: list(self.own_checks[step]) for step in self.graph.order}
        for check in self.checks:
            read = {self.step_of(check), *names_in(check)} - {"case"}
            gates[max(read, key=self.graph.position)].append(check)
        return gates

    @cached_property
    def waits_for(self) -> dict[str, list[str]]:
        """For each step, those that must end first: its inputs, and any whose checks could save what it costs.

        A step with side effects keeps its place in the order.
        """
        steps, order = self.graph.steps, self.graph.order
        return {
            step: [
                other
                for other in order[: order.index(step)]
                if other in self.graph.inputs[step]
                or (steps[step].has_effects or steps[other].has_effects)
                or (not steps[step].is_free and not all(check.soft for check in self.gates[other]))
            ]
            for step in order
        }

    @classmethod
    def stored(cls, data: Mapping[str, Any]) -> "Suite":
        """Reads a stored run's suite. No third party's code is loaded, so its kinds cannot be run."""
        return cls.model_validate(data, context={"stored": True})

    @property
    def has_holdout(self) -> bool:
        return bool(self.holdout.checks or self.holdout.judges or self.case_checks in self.hidden)

    @property
    def oracle_assisted(self) -> bool:
        return any(check.oracle for check in self.checks) or any(judge.is_oracle for judge in self.judges)

    def judge(self, name: str) -> Judge:
        """The judge in the loop that has this id."""
        return next(judge for judge in self.judges if judge.id == name)

    def model_of(self, judge: Judge) -> Model:
        """The model of a judge. Raises BadInput for a kind of judge that has none."""
        if judge.model is None:
            raise BadInput(f"Judge '{judge.id}' has no model, and this measures how a model judges.")
        return self.models[judge.model]

    def step_of(self, evaluator: Check | Judge) -> str:
        return evaluator.step or self.steps[-1].id

    def evaluators(self) -> Iterator[tuple[KeyPath, Check | Judge]]:
        """Every check and judge, held-out ones too, with its place in the file."""
        sections: tuple[tuple[KeyPath, Suite | Holdout], ...] = (((), self), (("holdout",), self.holdout))
        for prefix, section in sections:
            yield from (((*prefix, "checks", index), check) for index, check in enumerate(section.checks))
            yield from (((*prefix, "judges", index), judge) for index, judge in enumerate(section.judges))

    def placed_checks(self) -> list[tuple[KeyPath, Check]]:
        """Every check, held-out ones too, with its place in the file."""
        return [(path, each) for path, each in self.evaluators() if isinstance(each, Check)]

    def placed_judges(self) -> list[tuple[KeyPath, Judge]]:
        """Every judge, held-out ones too, with its place in the file."""
        return [(path, each) for path, each in self.evaluators() if isinstance(each, Judge)]

    def as_data(self) -> dict[str, Any]:
        """The keys that were given, as JSON data, without the matrix."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude={"matrix"})

    def picture_takers(self) -> Iterator[tuple[KeyPath, Step | Judge, tuple[Template, ...]]]:
        """The steps and judges that are sent pictures, with their `images`."""
        for index, step in enumerate(self.steps):
            if step.picture_templates:
                yield ("steps", index), step, step.picture_templates
        for path, judge in self.placed_judges():
            if judge.images or judge.screenshots:
                yield path, judge, judge.images

    @cached_property
    def picture_makers(self) -> set[str]:
        """The steps whose outputs are sent on as pictures."""
        return names_in([images for _, _, images in self.picture_takers()])

    def step_models(self) -> set[str]:
        if any(step.asks_any_model for step in self.steps):
            return set(self.models)  # its function may ask any of them
        return {name for step in self.steps for name in step.model_names().values()}

    def rung_models(self) -> set[str]:
        return {rung.model for ladder in self.ladders.values() for rung in ladder.rungs if rung.model}

    def used_models(self) -> list[str]:
        return sorted(self.step_models() | self.rung_models() | self.judge_models() | self.check_models())

    def check_models(self) -> set[str]:
        if self.case_checks:  # a case's checks may ask any of them
            return {name for name, model in self.models.items() if model.embeds}
        return {name for check in (*self.checks, *self.holdout.checks) for name in check.embedders()}

    def judge_models(self) -> set[str]:
        return {name for judge in (*self.judges, *self.holdout.judges) for name in judge.model_names}

    def key_variables(self) -> Iterator[tuple[KeyPath, str]]:
        """The environment variables that must hold keys."""
        for name in self.used_models():
            for place, variable in self.models[name].key_variables().items():
                yield ("models", name, *place), variable
        for index, step in enumerate(self.steps):
            yield from ((("steps", index, key), variable) for key, variable in step.key_variables().items())

    def addresses(self) -> Iterator[tuple[KeyPath, str]]:
        """Every URL, since any of them may hold a secret."""
        yield from ((("models", name, "base_url"), m.base_url) for name, m in self.models.items() if m.base_url)
        for index, step in enumerate(self.steps):
            for key, url in step.addresses().items():
                path: KeyPath = ("steps", index, *key.split("."))
                yield path, url

    def files(self) -> Iterator[tuple[KeyPath, str]]:
        """The files that its parts name."""
        yield from ((("steps", index), file) for index, step in enumerate(self.steps) for file in step.files())
        for path, evaluator in self.evaluators():
            yield from ((path, file) for file in evaluator.files())
        yield from ((("models", name), file) for name, model in self.models.items() for file in model.files())

    def contract_version(self, file_hashes: Mapping[str, str]) -> str:
        files = [file for _, evaluator in self.evaluators() for file in evaluator.files()]
        parts = {"checks", "judges", "holdout", "routes", "stop", "hidden", "certify", "case_checks"}
        return self._version(parts, self.judge_models() | self.rung_models() | self.check_models(), files, file_hashes)

    def steps_version(self, file_hashes: Mapping[str, str]) -> str:
        files = [file for step in self.steps for file in step.files()]
        return self._version({"steps"}, self.step_models(), files, file_hashes)

    def part_versions(self, file_hashes: Mapping[str, str]) -> dict[str, str]:
        """A hash of each part that decides which answers are accepted, or which are right, by the part's name."""
        keys = {
            "steps": {"steps"},
            "checks": {"checks", "case_checks"},
            "judges": {"judges"},
            "holdout": {"holdout", "hidden"},
            "routes": {"routes"},
            "stopping rules": {"stop", "mode"},
        }
        return {"models": self._version(set(), set(self.used_models()), [], file_hashes)} | {
            part: self._version(own, set(), [file for path, file in self.files() if path[0] == part], file_hashes)
            for part, own in keys.items()
        }

    def _version(self, parts: set[str], models: set[str], files: list[str], hashes: Mapping[str, str]) -> str:
        # Defaults are left out, so that a release which adds a setting changes no hash.
        shaping = {"provider", "model", "max_tokens", "temperature", "seed", "params"}
        used = {name: model for name, model in self.models.items() if name in models}
        settings = {
            name: shaping | (type(model).model_fields.keys() - Model.model_fields) for name, model in used.items()
        }
        include: dict[str, Any] = {**dict.fromkeys(parts, True), "models": settings}
        files = files + [file for model in used.values() for file in model.files()]
        dumped = self.model_dump(mode="json", include=include, exclude_defaults=True)
        return digest([dumped, [hashes[file] for file in files]])[:12]

    def changed(self, **changes: Any) -> "Suite":
        """A copy with other values for some keys. Unlike `model_copy`, it keeps nothing derived from the old ones."""
        return Suite.model_validate({name: getattr(self, name) for name in self.model_fields_set} | changes)
