"""The Prefect tasks. Each is open while a cohort's trials come to it, and gives their number.

Prefect neither caches nor retries them: the ledger is the record, and a retry here would pay again.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from prefect import task
from prefect.cache_policies import NO_CACHE

SERVE: ContextVar[Callable[[], Awaitable[int]]] = ContextVar("serve")
"""How a task or subflow takes its trials, which are too large and too private to be its parameters."""

_WHERE = " · cohort {cohort} round {round}"


@task(name="step", task_run_name="step {name}" + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False)
async def step(name: str, cohort: int, round: int) -> int:
    """Runs a step where it has no output, or its inputs have changed."""
    return await SERVE.get()()


@task(name="checks", task_run_name="checks on {name}" + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False)
async def checks(name: str, cohort: int, round: int) -> int:
    """The gate after a step: a hard failure skips all that follows."""
    return await SERVE.get()()


@task(name="judge", task_run_name="judge {name}" + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False)
async def judge(name: str, cohort: int, round: int) -> int:
    """Sees only new candidates that passed every hard check."""
    return await SERVE.get()()


@task(name="holdout", task_run_name="held-out checks" + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False)
async def holdout(name: str, cohort: int, round: int) -> int:
    """Runs once on each chosen candidate. Nothing that it finds is repaired."""
    return await SERVE.get()()


@task(name="fix", task_run_name="fix" + _WHERE, cache_policy=NO_CACHE, retries=0, persist_result=False)
async def fix(name: str, cohort: int, round: int) -> int:
    """Makes a new candidate of what a check offered. It calls nothing."""
    return await SERVE.get()()


TASKS = {each.name: each for each in (step, checks, judge, holdout, fix)}
