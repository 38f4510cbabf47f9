"""What a rewritten prompt may not do. Each rule is checked in code, before the text is run or paid for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import regex
from jinja2 import TemplateSyntaxError

from redraft.contracts.base import shorten
from redraft.contracts.candidate import Case
from redraft.contracts.cells import unpacked
from redraft.contracts.suite import Suite
from redraft.contracts.templates import Template, as_text, case_fields_in
from redraft.experiments.improve.prompts import Texts
from redraft.experiments.improve.report import Prompt
from redraft.experiments.improve.tags import Tags, jinja_tags, placeholders

Phrase = tuple[str, ...]

_LONGEST_PHRASE = 8
"""A longer value is copied once this many of its words stand in a row."""
_FEWEST_INPUT_WORDS = 5
_FEWEST_ANSWER_CHARACTERS = 3
_CASES_OF_A_CLASS = 3
"""What this many cases have in common, such as a label or a policy, gives no single case away."""
_WORD = re.compile(r"[^\W_]+")
_PARTICULAR = regex.compile(r"[\w.+-]{1,64}@[\w.-]+|\b\p{Lu}\p{Ll}+ \p{Lu}\p{Ll}+\b|(?<![^\W_])(?=[^\W_]*\d)[^\W_]{4,}")
"""An address, a full name or a code, which gives a case away though it is only a part of a value."""
_OPENINGS = ("{{", "{%", "{#")


def _words(text: str) -> Phrase:
    return tuple(_WORD.findall(text.casefold()))


def _runs(words: Phrase, length: int) -> Iterator[Phrase]:
    return (words[start : start + length] for start in range(len(words) - length + 1))


def _phrases_in(text: str) -> set[Phrase]:
    words = _words(text)
    return {run for length in range(1, _LONGEST_PHRASE + 1) for run in _runs(words, length)}


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value := unpacked(value), dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield as_text(value)


def _telling_phrases(text: str, is_answer: bool) -> Iterator[Phrase]:
    """The phrases by which a copy of this value is known."""
    words = _words(text)
    if len("".join(words)) >= _FEWEST_ANSWER_CHARACTERS if is_answer else len(words) >= _FEWEST_INPUT_WORDS:
        yield from _runs(words, min(len(words), _LONGEST_PHRASE))
    yield from (_words(found)[:_LONGEST_PHRASE] for found in _PARTICULAR.findall(text))


def _changed_tags(old: Tags, new: Tags) -> str | None:
    if added := [tag for tag in new.tags if tag not in old.tags]:
        return f"adds {shorten(added[0], 40)}, and only the old text's variables may be used"
    if lost := [tag for tag in old.tags if tag not in new.tags]:
        return f"leaves out {shorten(lost[0], 40)}"
    if [tag for tag in old.tags if tag.startswith("{%")] != [tag for tag in new.tags if tag.startswith("{%")]:
        return "repeats or reorders the template's {% %} tags"
    return None


def _why_not_a_template(old: str, new: str) -> str | None:
    try:
        if why := _changed_tags(jinja_tags(old), jinja_tags(new)):
            return why
        # A loop's variable that is moved out of its loop would name something else.
        return None if Template.parse(new).mentions == Template(old).mentions else "moves a variable out of its block"
    except (TemplateSyntaxError, ValueError):
        return "is not a valid template"


def _why_not_for_code(old: str, new: str) -> str | None:
    was, now = placeholders(old), placeholders(new)
    marks = [*_OPENINGS, *(mark for mark in "{}$%" if any(mark in tag for tag in was.tags))]
    if why := _changed_tags(was, now):
        return why
    if mark := next((mark for mark in marks if now.text.count(mark) > was.text.count(mark)), None):
        return f"adds a '{mark}', which the code could take for a variable"
    return None


class Limits:
    """The rules for the prompts of one suite, given the cases that the rewriting model may be shown."""

    def __init__(self, suite: Suite, prompts: Sequence[Prompt], cases: Iterable[Case], max_growth: int) -> None:
        self._prompts, self._max_growth = prompts, max_growth
        self.answer_fields = {
            *suite.hidden,
            suite.case_checks,
            *case_fields_in([each.reference_answer for _, each in suite.placed_checks()]),
        }
        self.answer_fields -= case_fields_in(suite.steps)
        owners: defaultdict[tuple[Phrase, bool], set[str]] = defaultdict(set)
        for case in cases:
            for name, value in case.fields.items():
                is_answer = name in self.answer_fields
                for text in _leaves(value) if name != "id" else ():
                    for phrase in _telling_phrases(text, is_answer):
                        owners[phrase, is_answer].add(case.id)
        known = _phrases_in("\n".join([as_text(suite.as_data()["steps"]), *(each.old for each in prompts)]))
        self._private = {
            key: min(cases) for key, cases in owners.items() if len(cases) < _CASES_OF_A_CLASS and key[0] not in known
        }

    def room(self, texts: Texts, prompt: Prompt) -> int:
        """The most characters that this prompt may have, while the others have these texts."""
        grown = sum(len(texts[each.name]) - len(each.old) for each in self._prompts if each is not prompt)
        return len(prompt.old) + self._max_growth - grown

    def why_refused(self, texts: Texts, prompt: Prompt, new: str) -> str | None:
        """What is wrong with a new text, as words that follow "It". None if it keeps every rule."""
        if not new.strip() or new.split() == texts[prompt.name].split():
            return "changes nothing" if new.strip() else "is empty"
        if len(new) > (room := self.room(texts, prompt)):
            return f"has {len(new):,} characters, and {room:,} are allowed"
        if prompt.path and (why := _why_not_a_template(prompt.old, new)):
            return why
        if prompt.for_code:
            old, text = (jinja_tags(each).text if prompt.path else each for each in (prompt.old, new))
            if why := _why_not_for_code(old, text):
                return why
        phrases = _phrases_in(new)
        for is_answer, what in ((True, "the answer"), (False, "the words")):
            if copied := sorted(self._private[key] for each in phrases if (key := (each, is_answer)) in self._private):
                return f"copies {what} of case {shorten(copied[0], 60)}"
        return None
