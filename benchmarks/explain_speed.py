"""Times `redraft explain` on two large runs of a recorded agent: `python -m benchmarks.explain_speed`."""

import argparse
import json
import random
import statistics
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.report_speed import timed
from benchmarks.workload import REDRAFT, scratch_home

_WORDS = [first + second + "o" for first in ("ta", "mi", "ro", "ke", "su", "na") for second in ("ls", "nd", "rk", "st")]
SUITE = {
    "name": "large",
    "cases": "cases.jsonl",
    "mode": "grade",
    "hidden": ["gold"],
    "steps": [{"id": "agent", "kind": "recorded", "field": "messages"}],
    "checks": [
        {"id": "signed", "kind": "contains", "value": "Regards"},
        {"id": "few", "kind": "tool_count", "max": 5, "soft": True},
    ],
    "holdout": {"checks": [{"id": "right", "kind": "contains", "value": "{{ case.gold }}"}]},
}


def case(number: int, draw: random.Random) -> dict[str, Any]:
    """A conversation with up to six calls. It is wrong if `tool0` gave an error, and otherwise one time in ten."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": " ".join(draw.choices(_WORDS, k=20))}]
    is_wrong = draw.random() < 0.1
    for place, tool in enumerate(draw.sample(range(8), draw.randint(1, 6))):
        has_failed = draw.random() < 0.3
        is_wrong |= has_failed and tool == 0
        call = {"id": f"t{place}", "function": {"name": f"tool{tool}", "arguments": json.dumps({"order": number})}}
        result = {"role": "tool", "tool_call_id": f"t{place}", "content": "Error" if has_failed else "fine " * 30}
        messages += [{"role": "assistant", "tool_calls": [call]}, result]
    reply = [*draw.choices(_WORDS, k=40), "" if is_wrong else f"#{number}.", "Regards" * (draw.random() < 0.9)]
    messages.append({"role": "assistant", "content": " ".join(reply)})
    return {"id": f"c{number}", "topic": draw.randrange(12), "gold": f"#{number}.", "messages": messages}


def stored_run(folder: Path, trials: int, seed: int) -> str:
    draw = random.Random(seed)
    (folder / "cases.jsonl").write_text("".join(json.dumps(case(n, draw)) + "\n" for n in range(trials)))
    (folder / "suite.yaml").write_text(json.dumps(SUITE))
    done = subprocess.run([*REDRAFT, "run", str(folder), "--inline", "--json"], capture_output=True, check=True)
    return str(json.loads(done.stdout)["run"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    trials = parser.parse_args().trials
    with scratch_home() as home:
        before, after = (stored_run(home.folder.parent, trials, seed) for seed in (0, 1))
        for flags in ((), ("--baseline", before)):
            clock, cpu = zip(*(timed(home, "explain", after, *flags) for _ in range(3)), strict=True)
            title = "With a baseline" if flags else f"{trials:,} trials"
            print(f"{title}: {statistics.median(clock):.1f} s, CPU {statistics.median(cpu):.1f} s", flush=True)


if __name__ == "__main__":
    main()
