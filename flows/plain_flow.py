"""The kind of Prefect flow that a run and its repairs are."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from pydantic_core import to_jsonable_python

P = ParamSpec("P")
R = TypeVar("R")


class _PlainFlow(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        # Prefect's own way imports all of FastAPI.
        return {name: to_jsonable_python(value) for name, value in parameters.items()}


def plain_flow(name: str, run_name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """It is given ids and counts only. Prefect neither retries it nor keeps its result: the ledger is the record."""
    return lambda work: _PlainFlow(work, name=name, flow_run_name=run_name, retries=0, persist_result=False)
