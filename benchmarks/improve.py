"""Sets `improve` beside rewrites that see no findings, and beside examples alone, on BANKING77 or GeoQuery.

uv run python -m benchmarks.improve banking77 DATA OUT --url http://127.0.0.1:8080/v1 --rewriter http://127.0.0.1:8081/v1

All three arms have the same budget, learn from the same cases, and are tested on the same unseen ones.
"""

import argparse
import csv
import json
import random
import re
import shutil
from contextlib import chdir
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

import redraft
from benchmarks.repair_tasks import tables_with_rows
from benchmarks.xquad import model_at, read_rows, write_rows
from redraft.analysis.wording import points_text
from redraft.cli.views.progress import TerminalWatcher
from redraft.experiments.development import split_cases
from redraft.experiments.improve.confirmation import confirmation
from redraft.experiments.improve.results import results_of
from redraft.experiments.suite_edits import edited
from redraft.ledger.client import HomeClient
from redraft.planning.options import plan

Row = dict[str, Any]
SEED = 1
CASES, PILOT_CASES, UNSEEN_SHARE = 280, 48, 0.725
EXAMPLES, BUDGET_TOKENS = 6, 1_000_000


def banking77(data: Path, _: Path) -> tuple[list[Row], Row, Row]:
    with (data / "test.csv").open(encoding="utf-8", newline="") as file:
        cases = [{"id": f"m{number}", **row} for number, row in enumerate(csv.DictReader(file))]
    intents = list(dict.fromkeys(case["category"] for case in cases))
    step = {
        "system": "You sort the messages of a bank's customers. These are the intents:\n" + "\n".join(intents),
        "prompt": "Choose the one intent that best fits the message. Reply with its name, exactly as it is listed, and "
        "nothing else.\n\nMessage: {{ case.text }}",
    }
    listed = "|".join(re.escape(intent.rstrip("?")) for intent in intents)
    suite = {
        "hidden": ["category"],
        "steps": [{"id": "reply", "kind": "model", "model": "writer", **step}],
        "checks": [{"id": "listed", "kind": "regex", "pattern": f"(?i)\\b(?:{listed})\\b"}],
        "holdout": {
            "checks": [{"id": "intent", "kind": "label", "value": "{{ case.category }}", "labels": intents}],
        },
    }
    return cases, suite, {"max_tokens": 24}


def geoquery(data: Path, out: Path) -> tuple[list[Row], Row, Row]:
    # A question whose right answer is empty could never pass the gate. Those of one template differ only in a name.
    by_template: dict[int, list[Row]] = {}
    for row in (row for row in read_rows(data / "questions.jsonl") if row["rows"]):
        by_template.setdefault(row["template"], []).append({k: row[k] for k in ("id", "template", "question", "rows")})
    database = Path(shutil.copyfile(data / "geography.sqlite", out / "geography.sqlite"))
    step = {
        "system": "You translate questions about US geography into SQLite. These are the tables, each with two of its "
        f"many rows.\n\n{tables_with_rows(database)}",
        "prompt": "Write one query that answers the question. All text is stored in lower case. Select only the column "
        "that is asked for. Reply with the query and nothing else.\n\nQuestion: {{ case.question }}",
    }
    on = {"database": database.name}
    suite = {
        "hidden": ["rows"],
        "cluster": "template",
        "steps": [{"id": "reply", "kind": "model", "model": "writer", **step}],
        "checks": [{"id": "runs", "kind": "sql_runs", **on, "columns": 1, "fix": True, "show_values": True}],
        "holdout": {"checks": [{"id": "gold", "kind": "sql_rows", **on, "rows": "{{ case.rows }}", "distinct": True}]},
    }
    cases = [case for members in by_template.values() for case in members[:2]]
    return cases, suite, {"max_tokens": 120, "params": {"stop": [";", "\n```\n"]}}


def write_suite(given: argparse.Namespace) -> Row:
    cases, suite, settings = {"banking77": banking77, "geoquery": geoquery}[given.task](given.data, given.out)
    drawn = random.Random(SEED).sample(cases, len(cases))
    write_rows(given.out / "cases.jsonl", drawn[CASES : CASES + PILOT_CASES] if given.pilot else drawn[:CASES])
    models = {
        "writer": model_at(given.url, "openai", temperature=0, timeout=1800, **settings),
        "rewriter": model_at(given.rewriter, "openai", temperature=0.8, timeout=1800, max_tokens=500),
    }
    # Only first attempts are compared, and repairs would double the time.
    suite = {"name": given.task, "cases": "cases.jsonl", "mode": "grade", "models": models, **suite}
    YAML().dump(suite, given.out / "suite.yaml")
    return suite


def rewritten(findings: bool, generations: int, options: Row) -> Row:
    found = redraft.improve(
        "suite.yaml",
        model="rewriter",
        prompts=["steps.reply.prompt"],
        generations=generations,
        confirm=UNSEEN_SHARE,
        findings=findings,
        budget_tokens=BUDGET_TOKENS,
        **options,
    )
    print(*found.diff(), *found.verdict(), *(each.fate for each in found.generations), sep="\n")
    return found.model_dump(mode="json")


def with_examples(suite: Row, options: Row) -> Row:
    """Tunes on the development cases alone, and tests the examples that it finds on the unseen ones."""
    job = plan("suite.yaml")
    development, unseen = (
        [case.fields for case in part] for part in split_cases(None, job.suite, job.cases, UNSEEN_SHARE)[:2]
    )
    repairing = suite | {"mode": "repair", "stop": {"rounds": 2}}
    tuning = redraft.tune(
        repairing, cases=development, models=[], examples=EXAMPLES, confirm=0.15, budget_tokens=BUDGET_TOKENS, **options
    )
    found = {"examples": len(tuning.example_cases), "tokens": tuning.tokens}
    if not (edit := tuning.example_edit):
        return found
    runs = [
        redraft.run(each, cases=unseen, **options).run for each in (suite, edited(suite, [(edit.path, edit.value)]))
    ]
    with HomeClient() as client:
        before, after = (results_of(client, run, job.suite) for run in runs)
    tested = confirmation(job.suite, (runs[0], runs[1]), list(before.values()), after, is_priced=False)
    print(f"{found['examples']} examples change right first attempts by {points_text(tested.gain)} points.")
    return found | {"confirmation": tested.model_dump(mode="json")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["banking77", "geoquery"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--url", required=True)
    parser.add_argument("--rewriter", required=True)
    parser.add_argument("--arms", nargs="+", default=["findings", "no_findings", "examples"])
    parser.add_argument("--generations", type=int, default=5)
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--pilot", action="store_true", help="use a few other cases than those that are reported")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    suite = write_suite(given)
    with chdir(given.out), TerminalWatcher(briefly=True) as watcher:
        # The writer does not sample, so the arms share its replies to the first prompt.
        options = {"concurrency": given.concurrency, "cache": True, "inline": True, "watcher": watcher}
        for arm in given.arms:
            if arm == "examples":
                found = with_examples(suite, options)
            else:
                found = rewritten(arm == "findings", given.generations, options)
            Path(f"{arm}.json").write_text(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
