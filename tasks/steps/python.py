"""The `python` step: a user's function, with a context."""

import asyncio
from collections import Counter
from concurrent.futures import Future
from functools import cached_property
from typing import Any

from redraft.contracts.candidate import StepOutput
from redraft.contracts.errors import TrialFailed, suggest
from redraft.contracts.findings import RepairNote
from redraft.contracts.models import Request
from redraft.contracts.steps import PythonStep
from redraft.tasks.live import LiveTrial
from redraft.tasks.replies import whole_text
from redraft.tasks.steps.brief import Brief
from redraft.tasks.steps.outputs import output_of
from redraft.tasks.steps.recording import as_json_data, fixed_price_call
from redraft.tasks.usercode import call_user
from redraft.tasks.workshop import Workshop


class StepContext:
    """The one argument of a `python` step's function."""

    def __init__(self, shop: Workshop, trial: LiveTrial, step: PythonStep, brief: Brief) -> None:
        names = trial.names()
        self.case: dict[str, Any] = names["case"]
        """The case's fields, without the hidden ones."""
        self.steps: dict[str, Any] = {name: names[name] for name in shop.suite.graph.inputs[step.id]}
        """The outputs of the steps that this one needs."""
        self.repair = brief.repair
        """Which repair this is. None on a first run, and where only the inputs have changed."""
        self._shop, self._trial, self._step, self._brief = shop, trial, step, brief
        self._loop = asyncio.get_running_loop()
        self._asked: Counter[tuple[str, str | None, str]] = Counter()
        self._calls: list[Future[str]] = []
        self._closed = False

    @cached_property
    def findings(self) -> list[RepairNote]:
        return list(self._brief.notes)

    @cached_property
    def feedback(self) -> str:
        """The findings as lines for a prompt. Empty on a first run."""
        return self._brief.problems()

    @cached_property
    def previous(self) -> Any:
        """The output to revise or add to."""
        return self._brief.previous and self._brief.previous.value

    def _was_blind(self) -> bool:
        """A cached property is among the attributes once it has been read."""
        return self.repair is not None and not vars(self).keys() & {"findings", "feedback", "previous"}

    def ask(self, model: str, prompt: str, *, system: str | None = None) -> str:
        """Calls one of the suite's models, within its budgets."""
        return self._start(model, Request.of(prompt, system=system)).result()

    async def aask(self, model: str, prompt: str, *, system: str | None = None) -> str:
        """`ask`, for an async function."""
        # Shielded: a call that has been reserved must reach its settlement.
        return await asyncio.shield(asyncio.wrap_future(self._start(model, Request.of(prompt, system=system))))

    def _start(self, model: str, request: Request) -> Future[str]:
        if self._closed:
            raise TrialFailed("the step has ended")
        if model not in self._shop.models:
            raise TrialFailed(f"there is no model called '{model}'. {suggest(model, self._shop.models)}")
        # Only equal requests are numbered, so that a resume finds each reply in whatever order they are made.
        same = (model, request.system, request.messages[0].content)
        self._asked[same] += 1
        purpose = f"step:{self._step.id}/ask {self._asked[same]}"
        call = self._shop.models[model].call(request, purpose, "generator", whole_text)
        self._calls.append(
            asyncio.run_coroutine_threadsafe(self._shop.gateway.call(self._trial.purse, call), self._loop)
        )
        return self._calls[-1]

    async def _close(self) -> None:
        """Raises what stopped a call for the run's own reasons, even where the function caught it."""
        self._closed = True
        for result in await asyncio.gather(*map(asyncio.wrap_future, self._calls), return_exceptions=True):
            if isinstance(result, Exception) and not isinstance(result, TrialFailed):
                raise result


async def run_python(shop: Workshop, trial: LiveTrial, step: PythonStep, brief: Brief) -> StepOutput:
    context, function = StepContext(shop, trial, step, brief), shop.materials.code[step.function]

    async def work() -> Any:
        try:
            value = await call_user(step.function, lambda: function(context), step.timeout, step.repeatable)
        finally:
            await context._close()
        return shop.redact(as_json_data(value))

    call = fixed_price_call(
        shop.endpoint(step.function),
        f"step:{step.id}",
        {"function": step.function, "repair": brief.repair, "feedback": brief.problems()},
        work,
        usd=step.cost,
        repeatable=step.repeatable,
        read=lambda value: output_of(step, value),
        was_blind=context._was_blind,
    )
    output: StepOutput = await shop.gateway.call(trial.purse, call)
    return output
