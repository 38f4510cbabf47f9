"""The passages that a search step looks through."""

from pathlib import Path

from redraft.contracts.candidate import Passage
from redraft.contracts.errors import BadInput
from redraft.readers.rows import identified, read_rows


def read_corpus(path: Path) -> list[Passage]:
    passages = []
    for name, row in identified(read_rows(path)):
        text, title = row.fields.get("text"), row.fields.get("title")
        if not isinstance(text, str):
            raise BadInput(f"{row.place}: a passage needs `text`. This row has: {', '.join(row.fields)}.")
        passages.append(Passage(id=name, text=text, title=str(title) if title else None))
    return passages
