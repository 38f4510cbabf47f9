"""Writes a home in today's format, with what the commands print of it: `uv run python -m tests.homes.make`."""

import gzip
import json
import os
import tempfile
from pathlib import Path

from redraft.ledger.home import Home, migrations
from tests.project import REPLY, Project, judge
from tests.stand_in import Say, StandIn, all_pass, fault

STEPS = [
    {"id": "passages", "kind": "search", "corpus": "corpus.jsonl", "query": "{{ case.question }}"},
    REPLY | {"prompt": "{{ case.question }} {{ passages }}"},
]


def writer(seen):
    replies = {
        "fine": "Regards",
        "mended": "Regards" if seen.is_repair else "Hi",
        "stuck": "Hi",
        "wrong": "Bye. Regards",
        "unbilled": Say("Regards", usage=False),
        "broken": fault(400),
    }
    return replies[seen.text.split()[0]]


def fill(project):
    project.name = "released"
    project.provider.scripts = {"writer": writer, "grader": all_pass}
    project.write("corpus.jsonl", [{"id": "p", "text": "All is fine."}])
    rows = [{"id": name, "question": name} for name in ("fine", "mended", "stuck", "wrong", "unbilled", "broken")]
    signed = {"id": "signed", "kind": "contains", "value": "Regards"}
    holdout = {"checks": [signed | {"id": "gold", "value": "Bye", "negate": True}]}
    project.suite(rows, steps=STEPS, checks=[signed], judges=[judge()], holdout=holdout, budget={"run": 1})
    project.run(status=3)
    project.type("review", "last", "fine", "--reject", "--reviewer", "Ada", "--note", "Too short.")
    project.type("review", "last", "stuck", "--edit", "Hi. Regards", "--reviewer", "Ada")
    commands = [["list"], ["spend"], *(["show", "last", row["id"]] for row in rows)]
    return [([*words, "--json"], project.type(*words, "--json").json) for words in commands]


def main():
    target, provider = Path(__file__).resolve().with_name(f"format-{len(migrations())}"), StandIn()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        home = Home(Path(folder) / "home")
        os.environ["REDRAFT_HOME"] = str(home.folder)
        try:
            printed = fill(Project(Path(folder), provider))
        finally:
            home.stop_servers()
            provider.close()
        target.with_suffix(".duckdb.gz").write_bytes(gzip.compress(home.database.read_bytes()))
    target.with_suffix(".json").write_text(json.dumps(printed) + "\n")


if __name__ == "__main__":
    main()
