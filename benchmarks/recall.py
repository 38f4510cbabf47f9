"""Recall of the `search` step by words, by meaning and by both.

    uv run --extra embeddings python -m benchmarks.recall DATA/hotpotqa

The folder has corpus.jsonl (id, title, text) and questions.jsonl (id, question, gold_ids).
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import redraft
from benchmarks.xquad import read_rows

WAYS = {"BM25": {}, "embeddings": {"embeddings": "encoder", "bm25": False}, "both": {"embeddings": "encoder"}}
DEPTHS = (1, 3, 5, 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
    given = parser.parse_args()
    questions = read_rows(given.data / "questions.jsonl")
    gold = {row["id"]: set(row["gold_ids"]) for row in questions}
    search = {"id": "passages", "kind": "search", "corpus": str(given.data.resolve() / "corpus.jsonl"), "top_k": 10}
    ids = {
        "id": "ids",
        "kind": "python",
        "function": lambda context: json.dumps([p["id"] for p in context.steps["passages"]]),
    }
    for way, settings in WAYS.items():
        suite = {
            "name": "recall",
            "models": {"encoder": {"provider": "onnx", "model": given.model}},
            "steps": [search | {"query": "{{ case.question }}"} | settings, ids],
        }
        began = time.monotonic()
        run = redraft.run(suite, cases=[{"id": row["id"], "question": row["question"]} for row in questions])
        found = {trial.case: json.loads(trial.output) for trial in redraft.results(run.run)}
        recalls = [
            statistics.mean(len(ids & set(found[case][:k])) / len(ids) for case, ids in gold.items()) for k in DEPTHS
        ]
        shown = ", ".join(f"{recall:.3f} at {k}" for recall, k in zip(recalls, DEPTHS, strict=True))
        print(f"{way}: {shown} ({time.monotonic() - began:.0f} s)")


if __name__ == "__main__":
    main()
