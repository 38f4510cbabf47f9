"""A run's trials as cases for another run: their inputs, what failed, and any answer that a reviewer wrote."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import regex

from redraft.analysis.trials import TrialStory, stories_of
from redraft.contracts.base import counted, digest
from redraft.contracts.errors import BadInput, suggest
from redraft.contracts.feedback import id_of_trial
from redraft.contracts.sources import FAILED, HIDDEN_FIELDS, SOURCE_TRIAL
from redraft.contracts.suite import Suite
from redraft.contracts.trajectories import is_conversation, text_of
from redraft.ledger.reader import Reader
from redraft.ledger.recall import require_content
from redraft.readers.names import folded
from redraft.readers.records import embedded_json

Fields = dict[str, Any]

REDACTED = "[redacted]"
_NOT_INPUTS = ("id", FAILED, HIDDEN_FIELDS, SOURCE_TRIAL)
# The fields in which a log holds the reply, or the raw request that `messages` repeats.
_LOGGED_REPLY_FIELDS = {
    "output",
    "response",
    "choices",
    "conversation",
    "finishreason",
    "providererror",
    "request",
    "body",
}
_SHORTEST_VALUE = 4
_TRIALS_AT_A_TIME = 200
_PATTERN_SECONDS = 5


@dataclass(frozen=True)
class Redaction:
    """The fields and regular expressions to take out of exported cases."""

    fields: Sequence[str] = ()
    """The names of fields, at any depth. Their values are also removed wherever else they appear."""
    patterns: Sequence[str] = ()

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            try:
                if regex.fullmatch(pattern, ""):
                    raise BadInput(f"The pattern '{pattern}' matches the empty text, and so between all letters.")
            except regex.error as error:
                raise BadInput(f"The pattern '{pattern}' is no regular expression: {error}.") from None

    def _values(self, value: Any, is_named: bool = False) -> Iterator[str]:
        """The values of the named fields that are long enough to search for elsewhere."""
        named = set(map(folded, self.fields))
        if isinstance(value := embedded_json(value), dict):
            for key, item in value.items():
                yield from self._values(item, is_named or folded(key) in named)
        elif isinstance(value, list):
            for item in value:
                yield from self._values(item, is_named)
        elif is_named and len(str(value)) >= _SHORTEST_VALUE and not isinstance(value, bool | None):
            yield str(value)

    def of(self, row: Fields) -> Fields:
        """The redacted row. An id that needs redacting is replaced by its hash, so that it stays unique."""
        values = sorted(set(self._values(row)), key=len, reverse=True)
        patterns, named = [*map(regex.escape, values), *self.patterns], set(map(folded, self.fields))

        def clean(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: REDACTED if folded(key) in named else clean(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(clean, value))
            if isinstance(value, bool | None):
                return value
            if (inner := embedded_json(value)) is not value and (cleaned := clean(inner)) != inner:
                return json.dumps(cleaned, ensure_ascii=False)
            text = str(value)
            for pattern in patterns:
                try:
                    text = regex.sub(pattern, REDACTED, text, timeout=_PATTERN_SECONDS)
                except TimeoutError:
                    raise BadInput(f"The pattern '{pattern}' takes more than {_PATTERN_SECONDS} s on a case.") from None
            return value if text == str(value) else text

        cleaned: Fields = clean(row) if patterns or named else row
        return cleaned | {"id": row["id"] if cleaned["id"] == row["id"] else digest(row["id"])[:12]}

    def require_fields(self, rows: Sequence[Fields]) -> None:
        """Raises BadInput for a field that no row has, so that a misspelt name cannot pass for a redaction."""
        known = {name for row in rows for name in _keys(row)}
        for name in self.fields if rows else ():
            if folded(name) not in map(folded, known):
                raise BadInput(f"No case has a field '{name}' to redact. {suggest(name, known)}")


def _keys(value: Any) -> Iterator[str]:
    value = embedded_json(value)
    yield from value if isinstance(value, dict) else ()
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(item)


def inputs_of(suite: Suite, fields: Fields) -> Fields:
    """A case's fields without the recorded answer that was graded."""
    answer, messages = suite.steps[-1].recorded_field, embedded_json(fields.get("messages"))
    if not (answer and is_conversation(messages)):
        return {name: value for name, value in fields.items() if name != answer}
    asked = [place for place, each in enumerate(messages) if each.get("role") == "user" and text_of(each)]
    dropped = _LOGGED_REPLY_FIELDS | {folded(answer)}
    kept = {name: value for name, value in fields.items() if name in suite.hidden or folded(name) not in dropped}
    return kept | {"messages": messages[: max(asked, default=-1) + 1]}


def _failures(story: TrialStory) -> list[Fields]:
    """The hard findings of the first and the best round, and a user's thumbs-down.

    A held-out or withheld finding may quote a hidden field, so only its check and class are given.
    """
    named = {"check", "failure"}
    found = [
        each.model_dump(include=named if each.held_out or each.withheld else {*named, "expected", "observed"})
        for each in story.findings
        if each.round in (1, story.round) and not each.soft
    ]
    if user := story.thumbs_down:
        found.append({"check": "user", "failure": "thumbs_down", **({"observed": user.note} if user.note else {})})
    return list({digest(each): each for each in found}.values())


def _as_case(suite: Suite, story: TrialStory, reference: str) -> Fields:
    row = {"id": story.case} | {
        name: v for name, v in inputs_of(suite, story.fields).items() if name not in _NOT_INPUTS
    }
    hidden = [name for name in suite.hidden if name in row]
    if (review := story.review) and (review.action, review.state) == ("edit", "accepted") and not review.unseen:
        row[reference], hidden = review.output, list(dict.fromkeys([*hidden, reference]))
    notes = {FAILED: _failures(story), HIDDEN_FIELDS: hidden, SOURCE_TRIAL: id_of_trial(story.run, story.seq)}
    return row | {name: value for name, value in notes.items() if value}


def cases_from(
    reader: Reader, suite: Suite, run: str, seqs: Sequence[int], redaction: Redaction, reference: str = "reference"
) -> list[Fields]:
    """Makes one row for each case among the trials, from a trial with a reviewer's answer if there is one."""
    rows: dict[str, Fields] = {}
    if seqs:
        require_content(reader, run, f"seq IN (SELECT unnest('{json.dumps(list(seqs))}'::JSON::INTEGER[]))")
    for start in range(0, len(seqs), _TRIALS_AT_A_TIME):
        for story in stories_of(reader, run, seqs[start : start + _TRIALS_AT_A_TIME]):
            if story.removed:
                continue
            row = _as_case(suite, story, reference)
            if story.case not in rows or row.get(reference) != story.fields.get(reference):
                rows[story.case] = row
    redaction.require_fields(list(rows.values()))
    return [redaction.of(row) | {key: row[key] for key in _NOT_INPUTS[2:] if key in row} for row in rows.values()]


def _is_same(known: Fields, row: Fields) -> bool:
    """Whether two rows with the same inputs are one case: they came from one trial, or no hidden field differs."""
    if SOURCE_TRIAL in row and known.get(SOURCE_TRIAL) == row[SOURCE_TRIAL]:
        return True
    return all(known[name] == row[name] for name in row.get(HIDDEN_FIELDS, ()) if name in known)


def not_yet_among(known: Sequence[Fields], rows: Sequence[Fields]) -> list[Fields]:
    """The rows that are not among the known cases, with a new id for any whose id is taken.

    Cases are compared by their fields, since a service gives each request a new id. A known case may have more fields,
    such as a label that was added by hand, and may lack a hidden one.
    """
    ids, contents, added = {str(row.get("id")) for row in known}, set[str](), list[Fields]()
    by_inputs: dict[tuple[str, ...], defaultdict[str, list[Fields]]] = {}
    for row in rows:
        names = tuple(sorted(row.keys() - {*_NOT_INPUTS, *row.get(HIDDEN_FIELDS, ())})) or ("id",)
        if names not in by_inputs:
            by_inputs[names] = defaultdict(list)
            for each in known:
                by_inputs[names][digest([each.get(name) for name in names])].append(each)
        alike = by_inputs[names][digest([row[name] for name in names])]
        content = digest([(name, row[name]) for name in (*names, *sorted(row.get(HIDDEN_FIELDS, ())))])
        if content not in contents and not any(_is_same(each, row) for each in alike):
            contents.add(content)
            added.append(row | {"id": f"{row['id']}-{content[:6]}"} if row["id"] in ids else row)
            ids.add(added[-1]["id"])
    return added


def kept_text(trials: int, found: int, added: int, where: str = "") -> str:
    """A sentence that says how many cases were added from how many trials, and how many were repeats."""
    repeats = f" Left out as repeats: {found - added:,}." if found > added else ""
    return f"{counted(added, 'case')} from {counted(trials, 'trial')}{where}.{repeats}"
