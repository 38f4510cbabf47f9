"""An alert in the form that each chat service takes. Users' text in it can mention nobody."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import httpx

from redraft.contracts.base import shorten

DISCORD_HOSTS = {"discord.com", "ptb.discord.com", "canary.discord.com", "discordapp.com"}
GOOGLE_CHAT_HOSTS = {"chat.googleapis.com"}

_DISCORD_LENGTH, _GOOGLE_CHAT_LENGTH = 2000, 4000


def _without_mentions(text: str) -> str:
    return text.replace("@", "@\u200b")


def inert(text: str) -> str:
    """Slack and its like read <…> as a link or a mention, and some read a bare @channel as one."""
    return _without_mentions(text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))


def _for_discord(text: str) -> str:
    return _without_mentions(re.sub(r"[\\*_~`|<>\[\]]", r"\\\g<0>", text))


def _for_google_chat(text: str) -> str:
    """It reads <users/all> as a mention. Angle quotes are safe whether or not it decodes entities."""
    return _without_mentions(text.replace("<", "\u2039").replace(">", "\u203a"))


def _units(text: str) -> int:
    """A service may count an emoji as two."""
    return len(text.encode("utf-16-le")) // 2


def _text(lines: Sequence[str], link: str | None, escape: Callable[[str], str], most: int | None = None) -> str:
    """Over `most`, the longest lines are cut, so that every alert and the link are still there."""
    ending, width = [link] if link else [], max(map(len, lines))
    while True:
        text = "\n".join([*(escape(shorten(line, width)) for line in lines), *ending])
        if most is None or _units(text) <= most or width == 1:
            return text
        width = max(1, width * 9 // 10)


def body_for(url: httpx.URL, lines: Sequence[str], link: str | None, data: Mapping[str, Any]) -> dict[str, Any]:
    """Discord and Google Chat get a message alone. Any other address gets `data` too."""
    if url.host in DISCORD_HOSTS and not url.path.rstrip("/").endswith("/slack"):
        return {"content": _text(lines, link, _for_discord, _DISCORD_LENGTH), "allowed_mentions": {"parse": []}}
    if url.host in GOOGLE_CHAT_HOSTS:
        return {"text": _text(lines, link, _for_google_chat, _GOOGLE_CHAT_LENGTH)}
    return {"text": _text(lines, link, inert), "mrkdwn": False, **data}
