"""Sending alerts: a Prefect event for each, and one call of the webhook for all."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import uuid4

import httpx
from prefect.client.orchestration import get_client
from prefect.runtime import deployment, flow_run

from redraft.contracts.base import digest
from redraft.contracts.errors import RedraftError
from redraft.contracts.schedule import Alert, Alerts
from redraft.gateway.webhook import WebhookFailed, post_alerts, prefect_event
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import KeepDocument

# These last until someone acts, and would otherwise call the webhook at every tick.
_ONCE_A_DAY = ("budget", "failure")


@dataclass(frozen=True)
class AlertSender:
    client: HomeClient
    suite: str
    run: str | None
    """The run that the alerts are about, or None if no run began."""
    warn: Callable[[str], None]

    @property
    def _about(self) -> dict[str, str | None]:
        url = self.client.page_url(f"/runs/{self.run}", with_key=False) if self.run else None
        return {"suite": self.suite, "run": self.run, "url": url}

    def _daily_id(self, alert: Alert) -> str:
        # A mistyped parameter must not mute the outage that comes later. A run's own messages differ at every tick.
        cause = "run" if self.run else digest(alert.message)[:12]
        return f"alert {datetime.now(UTC):%Y-%m-%d} {alert.kind} {cause} {self.suite}"

    @property
    def _has_home(self) -> bool:
        """Whether the home is there to be asked. An alert about a home that has gone must not make a new one."""
        return self.client.exists or self.client.home.folder.exists()

    def _already_posted(self, alert: Alert) -> bool:
        with suppress(RedraftError):  # the home's failure may be what the alert is about
            query = "SELECT id FROM documents WHERE id = $id"
            return self._has_home and bool(self.client.rows(query, {"id": self._daily_id(alert)}))
        return False

    def _remember(self, alert: Alert) -> None:
        body = alert.model_dump_json()
        with suppress(RedraftError):
            if self._has_home:
                self.client.perform(KeepDocument(id=self._daily_id(alert), kind="alert", key=self.suite, body=body))

    def send(self, alerts: Sequence[Alert], settings: Alerts | None) -> None:
        for alert in alerts:
            self.warn("\n".join([f"{alert.kind}: {alert.message}", *alert.lines]))
        self.post(alerts, settings)
        if alerts:
            self._emit(alerts)

    def _emit(self, alerts: Sequence[Alert]) -> None:
        """Waits for Prefect to take the events. `emit_event` does not, and this process is about to end."""
        related = [
            {"prefect.resource.id": f"prefect.{role}.{each}", "prefect.resource.role": role}
            for role, each in (("flow-run", flow_run.id), ("deployment", deployment.id))
            if each
        ]
        about = self._about
        events = [prefect_event(about, alert, uuid4()) | {"related": related} for alert in alerts]
        try:
            with get_client(sync_client=True) as prefect:
                prefect.request("POST", "/events", json=events)
        except httpx.HTTPError as error:
            self.warn(f"The alerts did not reach Prefect as events: {type(error).__name__}.")

    def post(self, alerts: Sequence[Alert], settings: Alerts | None) -> None:
        """Sends alerts to the webhook, with no Prefect event. If the webhook fails, it only warns."""
        due = [each for each in alerts if settings and each.kind in settings.only and not self._already_posted(each)]
        if not (settings and due):
            return
        try:
            post_alerts(settings.webhook_env, self._about, due)
        except WebhookFailed as error:
            self.warn(f"The webhook in {settings.webhook_env} was not delivered: {error}.")
            return
        for alert in due:
            if alert.kind in _ONCE_A_DAY:
                self._remember(alert)
