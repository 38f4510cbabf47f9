"""Reviewers' decisions as rows."""

from collections.abc import Sequence

from redraft.contracts.errors import BadInput
from redraft.contracts.review import Decision
from redraft.ledger.database import Database


def record_decision(database: Database, decision: Decision, now: str) -> None:
    """Refused if someone else has decided since the reviewer looked."""
    rivals = database.execute(
        "SELECT id, reviewer FROM decisions WHERE run = $run AND seq = $seq AND number >= $number ORDER BY number",
        decision.model_dump(include={"run", "seq", "number"}),
    )
    if not rivals:
        database.insert("decisions", [{**decision.model_dump(), "created_at": now}])
    elif rivals[0]["id"] != decision.id:
        raise BadInput(f"{rivals[-1]['reviewer']} has just decided on case '{decision.case_id}'. Look at it again.")


def follow_decisions(database: Database, ids: Sequence[str], run: str) -> None:
    """Gives them to `run`, so that no other run pays for them too."""
    among = "id IN (SELECT unnest($ids::VARCHAR[]))"
    taken = database.execute(f"SELECT followed_by FROM decisions WHERE {among} AND followed_by NOT NULL", {"ids": ids})
    if taken:
        raise BadInput(f"These reviewed trials have gone on already, in run {taken[0]['followed_by']}.")
    database.execute(f"UPDATE decisions SET followed_by = $run WHERE {among}", {"ids": ids, "run": run})
