"""Which cases a model may learn from, and which stay unseen so that they can test what it proposes.

The split has no seed: it follows from the cases alone, so `explain` and `improve` agree on it, and nobody can try
splits until one confirms a change. Once a model has been shown a case's results, that case is for development for good.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from redraft.contracts.base import digest
from redraft.contracts.blanking import cluster_hash
from redraft.contracts.candidate import Case
from redraft.contracts.sources import FAILED, HIDDEN_FIELDS, SOURCE_TRIAL
from redraft.contracts.suite import Suite
from redraft.contracts.templates import case_fields_in
from redraft.ledger.operations import KeepDocument
from redraft.ledger.reader import Reader

UNSEEN_SHARE = 0.5
_SHOWN = "shown_to_a_model"
_READ_BY_TEMPLATES = ("model", "search", "template", "tool_request")
"""The kinds of step that get nothing of a case but the fields that their templates name."""


class Split(NamedTuple):
    development: list[Case]
    unseen: list[Case]
    moved: int
    """How many of the development cases would be unseen, had no model been shown them or their like."""


def likeness(case: Case, suite: Suite) -> str:
    """A hash that alike cases share: of their cluster, or else of all that the steps can read of them."""
    unread = {"id", FAILED, HIDDEN_FIELDS, SOURCE_TRIAL, *suite.hidden}
    fields = {name: value for name, value in case.fields.items() if name not in unread}
    if all(step.kind in _READ_BY_TEMPLATES and not step.recorded for step in suite.steps):
        given = {**case.fields, "id": case.id}
        fields = {name: given.get(name) for name in case_fields_in(suite.steps)} or fields
    return cluster_hash(case.fields, suite.cluster) or digest(fields or case.id)


def _marks(case: Case, suite: Suite) -> tuple[str, str]:
    """Hashes by which a case is known again, though it has been given another id or further fields."""
    read = [case.fields.get(name) for name in sorted(case_fields_in(suite.steps))]
    return likeness(case, suite), digest([case.id, read or case.fields])


def split_cases(reader: Reader | None, suite: Suite, cases: Sequence[Case], share: float = UNSEEN_SHARE) -> Split:
    """Sets aside about this share of the cases. `reader` is None where there is no home yet."""
    query = f"SELECT unnest(body ->> '$.marks[*]') AS mark FROM documents WHERE kind = '{_SHOWN}' AND key = $suite"
    shown = {row["mark"] for row in reader.rows(query, {"suite": suite.name})} if reader else set()
    alike: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        alike[likeness(case, suite)].append(case)
    set_aside, moved = 0, 0
    unseen: set[str] = set()
    for _, members in sorted(alike.items()):
        if set_aside + len(members) / 2 > share * len(cases):
            continue
        set_aside += len(members)
        if any(shown.intersection(_marks(case, suite)) for case in members):
            moved += len(members)
        else:
            unseen.update(case.id for case in members)
    return Split([c for c in cases if c.id not in unseen], [c for c in cases if c.id in unseen], moved)


def showing(suite: Suite, cases: Iterable[Case]) -> KeepDocument:
    """The record to store before a model is shown these cases' results. It holds hashes, and nothing of their text."""
    marks = sorted({mark for case in cases for mark in _marks(case, suite)})
    return KeepDocument(
        id=digest([_SHOWN, suite.name, marks]), kind=_SHOWN, key=suite.name, body=json.dumps({"marks": marks})
    )
