"""What follows a regression where the suite has `on_regression`: its causes, and a proposal that nobody has applied."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from prefect import State, flow
from prefect.states import Completed, Failed

from redraft.contracts.errors import RedraftError
from redraft.contracts.schedule import Alert, OnRegression
from redraft.contracts.secrets import Redactor
from redraft.contracts.stops import ASKED_FOR, NEEDS_MORE_BUDGET
from redraft.contracts.watcher import Watcher
from redraft.experiments.explain.report import Explanation
from redraft.experiments.explain.run import explain
from redraft.experiments.group import ExperimentCutShort
from redraft.experiments.improve.plan import improvable_prompts
from redraft.experiments.improve.report import Improvement, Regression
from redraft.experiments.improve.run import improve
from redraft.ledger.client import HomeClient
from redraft.ledger.recall import stored_cases, stored_spec
from redraft.planning.options import ReadCases, plan
from redraft.readers.suite import LoadedSuite

Report = TypeVar("Report", Explanation, Improvement)

_EXPLAINING_SHARE = 0.2
_DIFF_LINES = 40
# An explanation that did not finish has no report, and has been paid for all the same.
_SPENT_ON_EXPLAINING = """
    SELECT coalesce(sum(nanousd), 0) / 1e9 AS usd, coalesce(sum(tokens), 0)::BIGINT AS tokens FROM charges
    WHERE run IN (
        SELECT later.id FROM runs own JOIN runs later USING (suite)
        WHERE own.id = $run AND later.created_at > own.created_at AND (later.spec ->> '$.group.kind') = 'explain'
    )
"""


def _under_its_budget(loaded: LoadedSuite, settings: OnRegression, usd: float = 0, tokens: int = 0) -> LoadedSuite:
    """The suite with what is left of this budget in place of its caps on a run, which are for the tick's own run."""
    caps = {
        "run": settings.budget and max(0, settings.budget - usd),
        "run_tokens": settings.budget_tokens and max(0, settings.budget_tokens - tokens),
    }
    return replace(loaded, suite=loaded.suite.changed(budget=loaded.suite.budget.model_copy(update=caps)))


def require_improvable(loaded: LoadedSuite) -> None:
    """Raises BadInput now for what would otherwise fail only on the night of a regression."""
    if (settings := loaded.suite.on_regression) and settings.model:
        improvable_prompts(plan(_under_its_budget(loaded, settings)), settings.model, settings.prompts)


@dataclass
class Inquiry:
    """Looks into one regression. No failure of its own keeps the alert from being sent."""

    client: HomeClient
    loaded: LoadedSuite
    settings: OnRegression
    watcher: Watcher
    redact: Redactor
    regression: Regression

    def __post_init__(self) -> None:
        self._notes: list[str] = []
        self._is_interrupted = False

    def _why(self, error: BaseException) -> str:
        """Why a part did not finish. A provider's error may quote the request, so its words stay in the home."""
        if not isinstance(error, ExperimentCutShort):
            return self.redact(str(error)) or "it was interrupted."
        ended = error.summary
        more = " --budget USD" if ended.stop_code in NEEDS_MORE_BUDGET else ""
        return f"run {ended.run} is {ended.status} ({ended.stop_code}). Go on with: redraft resume {ended.run}{more}"

    def _in_a_subflow(self, name: str, work: Callable[[], Report], said: Callable[[Report], str]) -> Report | None:
        made: list[Report] = []

        @flow(name=f"redraft {name}", retries=0, persist_result=False)
        def subflow(run: str) -> State[None]:
            try:
                made.append(work())
            except (RedraftError, KeyboardInterrupt) as error:
                self._is_interrupted |= isinstance(error, KeyboardInterrupt) or _was_stopped(error)
                self._notes.append(f"`{name}` did not finish: {self._why(error)}")
                return Failed(name="Incomplete", message=self._notes[-1])
            return Completed(message=said(made[0]))

        if subflow(self.regression.run, return_state=True).name in ("Failed", "Crashed"):
            self._notes.append(f"`{name}` broke. Its flow run in Prefect has the error.")
        return made[0] if made else None

    def _explain(self, model: str | None) -> Explanation | None:
        usd, tokens = self.settings.budget, self.settings.budget_tokens

        def work() -> Explanation:
            return explain(
                self.regression.run,
                baseline=self.regression.baseline,
                stage=self.regression.stage,
                model=model,
                suite=_under_its_budget(self.loaded, self.settings) if model else None,
                budget=usd * _EXPLAINING_SHARE if model and usd else None,
                budget_tokens=int(tokens * _EXPLAINING_SHARE) if model and tokens else None,
                watcher=self.watcher,
            )

        return self._in_a_subflow("explain", work, lambda found: " ".join(found.lines()))

    def _improve(self, model: str, explanation: str | None) -> Improvement | None:
        spec, settings = stored_spec(self.client, self.regression.run), self.settings
        (spent,) = self.client.rows(_SPENT_ON_EXPLAINING, {"run": self.regression.run})
        loaded = _under_its_budget(self.loaded, settings, **spent)

        def work() -> Improvement:
            return improve(
                replace(loaded, given_cases=spec.given_cases),
                model=model,
                prompts=settings.prompts,
                generations=settings.generations,
                cases=ReadCases(list(stored_cases(self.client, self.regression.run))),
                concurrency=spec.options.concurrency,
                regression=self.regression.model_copy(update={"explanation": explanation}),
                watcher=self.watcher,
            )

        return self._in_a_subflow("improve", work, lambda found: " ".join(found.verdict()))

    def added_to(self, alert: Alert) -> Alert:
        """The regression's alert, with the causes, the proposal and its proof, and the address of their one page."""
        model, lines, details = self.settings.model, list[str](), dict[str, Any]()
        explanation = self._explain(model)
        if model and not (explanation and explanation.is_complete and explanation.model and explanation.causes):
            self._notes.append("The model did not find the causes, so they come from the ledger alone.")
            explanation = self._explain(None)
        page = explanation.page if explanation else f"/runs/{self.regression.run}"
        if explanation:
            lines += explanation.lines()
            details["causes"] = [
                {"name": each.public_name, "count": each.count, "change": each.change} for each in explanation.causes
            ]
        if (
            model
            and not self._is_interrupted
            and (found := self._improve(model, explanation.group if explanation else None))
        ):
            page = f"/improvements/{found.improvement}"
            lines += [*found.verdict(), *found.warnings, *_proposal_lines(found)]
            details["improvement"] = _proof(found)
        report = self.client.page_url(page, with_key=False)
        lines += [*self._notes, f"The report: {report}"]
        return alert.model_copy(update={"lines": tuple(lines), "details": alert.details | details | {"report": report}})


def _was_stopped(error: BaseException) -> bool:
    return isinstance(error, ExperimentCutShort) and error.summary.stop_code in ASKED_FOR


def _proposal_lines(found: Improvement) -> list[str]:
    if found.conclusion != "better":
        return []
    diff = found.diff()
    cut = ["The report has the rest of the diff."] if len(diff) > _DIFF_LINES else []
    apply = f"Nothing has been changed. To apply it: redraft improve --resume {found.improvement} --write"
    return [*diff[:_DIFF_LINES], *cut, apply]


def _proof(found: Improvement) -> dict[str, Any]:
    """An improvement for a webhook. Its diff is there only if it is proposed."""
    tested = found.confirmation and found.confirmation.model_dump(mode="json", exclude={"mended", "broken"})
    diff = "\n".join(found.diff()) if found.conclusion == "better" else None
    return {"id": found.improvement, "conclusion": found.conclusion, "diff": diff, "confirmation": tested}
