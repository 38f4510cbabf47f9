"""How far each judge of a run is trusted."""

from redraft.flows.job import Job
from redraft.ledger.client import HomeClient


def with_standings(job: Job, client: HomeClient) -> Job:
    """Called once, as a run begins. What it puts in `job.spec` is stored, and holds for resumes."""
    return job
