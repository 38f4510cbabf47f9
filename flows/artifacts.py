"""What a flow run shows in Prefect's UI. None of it holds users' text, and no failure here stops a run."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient, SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.utilities.urls import url_for

from redraft.analysis.rates import Rate
from redraft.analysis.summary import RunSummary
from redraft.contracts.base import counted

_FIRST_SECONDS = 1
_UPDATE_SECONDS = 3
_HOSTS: ContextVar[tuple[UUID, ...]] = ContextVar("hosts", default=())


def _rate(rate: Rate) -> str:
    return "-" if rate.value is None else f"{rate.value:.1%} (95% interval {rate.low:.1%} to {rate.high:.1%})"


def summary_table(run: RunSummary) -> str:
    rows = {
        "Passed first time": _rate(run.first_pass_rate),
        "Passed in the end": _rate(run.pass_rate),
        **{f"`{name}`": f"{count:,}" for name, count in (*run.outcomes.items(), *run.repair_counts.items()) if count},
        "Spend": f"{run.spend.text} for {counted(run.spend.calls, 'call')}",
    }
    lines = [f"| Run {run.run} | {counted(run.trials, 'trial')} |", "|---|---|"]
    return "\n".join([*lines, *(f"| {name} | {value} |" for name, value in rows.items())])


def _flow_run() -> tuple[PrefectClient | SyncPrefectClient, UUID]:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.client, context.flow_run.id


@contextmanager
def hosting_runs() -> Iterator[None]:
    """A deployment's flow run is the one that people open, so it also gets the artifacts of the runs inside it."""
    token = _HOSTS.set((_flow_run()[1],))
    try:
        yield
    finally:
        _HOSTS.reset(token)


class Artifacts:
    """A flow run's progress, summary and link back. They are sent in the background, so that no call waits for them."""

    def __init__(self, page: str, *, of_whole_run: bool) -> None:
        client, own = _flow_run()
        assert isinstance(client, PrefectClient)
        self.url = url_for("flow-run", obj_id=own)
        self._client = client
        self._flow_runs = (own, *_HOSTS.get()) if of_whole_run else (own,)
        self._percent = 0.0
        self._ended = asyncio.Event()
        self._sending: list[asyncio.Task[Any]] = [asyncio.create_task(self._keep_progress())]
        self._markdown("In Redraft", f"[Open {'this run' if of_whole_run else 'the trials'} in Redraft]({page})")

    async def _create(self, kind: str, description: str, data: object) -> list[UUID]:
        made = []
        for flow_run in self._flow_runs:
            with suppress(httpx.HTTPError):
                artifact = ArtifactCreate(type=kind, description=description, data=data, flow_run_id=flow_run)
                made.append((await self._client.create_artifact(artifact)).id)
        return made

    def _markdown(self, description: str, text: str) -> None:
        self._sending.append(asyncio.create_task(self._create("markdown", description, text)))

    def summarise(self, markdown: str) -> None:
        self._markdown("Summary", markdown)

    def note_progress(self, done: int, total: int) -> None:
        self._percent = round(100 * done / total, 1) if total else 100

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), seconds)

    async def _keep_progress(self) -> None:
        await self._rest(_FIRST_SECONDS)  # a short flow run then costs one request
        shown = self._percent
        artifacts = await self._create("progress", "Trials done", shown)
        while artifacts and (shown != self._percent or not self._ended.is_set()):
            await self._rest(_UPDATE_SECONDS)
            if shown != self._percent:
                shown = self._percent
                for artifact in artifacts:
                    with suppress(httpx.HTTPError):
                        await self._client.update_artifact(artifact, ArtifactUpdate(data=shown))

    async def close(self) -> None:
        self._ended.set()
        await asyncio.gather(*self._sending)
