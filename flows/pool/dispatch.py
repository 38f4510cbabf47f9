"""What a run asks of Prefect's API: a deployment on the pool, and a flow run for each worker."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any
from uuid import UUID

import httpx
from prefect import State
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import FlowRunFilter, WorkerFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from redraft.contracts.errors import BadInput, suggest
from redraft.contracts.records import Pool
from redraft.contracts.secrets import public_url
from redraft.flows.pool.worker import worker_flow
from redraft.flows.prefect_server import prefect_fault
from redraft.ledger.operations import Lease

PREFECT_FAULTS = (httpx.HTTPError, ObjectNotFound, TimeoutError)
_PAGE = 100


class Dispatch:
    def __init__(self, prefect: PrefectClient, pool: Pool) -> None:
        self.pool = pool
        self._prefect = prefect
        self._deployment: UUID | None = None

    async def open(self) -> str | None:
        """Raises BadInput if the pool cannot be used. Returns a warning if nobody serves it."""
        prefect, name, server = self._prefect, self.pool.name, public_url(str(self._prefect.api_url))
        try:
            pools = {pool.name: pool for pool in await prefect.read_work_pools()}
            if name not in pools:
                raise BadInput(
                    f"The Prefect server at {server} has no work pool '{name}'. {suggest(name, pools)} "
                    f"Check PREFECT_API_URL, or make it: prefect work-pool create {name} --type process"
                )
            if pools[name].is_paused:
                raise BadInput(f"The work pool '{name}' is paused. Start it with: prefect work-pool resume {name}")
            self._deployment = await self._deploy()
            online = WorkerFilter.model_validate({"status": {"any_": ["ONLINE"]}})
            if pools[name].is_push_pool or await prefect.read_workers_for_work_pool(name, online, limit=1):
                return None
        except PREFECT_FAULTS as error:
            raise BadInput(prefect_fault(server, error)) from None
        return f"The pool '{name}' has no live worker. Start one with: prefect worker start --pool {name}"

    async def _deploy(self) -> UUID:
        """One for each pool, shared by every run. Its entrypoint is a module path, so no code is fetched."""
        return await self._prefect.create_deployment(
            await self._prefect.create_flow(worker_flow),
            name=self.pool.name,
            work_pool_name=self.pool.name,
            entrypoint=f"{worker_flow.fn.__module__}.{worker_flow.fn.__name__}",
            parameter_openapi_schema=worker_flow.parameters.model_dump_for_openapi(),
            description="Started by `redraft run --pool`, once for each worker.",
        )

    async def submit(self, lead: Lease, suite: str, number: int) -> UUID:
        assert self._deployment
        given = {"run": lead.run, "lead": lead.epoch, "workers": self.pool.workers, "release": version("redraft")}
        flow_run = await self._prefect.create_flow_run_from_deployment(
            self._deployment,
            parameters=given,
            name=f"{suite} · {lead.run} · worker {number}",
            idempotency_key=f"{lead.run}/{lead.epoch}/{number}",
        )
        return flow_run.id

    async def _flow_runs(self, key: str, ids: Collection[UUID]) -> list[FlowRun]:
        names, found = list(ids), []
        for start in range(0, len(names), _PAGE):
            among = FlowRunFilter.model_validate({key: {"any_": names[start : start + _PAGE]}})
            found += await self._prefect.read_flow_runs(flow_run_filter=among)
        return found

    async def states(self, ids: Collection[UUID]) -> dict[UUID, State[Any]]:
        """One that was deleted is missing."""
        return {each.id: each.state for each in await self._flow_runs("id", ids) if each.state}

    async def withdraw(self, ids: Collection[UUID]) -> None:
        """Those that no worker has picked up. The others find for themselves that they are not needed."""
        for flow_run, state in (await self.states(ids)).items():
            if state.is_scheduled():
                await self._prefect.set_flow_run_state(flow_run, Cancelled(message="The run ended without it."))

    async def mark_crashed(self, flow_run: UUID, why: str) -> None:
        """With its subflows. Prefect would show them as running for ever."""
        level = await self._flow_runs("id", [flow_run])
        while level:
            for each in level:
                if each.state and not each.state.is_final():
                    await self._prefect.set_flow_run_state(each.id, Crashed(message=why), force=True)
            level = await self._flow_runs("parent_flow_run_id", [each.id for each in level])
