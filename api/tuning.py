"""Changing a suite's files as a tuning or an improvement recommends."""

from redraft.contracts.libraries import require_whole

require_whole("`redraft.tuning`")

from redraft.experiments.improve.writing import write_improvement  # noqa: E402
from redraft.experiments.tune.run import write_tuning  # noqa: E402

__all__ = ["write_improvement", "write_tuning"]
