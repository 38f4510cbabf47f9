"""Writes the two suites of the published study. `--skip` gives other cases, for tuning.

uv run python -m benchmarks.study_suites DATA OUT --url http://127.0.0.1:8080/v1
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from benchmarks.xquad import model_at, sample, sentences, write_rows


def answers(data: Path, folder: Path, skip: int) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    # Sentences keep prompts short enough for a CPU, and make a miss by the search common.
    write_rows(folder / "corpus.jsonl", sentences(data / "xquad_en/corpus.jsonl"))
    shutil.copy(Path(__file__).with_name("term_coverage.py"), folder)
    prompt = "{{ passages | map(attribute='text') | join(' ') }}\n\nQuestion: {{ case.question }}"
    covered = {"kind": "python", "function": "term_coverage:covers_question", "failure": "unsupported_claim"}
    return sample(data / "xquad_en/questions.jsonl", 300, skip), {
        "hidden": ["answers", "answer_starts", "gold_ids"],
        "steps": [
            {"id": "passages", "kind": "search", "corpus": "corpus.jsonl", "query": "{{ case.question }}", "top_k": 1},
            {"id": "reply", "kind": "model", "model": "small", "system": "Answer briefly.", "prompt": prompt},
        ],
        "checks": [
            {"id": "covered", **covered},
            {"id": "figures", "kind": "numbers_grounded", "sources": ["passages", "case.question"]},
        ],
        "holdout": {"checks": [{"id": "gold", "kind": "contains", "value": "{{ case.answers }}", "ignore_case": True}]},
    }


def code(data: Path, _: Path, skip: int) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    cases = [
        {"id": row["task_id"], "task": row["prompt"], "imports": row["test_imports"]}
        | {"test": row["test_list"][0], "all_tests": row["test_list"]}
        for row in sample(data / "mbpp_sanitized/problems.jsonl", 100, skip)
    ]
    tests = {"kind": "unit_tests", "setup": "{{ case.imports }}", "timeout": 10}
    system = "Reply with one short Python function, without comments or explanation."
    prompt = "{{ case.task }}\nIt must pass: {{ case.test }}"
    return cases, {
        "hidden": ["all_tests"],
        "steps": [{"id": "code", "kind": "model", "model": "small", "system": system, "prompt": prompt}],
        "checks": [{"id": "test", "tests": "{{ case.test }}", "scope": "step", **tests}],
        "holdout": {"checks": [{"id": "all_tests", "tests": "{{ case.all_tests }}", **tests}]},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds xquad_en and mbpp_sanitized")
    parser.add_argument("out", type=Path)
    parser.add_argument("--url", help="a server with the model, in place of the embedded one")
    parser.add_argument("--skip", type=int, default=0)
    arguments = parser.parse_args()
    for name, build, max_tokens in (("xquad", answers, 32), ("mbpp", code, 128)):
        (folder := arguments.out / name).mkdir(parents=True, exist_ok=True)
        cases, suite = build(arguments.data, folder, arguments.skip)
        model = model_at(arguments.url, "openai", max_tokens=max_tokens, temperature=0.7)
        suite |= {"name": name, "cases": "cases.jsonl", "models": {"small": model}, "stop": {"rounds": 2}}
        write_rows(folder / "cases.jsonl", cases)
        (folder / "suite.yaml").write_text(json.dumps(suite, indent=1))


if __name__ == "__main__":
    main()
