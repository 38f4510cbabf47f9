"""Pictures among the ledger's documents: each once, with a note from every run that uses it."""

import json

from redraft.contracts.pictures import Picture
from redraft.ledger.database import Database
from redraft.ledger.operations import KeepPicture
from redraft.ledger.reader import Reader


def keep_picture(database: Database, ask: KeepPicture, now: str) -> None:
    picture, use = ask.picture, f"{ask.run} {ask.picture.reference}"
    rows = [
        {"id": picture.reference, "kind": "picture", "key": "", "body": json.dumps(dict(picture, data=ask.data))},
        {"id": use, "kind": "picture_use", "key": ask.run, "body": "null"},
    ]
    query = "SELECT id FROM documents WHERE id IN ($picture, $use)"
    stored = {row["id"] for row in database.execute(query, {"picture": picture.reference, "use": use})}
    database.insert("documents", [row | {"created_at": now} for row in rows if row["id"] not in stored])


def stored_picture(reader: Reader, id_: str) -> Picture | None:
    rows = reader.rows("SELECT body FROM documents WHERE id = $id", {"id": f"picture:{id_}"})
    return Picture.model_validate_json(rows[0]["body"]) if rows else None


def remove_unused_pictures(database: Database) -> None:
    database.execute(
        "DELETE FROM documents WHERE kind = 'picture' "
        "AND id NOT IN (SELECT split_part(id, ' ', 2) FROM documents WHERE kind = 'picture_use')"
    )
