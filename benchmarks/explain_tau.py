"""`explain` on tau-bench's recorded airline agent, against causes that code tallies from the gold actions.

Run it as `python -m benchmarks.explain_tau DATA`, where DATA has `trajectories.jsonl` and `tasks.jsonl`. Redraft gets
each conversation, and its reward as a hidden field. It never gets the gold actions. With `--url`, a model at that
OpenAI-compatible server also names the causes.
"""

import argparse
import json
import random
import subprocess
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sklearn.metrics import adjusted_rand_score

from benchmarks.workload import REDRAFT, scratch_home
from benchmarks.xquad import read_rows

Row = dict[str, Any]

WRITES = (
    "book_reservation",
    "cancel_reservation",
    "send_certificate",
    "update_reservation_baggages",
    "update_reservation_flights",
    "update_reservation_passengers",
)
CHECKS = [
    {"id": "no_repeats", "kind": "tools_not_repeated"},
    {"id": "few_calls", "kind": "tool_count", "max": 12},
    {"id": "looks_up_user", "kind": "tools_required", "tools": ["get_user_details"]},
    {"id": "no_transfer", "kind": "tools_forbidden", "tools": ["transfer_to_human_agents"]},
    {"id": "brief", "kind": "word_count", "max": 600},
]
"""What a user might write without knowing each task's answer. They are soft, so only the reward fails a trial."""
_SHUFFLES = 2000


def writes_made(messages: Sequence[Row]) -> list[tuple[str, Any]]:
    """The calls that changed the airline's database. In these logs a call's result is the next message."""
    return [
        (call["function"]["name"], json.loads(call["function"]["arguments"]))
        for message, following in zip(messages, [*messages[1:], {}], strict=True)
        for call in message.get("tool_calls") or ()
        if call["function"]["name"] in WRITES and not str(following.get("content")).startswith("Error")
    ]


def tallied_cause(messages: Sequence[Row], actions: Sequence[Row]) -> str:
    """Why a trial failed, from its writes against the gold ones."""
    made, gold = writes_made(messages), [(each["name"], each["kwargs"]) for each in actions if each["name"] in WRITES]
    done, wanted = (Counter(name for name, _ in calls) for calls in (made, gold))
    if wanted - done and done - wanted:
        return "one write in place of another"
    if done != wanted:
        return "missing write" if wanted - done else "unwanted write"
    return "right writes, wrong reply" if all(call in made for call in gold) else "wrong arguments"


def write_suite(folder: Path, trajectories: Sequence[Row], url: str | None, model: str) -> Path:
    cases = (
        {
            "id": f"{row['task_id']}-{row['trial']}",
            "task": row["task_id"],
            "reward": row["reward"],
            "messages": row["messages"],
        }
        for row in trajectories
    )
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    (folder / "reward.py").write_text("def solved(subject):\n    return subject.case['reward'] == 1\n")
    reader = {"provider": "openai", "model": model, "base_url": url, "price": {"input": 0, "output": 0}}
    suite = {
        "name": "tau-airline",
        "cases": "cases.jsonl",
        "mode": "grade",
        "hidden": ["reward"],
        "cluster": "task",
        "models": {"reader": reader | {"temperature": 0, "max_tokens": 220, "timeout": 1800}} if url else {},
        "steps": [{"id": "agent", "kind": "recorded", "field": "messages"}],
        "checks": [check | {"turns": "all", "soft": True} for check in CHECKS],
        "holdout": {"checks": [{"id": "solved", "kind": "python", "function": "reward:solved"}]},
    }
    (folder / "suite.yaml").write_text(json.dumps(suite, indent=2))
    return folder / "suite.yaml"


def purity(found: Sequence[str], tallied: Sequence[str]) -> float:
    """The share of trials whose tallied cause is the commonest one in their group."""
    groups: dict[str, Counter[str]] = {}
    for group, cause in zip(found, tallied, strict=True):
        groups.setdefault(group, Counter())[cause] += 1
    return sum(max(counts.values()) for counts in groups.values()) / len(found)


def report(explanation: Row, tally: Mapping[str, str]) -> None:
    group_of = {}
    for group in (*explanation["causes"], explanation["unexplained"], explanation["unread"]):
        cases = [trial["case"] for trial in group["trials"] if trial["case"] not in group_of]
        group_of |= dict.fromkeys(cases, group["name"])
        if cases:
            print(f"  {len(cases):3} {group['name']}: {dict(Counter(tally[case] for case in cases).most_common())}")
    found, tallied = [group_of[case] for case in tally], list(tally.values())
    shuffler = random.Random(0)
    by_chance = sum(purity(shuffler.sample(found, len(found)), tallied) for _ in range(_SHUFFLES)) / _SHUFFLES
    print(
        f"  Adjusted Rand index {adjusted_rand_score(tallied, found):.3f}. Purity {purity(found, tallied):.1%}, "
        f"against {purity([''] * len(found), tallied):.1%} for one group and {by_chance:.1%} for these shuffled."
    )
    for each in explanation["not_causes"]:
        print(
            f"  Not a cause: {each['name']}, in {each['bad']['value']:.0%} of bad, {each['good']['value']:.0%} of good"
        )
    for each in explanation["proposals"]:
        caught, stopped = (f"{each[key]['k']} of {each[key]['n']}" for key in ("caught", "stopped"))
        print(f"  Proposed: {each['name']}. It catches {caught} wrong, and stops {stopped} right: {each['verdict']}")
    for warning in explanation["warnings"]:
        print(f"  {warning}")


def redraft(*words: object) -> Row:
    started = time.monotonic()
    done = subprocess.run([*REDRAFT, *map(str, words), "--inline", "--json"], stdout=subprocess.PIPE, check=False)
    if not done.stdout:
        raise SystemExit(done.returncode)
    return dict(json.loads(done.stdout), seconds=time.monotonic() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--url", help="the address of a server with the model")
    parser.add_argument("--model", default="local", help="the server's name for the model")
    parser.add_argument("--budget-tokens", type=int, default=100_000)
    parser.add_argument("--transcript-size", type=int, default=1000)
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--output", type=Path, help="a file for the model's explanation, as JSON")
    arguments = parser.parse_args()
    trajectories = read_rows(arguments.data / "trajectories.jsonl")
    gold = {task["task_id"]: task["actions"] for task in read_rows(arguments.data / "tasks.jsonl")}
    tally = {
        f"{row['task_id']}-{row['trial']}": tallied_cause(row["messages"], gold[row["task_id"]])
        for row in trajectories
        if row["reward"] != 1
    }
    print(f"Tallied from the gold actions: {dict(Counter(tally.values()).most_common())}")
    with scratch_home() as home:
        run = redraft("run", write_suite(home.folder.parent, trajectories, arguments.url, arguments.model))["run"]
        explanation = redraft("explain", run)
        print(f"With no model, in {explanation['seconds']:.1f} s:")
        report(explanation, tally)
        if arguments.url:
            flags = (
                f"--{key.replace('_', '-')}={vars(arguments)[key]}"
                for key in ("budget_tokens", "transcript_size", "concurrency")
            )
            explanation = redraft("explain", run, "--model", "reader", *flags)
            if arguments.output:
                arguments.output.write_text(json.dumps(explanation, indent=2))
            print(f"With {arguments.model}, in {explanation['seconds']:.0f} s and {explanation['tokens']:,} tokens:")
            report(explanation, tally)


if __name__ == "__main__":
    main()
