"""The five repair subflows. Each is open while a cohort's trials come to it, and gives their number."""

from redraft.flows.plain_flow import plain_flow
from redraft.tasks.stages import SERVE

_WHERE = " · cohort {cohort} round {round}"


@plain_flow("regenerate", "regenerate" + _WHERE)
async def regenerate(cohort: int, round: int) -> int:
    """Revises the last output against the findings."""
    return await SERVE.get()()


@plain_flow("rerun_step", "rerun_step" + _WHERE)
async def rerun_step(cohort: int, round: int) -> int:
    """Runs the step afresh, from its inputs and the findings."""
    return await SERVE.get()()


@plain_flow("replan", "replan" + _WHERE)
async def replan(cohort: int, round: int) -> int:
    """Gives the plan step its old plan and the findings, those from downstream too."""
    return await SERVE.get()()


@plain_flow("re_retrieve", "re_retrieve" + _WHERE)
async def re_retrieve(cohort: int, round: int) -> int:
    """Searches again, and merges unseen passages in with the old ones."""
    return await SERVE.get()()


@plain_flow("escalate", "escalate" + _WHERE)
async def escalate(cohort: int, round: int) -> int:
    """Stores a review item with the best candidate and its findings. It spends nothing and waits for nobody."""
    return await SERVE.get()()


SUBFLOWS = {flow.name: flow for flow in (regenerate, rerun_step, replan, re_retrieve, escalate)}
