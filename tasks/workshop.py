"""All that the steps, checks and judges of one run share."""

from dataclasses import dataclass, field
from pathlib import Path

from redraft.contracts.base import digest
from redraft.contracts.controller import Policy
from redraft.contracts.money import BudgetName
from redraft.contracts.records import RunSpec
from redraft.contracts.secrets import Redactor
from redraft.contracts.suite import Suite
from redraft.ledger.operations import Lane
from redraft.tasks.endpoints import Endpoint
from redraft.tasks.gateway import Gateway
from redraft.tasks.materials import Materials
from redraft.tasks.models import ModelClient
from redraft.tasks.providers.web import Web
from redraft.tasks.steps.index import SearchIndex
from redraft.tasks.watching import Watcher


@dataclass
class Workshop:
    suite: Suite
    spec: RunSpec
    policy: Policy
    gateway: Gateway
    materials: Materials
    models: dict[str, ModelClient]
    indexes: dict[str, SearchIndex]
    """By the corpus's name in the suite."""
    webs: dict[str, Web]
    """By the `http` step's id."""
    watcher: Watcher
    redact: Redactor
    exhausted: BudgetName | None = None
    """The shared budget that has refused a call."""
    _endpoints: dict[str, Endpoint] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """What the suite's paths are relative to."""
        return Path(self.spec.folder)

    def endpoint(self, name: str, retries: int = 0, requests_per_minute: int | None = None) -> Endpoint:
        """For a user's function or service."""
        if name not in self._endpoints:
            lane = Lane(name=digest(name)[:12], requests_per_minute=requests_per_minute)
            self._endpoints[name] = Endpoint(name, lane, retries, self.spec.options.concurrency)
        return self._endpoints[name]
