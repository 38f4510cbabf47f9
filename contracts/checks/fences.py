"""The code in a reply that may have prose around it."""

from collections.abc import Collection
from dataclasses import dataclass

import regex

from redraft.contracts.findings import Evidence

# A reply that was cut off has no closing fence.
_FENCE = regex.compile(
    r"^(?<indent>[ \t]*)(?<mark>`{3,}|~{3,})[ \t]*(?<language>[\w+#-]*)[^\n`]*\n(?<code>.*?)(?:(?P=mark)[ \t\r]*$|\Z)",
    regex.DOTALL | regex.MULTILINE,
)
_LINE = regex.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Block:
    """A stretch of a reply."""

    reply: str
    start: int
    end: int
    indent: str = ""
    """That of the fence, as in a list item. It is no part of the code."""

    @property
    def code(self) -> str:
        return "".join(line.removeprefix(self.indent) for line in _LINE.findall(self.reply[self.start : self.end]))

    @property
    def evidence(self) -> Evidence:
        return Evidence.span(self.reply, self.start, self.end) if self.code.strip() else Evidence.absent("any code")

    def line(self, number: int | None) -> Evidence:
        """A line of the code, from 1, as a span of the reply. Past the end, the last line that has text."""
        lines = list(_LINE.finditer(self.reply, self.start, self.end))[: number or 0]
        line = next((line for line in reversed(lines) if line[0].strip()), None)
        if line is None:
            return self.evidence
        start = line.end() - len(line[0].lstrip())
        return Evidence.span(self.reply, start, start + len(line[0].strip()))


def blocks(reply: str, languages: Collection[str] | None = None) -> list[Block]:
    """The fenced blocks in one of these languages or in none. Where there are none, the whole reply."""
    return [
        Block(reply, *fence.span("code"), indent=fence["indent"])
        for fence in _FENCE.finditer(reply)
        if languages is None or fence["language"].lower() in ("", *languages)
    ] or [Block(reply, 0, len(reply))]


def sole_block(reply: str) -> Block:
    """The inside of a fence that is the whole reply. Prose around a fence stays, for a parser to reject."""
    fence = _FENCE.search(reply)
    if fence and not (reply[: fence.start()] + reply[fence.end() :]).strip():
        return Block(reply, *fence.span("code"), indent=fence["indent"])
    return Block(reply, 0, len(reply))
