"""Calling a suite's webhook. Its address is a secret, so no message or log line may hold it."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from redraft.contracts.errors import Problem, RedraftError
from redraft.contracts.suite import Suite

_TRIES = 4
_SECONDS = 5


class WebhookFailed(RedraftError):
    def __init__(self, message: str, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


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
def _unlogged() -> Iterator[None]:
    """httpx logs each address, and users' code may have turned that on."""
    logger = logging.getLogger("httpx")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def _post(url: httpx.URL, payload: Mapping[str, Any]) -> None:
    try:
        # The answer's body is not read: it may be endless, or repeat the address.
        with httpx.stream("POST", url, json=payload, timeout=_SECONDS) as response:
            status = response.status_code
    except httpx.HTTPError as error:
        raise WebhookFailed(f"it does not answer ({type(error).__name__})", passing=True) from None
    if not 200 <= status < 300:
        raise WebhookFailed(f"it answered {status}", passing=status in (408, 429) or status >= 500)


def call_webhook(variable: str, payload: Mapping[str, Any]) -> None:
    """Raises WebhookFailed, after a few tries where another may help."""
    retrying = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, WebhookFailed) and error.passing),
        stop=stop_after_attempt(_TRIES),
        wait=wait_exponential(multiplier=0.5),
        reraise=True,
    )
    with _unlogged():
        retrying(_post, address_in(variable), payload)
