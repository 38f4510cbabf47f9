"""All that the steps, checks and judges of one run share."""

from dataclasses import dataclass
from pathlib import Path

from redraft.contracts.controller import Policy
from redraft.contracts.money import BudgetName
from redraft.contracts.secrets import Redactor
from redraft.contracts.suite import Suite
from redraft.tasks.gateway import Gateway
from redraft.tasks.models import ModelClient
from redraft.tasks.steps.index import SearchIndex
from redraft.tasks.watching import Watcher


@dataclass
class Workshop:
    suite: Suite
    folder: Path
    """What the suite's paths are relative to."""
    policy: Policy
    gateway: Gateway
    models: dict[str, ModelClient]
    indexes: dict[str, SearchIndex]
    """By the corpus's name in the suite."""
    watcher: Watcher
    redact: Redactor
    exhausted: BudgetName | None = None
    """The shared budget that has refused a call."""
