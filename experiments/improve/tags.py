"""The parts of a prompt that are filled in or run: Jinja's tags, and the placeholders of a user's own code."""

import re
from typing import NamedTuple

from jinja2 import Environment

# These cover str.format, string.Template, the % operator, and Jinja or Mustache that the user's code renders.
_PLACEHOLDER = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\$?\{[\w.\[\]!:<>^]*\}|\$[A-Za-z_]\w*|%\(\w+\)\w|%[sd]\b", re.DOTALL)


class Tags(NamedTuple):
    tags: list[str]
    text: str
    """All that lies between the tags."""


def jinja_tags(source: str) -> Tags:
    """A template's tags, as Jinja itself reads them, without their spaces. Raises TemplateSyntaxError."""
    tags, text, is_open = list[str](), "", False
    for _, kind, token in Environment().lex(source):
        if kind == "data":
            text += token
        elif is_open:
            tags[-1] += "" if kind == "whitespace" else token.strip()
        elif kind != "whitespace":
            tags.append(token.strip())
        is_open = (is_open or kind.endswith("_begin")) and not kind.endswith("_end") and kind != "raw_begin"
    return Tags(tags, text)


def placeholders(text: str) -> Tags:
    """What a user's code may fill in. Its way of doing so is not known, so every common one is looked for."""
    return Tags(["".join(tag.split()) for tag in _PLACEHOLDER.findall(text)], _PLACEHOLDER.sub(" ", text))


def own_words(source: str) -> int:
    """How many words a template has outside its tags."""
    return len(jinja_tags(source).text.split())


def as_written(text: str, for_code: bool) -> list[str]:
    """The tags as a reader sees them, to name them to a model. It decides nothing, so a pattern will do."""
    return [tag for tag in _PLACEHOLDER.findall(text) if for_code or tag.startswith(("{{", "{%"))]
