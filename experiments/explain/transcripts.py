"""A trial as a compact text for a model to read, and the search for a model's quote in it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from redraft.contracts.candidate import ChatMessage, StepOutput
from redraft.contracts.chats import Chat, answer_of, calls_of, chat_in
from redraft.contracts.folded_text import plain
from redraft.contracts.templates import as_text, case_fields_in
from redraft.experiments.explain.population import Population
from redraft.experiments.explain.trials import GradedTrial, is_error_result

_SHORTEST_LINE = 90
_SHORTEST_QUOTE = 8
_BACKGROUND, _ORDINARY, _CRUCIAL = 0.4, 1.0, 2.0
_GAP = re.compile(r"\[?(?:…|\.{3})\]?")
_FIRST_WORD, _LAST_WORD = re.compile(r"\A\S{0,15} "), re.compile(r" \S{0,15}\Z")
_LABEL = re.compile(r"^(user|assistant|system|call|result|error|input \S+|output \S+): ")


class Line(NamedTuple):
    label: str
    text: str
    weight: float = _ORDINARY
    """How much room it gets beside the others, where the transcript must be shortened."""


def one_line(value: Any) -> str:
    """A value without line breaks, so that nothing in it can pass for another line of a question."""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else as_text(value)
    return " ".join(text.split())


def clipped(text: str, limit: int) -> str:
    """The start and the end of a text, since an answer often comes last."""
    if len(text) <= limit:
        return text
    head, tail = text[: max(0, limit - limit // 3 - 3)], text[len(text) - limit // 3 :]
    # A model that is shown half a word completes it, and then quotes what was never said.
    return f"{_LAST_WORD.sub('', head)} … {_FIRST_WORD.sub('', tail)}"


def _folded(text: str) -> str:
    """A text without what models change as they copy: letter case, spacing, quotation marks and emphasis."""
    return " ".join(re.sub(r"[\"'`*\\]", "", plain(text).casefold()).split())


def _chat_lines(chat: Chat) -> Iterator[Line]:
    for said in chat:
        if said.text:
            yield Line(said.role.capitalize(), one_line(said.text), _BACKGROUND if said.role == "system" else _ORDINARY)
        for call in said.calls:
            yield Line("Call", f"{one_line(call.name)}({one_line(call.arguments)})")
            if call.failed or is_error_result(call.result):
                yield Line("Error", one_line(call.result or "failed"))
            elif call.result:
                yield Line("Result", one_line(call.result), _BACKGROUND)


def _output_lines(step: str, output: StepOutput) -> Iterator[Line]:
    if output.chat:
        calls = () if calls_of(output.chat) else output.calls or ()
        yield from _chat_lines([*output.chat[:-1], ChatMessage(role="assistant", calls=calls), output.chat[-1]])
    elif output.calls:
        yield from _chat_lines(answer_of(output.text, output.calls))
    else:
        yield Line(f"Output {step}", one_line(output.text) or "(empty output)")


def _room(lines: Sequence[Line], size: int) -> int:
    """The greatest length of an ordinary line at which all the lines fit."""
    low, high = 0, size
    while low < high:
        middle = (low + high + 1) // 2
        needed = sum(len(line.label) + 3 + min(len(line.text), int(middle * line.weight)) for line in lines)
        low, high = (middle, high) if needed <= size else (low, middle - 1)
    return low


@dataclass(frozen=True)
class Transcript:
    """A trial's inputs and outputs. It holds no finding and no hidden field."""

    lines: Sequence[Line]

    @classmethod
    def of(cls, population: Population, trial: GradedTrial, outputs: Mapping[str, StepOutput]) -> "Transcript":
        inputs, has_chat = population.inputs(trial), any(output.chat for output in outputs.values())
        read = case_fields_in(population.suite.steps) & inputs.keys()
        made = [line for step, output in outputs.items() for line in _output_lines(step, output)]
        # A log's reader gives some of the messages as fields too.
        said = {"", "[]", "null", *(line.text for line in made)} if has_chat else set()
        lines: list[Line] = []
        for name, value in inputs.items():
            if (name in read or not read) and name != population.suite.cluster and one_line(value) not in said:
                if not (chat := chat_in(value)):
                    lines.append(Line(f"Input {one_line(name)[:40]}", one_line(value)))
                elif not has_chat:
                    lines += _chat_lines(chat)
        lines += made
        asked = next((place for place, line in enumerate(lines) if line.label == "User"), None)
        ends = (asked, len(lines) - 1)
        return cls([line._replace(weight=_CRUCIAL) if place in ends else line for place, line in enumerate(lines)])

    @cached_property
    def whole(self) -> str:
        return "\n".join(f"{line.label}: {line.text}" for line in self.lines)

    def within(self, size: int) -> str:
        """The transcript in about this many characters. What is left out is marked.

        Long lines lose their middles. If that leaves too little of each, tools' results and system messages go, and
        then the earliest lines, except for the opening.
        """
        if len(self.whole) <= size:
            return self.whole
        lines = list(self.lines)
        if _room(lines, size) < _SHORTEST_LINE:
            lines = [line for line in lines if line.weight > _BACKGROUND]
        opening = 1 + next((place for place, line in enumerate(lines[:3]) if line.weight == _CRUCIAL), 0)
        rest = lines[opening:][-(size // 10) :]
        while len(rest) > 1 and _room([*lines[:opening], *rest], size) < _SHORTEST_LINE:
            rest.pop(0)
        lines = [*lines[:opening], *rest]
        if left_out := len(self.lines) - len(lines):
            lines.insert(opening, Line("Left out", f"{left_out} lines"))
        room = _room(lines, size)
        return "\n".join(f"{line.label}: {clipped(line.text, int(room * line.weight))}" for line in lines)

    def holds(self, quote: str) -> bool:
        """Whether the quote is in the transcript. It may have gaps, and if it is very short it must be a whole line."""
        parts = [part for each in _GAP.split(quote) if (part := _folded(each).strip(" .,"))]
        text, place = _folded(self.whole), 0
        for part in parts:
            if (place := text.find(part, place)) < 0:
                return False
            place += len(part)
        bare = [_LABEL.sub("", f"{part} ").strip() for part in parts]
        whole_lines = {_folded(line.text).strip(" .,") for line in self.lines}
        return any(len(part) >= _SHORTEST_QUOTE or (part and part in whole_lines) for part in bare)
