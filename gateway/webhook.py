"""Calling a suite's webhook, in the form that its service takes.

Its address is a secret, so no message or log line may hold it. Users' text in a body can mention nobody.
"""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from redraft.contracts.base import shorten
from redraft.contracts.errors import Problem, RedraftError
from redraft.contracts.schedule import Alert
from redraft.contracts.secrets import LOOPBACK
from redraft.contracts.suite import Suite

_TRIES = 4
_SECONDS = 5

DISCORD_HOSTS = {"discord.com", "ptb.discord.com", "canary.discord.com", "discordapp.com"}
GOOGLE_CHAT_HOSTS = {"chat.googleapis.com"}

_DISCORD_LENGTH, _GOOGLE_CHAT_LENGTH = 2000, 4000


class WebhookFailed(RedraftError):
    def __init__(self, message: str, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


def address_in(variable: str) -> httpx.URL:
    if not (value := os.environ.get(variable, "").strip()):
        raise WebhookFailed(f"the environment variable {variable} is not set")
    try:
        url = httpx.URL(value)
        if url.scheme in ("http", "https") and url.host:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise WebhookFailed(f"the value of {variable} is not an http or https address")


def webhook_problems(suite: Suite) -> Iterator[Problem]:
    try:
        if suite.alerts:
            address_in(suite.alerts.webhook_env)
    except WebhookFailed as error:
        yield Problem(("alerts", "webhook_env"), f"{error}.")


@contextmanager
def _without_httpx_log() -> Iterator[None]:
    """Keeps this thread's requests out of httpx's log, which holds each address, and which users may have turned on."""
    logger, thread = logging.getLogger("httpx"), threading.get_ident()

    def is_anothers(_: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    logger.addFilter(is_anothers)
    try:
        yield
    finally:
        logger.removeFilter(is_anothers)


def _post(url: httpx.URL, payload: object, headers: Mapping[str, str] | None) -> None:
    # Loopback must not go through a proxy.
    options: dict[str, Any] = {"timeout": _SECONDS, "trust_env": url.scheme == "https" or url.host not in LOOPBACK}
    try:
        # The answer's body is not read: it may be endless, or repeat the address.
        with httpx.stream("POST", url, json=payload, headers=headers, **options) as response:
            status = response.status_code
    except httpx.HTTPError as error:
        raise WebhookFailed(f"it does not answer ({type(error).__name__})", transient=True) from None
    if not 200 <= status < 300:
        raise WebhookFailed(f"it answered {status}", transient=status in (408, 429) or status >= 500)


def post_json(url: httpx.URL, payload: object, headers: Mapping[str, str] | None = None) -> None:
    """Posts to an address, and retries transient failures. Raises WebhookFailed."""
    retrying = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, WebhookFailed) and error.transient),
        stop=stop_after_attempt(_TRIES),
        wait=wait_exponential(multiplier=0.5),
        reraise=True,
    )
    with _without_httpx_log():
        retrying(_post, url, payload, headers)


def _without_mentions(text: str) -> str:
    return text.replace("@", "@\u200b")


def inert(text: str) -> str:
    """Escapes text for Slack and similar services, which read <…> as a link or a mention, and @channel as one too."""
    return _without_mentions(text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))


def _for_discord(text: str) -> str:
    return _without_mentions(re.sub(r"[\\*_~`|<>\[\]]", r"\\\g<0>", text))


def _for_google_chat(text: str) -> str:
    """Escapes text for Google Chat, which reads <users/all> as a mention.

    Angle quotes are safe whether or not it decodes entities.
    """
    return _without_mentions(text.replace("<", "\u2039").replace(">", "\u203a"))


def _utf16_length(text: str) -> int:
    """The length of a text in UTF-16 units, since a service may count an emoji as two characters."""
    return len(text.encode("utf-16-le")) // 2


def _text(lines: Sequence[str], link: str | None, escape: Callable[[str], str], most: int | None = None) -> str:
    """Joins a message's lines.

    If it is longer than `most`, the longest lines are cut, so that every alert and the link are still there.
    """
    ending, width = [link] if link else [], max(map(len, lines))
    while True:
        text = "\n".join([*(escape(shorten(line, width)) for line in lines), *ending])
        if most is None or _utf16_length(text) <= most or width == 1:
            return text
        width = max(1, width * 9 // 10)


def body_for(url: httpx.URL, lines: Sequence[str], link: str | None, data: Mapping[str, Any]) -> dict[str, Any]:
    """The body to post to a webhook. Discord and Google Chat get only a message, and others get `data` too."""
    if url.host in DISCORD_HOSTS and not url.path.rstrip("/").endswith("/slack"):
        return {"content": _text(lines, link, _for_discord, _DISCORD_LENGTH), "allowed_mentions": {"parse": []}}
    if url.host in GOOGLE_CHAT_HOSTS:
        return {"text": _text(lines, link, _for_google_chat, _GOOGLE_CHAT_LENGTH)}
    return {"text": _text(lines, link, inert), "mrkdwn": False, **data}


def post_alerts(variable: str, about: Mapping[str, str | None], alerts: Sequence[Alert]) -> None:
    """Posts alerts to the address in an environment variable. `about` has their `suite`, `run` and `url`."""
    url, title = address_in(variable), f"Redraft: {about['suite']}" + (f", run {about['run']}" if about["run"] else "")
    said = [line for each in alerts for line in (f"{each.kind}: {each.message}", *each.lines)]
    lines = [" ".join(line.split()) for line in (title, *said)]
    data = {**about, "alerts": [each.model_dump(mode="json") for each in alerts]}
    post_json(url, body_for(url, lines, about["url"], data))


def prefect_event(about: Mapping[str, str | None], alert: Alert, event_id: UUID) -> dict[str, Any]:
    """An alert as Prefect's REST API takes an event. `about` has its `suite`, `run` and `url`."""
    return {
        "id": str(event_id),
        "occurred": datetime.now(UTC).isoformat(),
        "event": f"redraft.{alert.kind}",
        "resource": {"prefect.resource.id": f"redraft.suite.{about['suite']}", "prefect.resource.name": about["suite"]},
        "payload": {**about, **alert.model_dump(mode="json")},
    }
