"""Writes a retrieval suite over XQuAD's English questions, with the gold answers held out.

uv run python -m benchmarks.xquad DATA OUT [--url http://127.0.0.1:8080/v1], then: uv run redraft run OUT
"""

import argparse
import json
import random
import re
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def sentences(corpus: Path) -> list[dict[str, Any]]:
    return [
        {"id": f"{row['id']}.{number}", "title": row["title"], "text": sentence}
        for row in read_rows(corpus)
        for number, sentence in enumerate(re.split(r'(?<=[a-z0-9)"][.!?])\s+(?=[A-Z])', row["text"]))
    ]


def sample(path: Path, count: int, skip: int) -> list[dict[str, Any]]:
    rows = read_rows(path)
    random.Random(0).shuffle(rows)
    return rows[skip : skip + count]


def write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def model_at(url: str | None, provider: str, **settings: object) -> dict[str, object]:
    if url is None:
        return {"provider": "local", "model": MODEL, **settings}
    return {
        "provider": provider,
        "model": "served",
        "base_url": url,
        "price": {"input": 0, "output": 0},
        **settings,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with corpus.jsonl and questions.jsonl")
    parser.add_argument("out", type=Path)
    parser.add_argument("--url", help="a server's model, in place of the embedded one")
    parser.add_argument("--provider", default="openai")
    parser.add_argument("--api", choices=["chat", "responses"])
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--skip", type=int, default=0, help="questions to pass over first")
    parser.add_argument("--stop", action="store_true", help="end each reply at a blank line")
    parser.add_argument("--max-tokens", type=int, default=64)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    write_rows(
        arguments.out / "cases.jsonl", sample(arguments.data / "questions.jsonl", arguments.cases, arguments.skip)
    )
    corpus = str((arguments.data / "corpus.jsonl").resolve())
    prompt = "{{ passages | map(attribute='text') | join('\n\n') }}\n\nQuestion: {{ case.question }}"
    on_topic = {"id": "on_topic", "ask": "Does it answer the question?", "failure": "incomplete_answer", "soft": True}
    settings = {"max_tokens": arguments.max_tokens, "temperature": 0} | (
        {"api": arguments.api} if arguments.api else {}
    )
    if arguments.stop:
        settings["params"] = {"stop_sequences" if arguments.provider == "anthropic" else "stop": ["\n\n"]}
    suite = {
        "name": "xquad",
        "cases": "cases.jsonl",
        "hidden": ["answers", "answer_starts", "gold_ids"],
        "models": {"small": model_at(arguments.url, arguments.provider, **settings)},
        "steps": [
            {"id": "passages", "kind": "search", "corpus": corpus, "query": "{{ case.question }}", "top_k": 1},
            {"id": "reply", "kind": "model", "model": "small", "system": "Answer in a few words.", "prompt": prompt},
        ],
        "checks": [
            {"id": "brief", "kind": "word_count", "max": 20},
            {"id": "figures", "kind": "numbers_grounded", "sources": ["passages", "case.question"]},
        ],
        "judges": [
            {"id": "reader", "model": "small", "sees": ["case.question"], "choose_quotes": True, "criteria": [on_topic]}
        ],
        "holdout": {"checks": [{"id": "gold", "kind": "contains", "value": "{{ case.answers }}", "ignore_case": True}]},
    }
    (arguments.out / "suite.yaml").write_text(json.dumps(suite, indent=1))


if __name__ == "__main__":
    main()
