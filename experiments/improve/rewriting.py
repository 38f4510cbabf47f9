"""What the rewriting model is asked, and how the new text is taken from its answer."""

import re
from collections.abc import Callable, Iterator, Sequence

from redraft.contracts.base import shorten
from redraft.contracts.fences import fences
from redraft.contracts.findings import Finding
from redraft.contracts.templates import as_text
from redraft.experiments.improve.prompts import Texts
from redraft.experiments.improve.report import Prompt
from redraft.experiments.improve.results import Result
from redraft.experiments.improve.tags import as_written

_MOST_FAILURES, _MOST_FINDINGS = 6, 3
_FIELD_CHARACTERS, _OUTPUT_CHARACTERS, _FINDING_CHARACTERS, _CONTEXT_CHARACTERS = 500, 600, 300, 3000
_FENCE_LINE = re.compile(r"^\s*(?:```|~~~)", re.MULTILINE)


def _fenced(text: str) -> str:
    mark = "`" * max(3, 1 + max(map(len, re.findall(r"`+", text)), default=0))
    return f"{mark}text\n{text.strip()}\n{mark}"


def _finding_text(finding: Finding) -> str:
    note = finding.note()  # it leaves out what a check keeps for people alone
    seen = {"Expected": note.expected, "Observed": note.observed, "Note": " ".join(note.facts)}
    parts = [f"{name}: {shorten(text, _FINDING_CHARACTERS)}" for name, text in seen.items() if text]
    return " | ".join([f"Failed {note.check}", *parts])


def _failure_lines(result: Result, is_shown: Callable[[str], bool]) -> Iterator[str]:
    for name, value in result.case.fields.items():
        if is_shown(name):
            yield f"{name}: {shorten(as_text(value), _FIELD_CHARACTERS)}"
    yield f"Output: {shorten(result.output.strip(), _OUTPUT_CHARACTERS)}"
    yield from map(_finding_text, result.findings[:_MOST_FINDINGS])


def question(
    prompt: Prompt,
    texts: Texts,
    failures: Sequence[Result],
    is_shown: Callable[[str], bool],
    room: int,
    refusal: str | None,
) -> str:
    """Asks for a new text for one prompt. `is_shown` picks the fields of the cases that it quotes.

    `refusal` says why the model's last text could not be used, if it could not.
    """
    parts = ["You improve one prompt of an application that is built on a language model."]
    parts += [
        f"Another of its prompts, {name}, stays as it is:\n"
        + re.sub(r"(?m)^", "> ", shorten(text, _CONTEXT_CHARACTERS))
        for name, text in texts.items()
        if name != prompt.name
    ]
    if failures:
        parts.append("The application failed on these cases.")
        parts += ["\n".join(_failure_lines(each, is_shown)) for each in failures[:_MOST_FAILURES]]
    parts.append(f"This is the prompt to improve, {prompt.name}:\n{_fenced(texts[prompt.name])}")
    variables = dict.fromkeys(as_written(prompt.old, prompt.for_code))
    rules = [
        f"Add general rules that would {'have avoided those failures' if failures else 'make the answers better'}.",
        "Keep all that the prompt needs, such as its lists and what it says about the form of the reply.",
        f"Keep these as they are written, and add no other variable: {' '.join(variables)}"
        if variables
        else "Use no variable.",
        "Do not repeat the other prompts. Do not quote any case, or any case's answer.",
        f"Use at most {room:,} characters.",
        *([f"Your last text was refused, since it {refusal}."] if refusal else []),
    ]
    parts.append("\n- ".join(["Write a better version of that prompt.", *rules]))
    # Asked only for a code fence, a small model writes a program or JSON in it.
    return "\n\n".join([*parts, "Reply with only the new prompt, as plain words in one code fence like the one above."])


def new_text(answer: str, old: str) -> str | None:
    """The text in the answer's one code fence, which ends as the old text does. None if there is not just one."""
    found = list(fences(answer))
    if not found:
        return None
    text = found[0].block.code
    if len(_FENCE_LINE.findall(text)) % 2:  # the fence was closed by a block inside the prompt
        text = answer[found[0].block.start : answer.rindex("```")] if "```" in answer else text
    elif len(found) > 1:
        return None
    return text.strip() + old[len(old.rstrip()) :]
