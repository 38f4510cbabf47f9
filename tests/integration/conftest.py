"""Commands run against the real home server. Their trials go through Prefect only in tests that ask for `prefect`."""

import asyncio
from contextlib import nullcontext

import pytest

from redraft.engine.trial import run_trial
from redraft.flows import launch
from redraft.ledger.operations import TakeCohort
from redraft.planning.trials import load_trials


async def run_inline(job, client, context, workers, pace):
    """Every trial at once, with no flow and so no admission. `test_one_loop.py` shows that the loop is the same."""
    lease = context.gateway.lease
    trials = load_trials(client, context, client.perform(TakeCohort(lease=lease, cohort=1, size=10**6)))
    context.gateway.watcher.began(lease.run, len(trials))
    await asyncio.gather(*map(run_trial, trials))


@pytest.fixture(autouse=True)
def driver(request, monkeypatch):
    if "prefect" not in request.fixturenames:
        monkeypatch.setattr(launch, "uses_embedded", lambda: False)
        monkeypatch.setattr(launch, "import_flows", lambda: None)
        monkeypatch.setattr(launch, "prefect_server", nullcontext)
        monkeypatch.setattr(launch, "_run_flow", run_inline)
