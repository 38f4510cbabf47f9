"""Held-out cases whose failures people have seen. From then on, work on the suite can be fitted to them."""

import json
from collections.abc import Sequence
from typing import Literal

from redraft.analysis.rates import TrialRate
from redraft.analysis.shared_sql import begun, tallies
from redraft.contracts.base import Contract, counted, digest
from redraft.contracts.records import WORKING_KINDS
from redraft.ledger.operations import KeepDocument
from redraft.ledger.reader import Reader

How = Literal["opened", "reviewed", "exported"]

_HELD_OUT_FAILURE = "holdout NOT NULL AND outcome IS DISTINCT FROM 'accepted'"
_SIGHTINGS = f"""
    SELECT key AS suite, body ->> 'run' AS run, body ->> 'how' AS how,
        unnest(body ->> '$.cases[*]') AS case_id, created_at
    FROM documents WHERE kind = 'seen'
    UNION ALL SELECT suite, d.run, 'reviewed', d.case_id, d.created_at FROM decisions d JOIN runs ON runs.id = d.run
    SEMI JOIN (FROM trials WHERE {_HELD_OUT_FAILURE}) t ON (t.run, t.seq) = (d.seen_run, d.seen_seq)
"""


class WornCase(Contract):
    case: str
    opened: int
    """In how many runs, as are the other two."""
    reviewed: int
    exported: int


class Wear(Contract):
    """As the run began. Its own failures are not taken out afterwards, which would only flatter it."""

    worn_cases: int
    worn_pass_rate: TrialRate
    unseen_pass_rate: TrialRate

    @property
    def text(self) -> str:
        rate = self.unseen_pass_rate
        unseen = "No unseen case is left."
        if rate.value is not None:
            unseen = f"On the others, {rate.k:,} of {rate.n:,} passed ({rate.low:.0%} to {rate.high:.0%})."
        return (
            f"People had seen held-out failures of {counted(self.worn_cases, 'case')}, where {self.worn_pass_rate.k:,} "
            f"of {self.worn_pass_rate.n:,} now passed. {unseen} `redraft worn` swaps such cases for fresh ones."
        )


def sighting(reader: Reader, run: str, seqs: Sequence[int], how: How) -> KeepDocument | None:
    """What to store once someone has seen these trials. None where no held-out failure is among them."""
    rows = reader.rows(
        f"SELECT suite, list(DISTINCT case_id) AS cases FROM trials JOIN runs ON id = run WHERE run = $run AND "
        f"kind IN {(*WORKING_KINDS, 'review')} AND {_HELD_OUT_FAILURE} "
        "AND seq IN (SELECT unnest($seqs::JSON::INTEGER[])) GROUP BY suite",
        {"run": run, "seqs": json.dumps(list(seqs))},
    )
    if not rows:
        return None
    body = json.dumps({"run": run, "how": how, "cases": sorted(rows[0]["cases"])})
    return KeepDocument(id=digest(body), kind="seen", key=rows[0]["suite"], body=body)


def worn_cases(reader: Reader, suite: str) -> list[WornCase]:
    """The most seen first."""
    counts = ", ".join(
        f"count(DISTINCT run) FILTER (how = '{how}') AS {how}" for how in ("opened", "reviewed", "exported")
    )
    rows = reader.rows(
        f'SELECT case_id AS "case", {counts} FROM ({_SIGHTINGS}) WHERE suite = $suite GROUP BY 1 '
        "ORDER BY opened + reviewed + exported DESC, 1",
        {"suite": suite},
    )
    return [WornCase(**row) for row in rows]


def wear_in(reader: Reader, run: str) -> Wear | None:
    """None where none of its cases was worn."""
    worn = f"""
        SELECT DISTINCT case_id FROM ({_SIGHTINGS}) seen JOIN runs ON id = $run
        WHERE seen.suite = runs.suite AND seen.created_at < runs.created_at
    """
    query = f"SELECT count(*) AS n FROM ({worn}) WHERE case_id IN (SELECT id FROM cases WHERE run = $run)"
    if not (count := reader.rows(query, {"run": run})[0]["n"]):
        return None
    source = f"SELECT case_id IN ({worn}) AS worn, unit, error, accepted AS passed FROM ({begun()})"
    passes = tallies(reader, source, ["worn"], {"run": run})
    return Wear(worn_cases=count, worn_pass_rate=passes[True,].rate(), unseen_pass_rate=passes[False,].rate())
