"""What a flow run shows in Prefect's UI. None of it holds users' text, and no failure here stops a run."""

import asyncio
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.utilities.urls import url_for

from redraft.analysis.rates import Rate
from redraft.analysis.summary import RunSummary
from redraft.contracts.base import counted
from redraft.contracts.money import dollars

_UPDATE_SECONDS = 3


def _rate(rate: Rate) -> str:
    return "-" if rate.value is None else f"{rate.value:.1%} (95% interval {rate.low:.1%} to {rate.high:.1%})"


def _summary_table(run: RunSummary) -> str:
    rows = {
        "Passed first time": _rate(run.first_pass_rate),
        "Passed in the end": _rate(run.pass_rate),
        **{f"`{name}`": f"{count:,}" for name, count in (*run.outcomes.items(), *run.repairs.items()) if count},
        "Spend": f"{dollars(run.spend.usd)} for {counted(run.spend.calls, 'call')}",
    }
    lines = [f"| Run {run.run} | {counted(run.trials, 'trial')} |", "|---|---|"]
    return "\n".join([*lines, *(f"| {name} | {value} |" for name, value in rows.items())])


class Artifacts:
    """Of the flow run in which it is made. They are sent in the background, so that no call waits for them."""

    def __init__(self) -> None:
        context = FlowRunContext.get()
        assert context and context.flow_run and isinstance(context.client, PrefectClient)
        self._client, self._flow_run = context.client, context.flow_run.id
        self._sending: list[asyncio.Task[Any]] = []
        self._percent = 0.0
        self._ended = asyncio.Event()
        self.url = url_for("flow-run", obj_id=self._flow_run)

    async def _create(self, kind: str, description: str, data: object) -> UUID | None:
        with suppress(httpx.HTTPError):
            artifact = ArtifactCreate(type=kind, description=description, data=data, flow_run_id=self._flow_run)
            return (await self._client.create_artifact(artifact)).id
        return None

    def markdown(self, description: str, text: str) -> None:
        self._sending.append(asyncio.create_task(self._create("markdown", description, text)))

    def link_back(self, url: str) -> None:
        self.markdown("This run in Redraft", f"[Open this run in Redraft]({url})")

    def summarise(self, run: RunSummary) -> None:
        self.markdown("Summary", _summary_table(run))

    def show_progress(self) -> None:
        self._sending.append(asyncio.create_task(self._keep_progress()))

    def note_progress(self, done: int, total: int) -> None:
        self._percent = round(100 * done / total, 1) if total else 100

    async def _keep_progress(self) -> None:
        shown = self._percent
        artifact = await self._create("progress", "Trials that have ended", shown)
        while artifact and (shown != self._percent or not self._ended.is_set()):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), _UPDATE_SECONDS)
            if shown != self._percent:
                shown = self._percent
                with suppress(httpx.HTTPError):
                    await self._client.update_artifact(artifact, ArtifactUpdate(data=shown))

    async def close(self) -> None:
        self._ended.set()
        await asyncio.gather(*self._sending)
