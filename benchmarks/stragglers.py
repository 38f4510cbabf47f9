"""One call in a hundred takes thirty times as long: `uv run python -m benchmarks.stragglers`.

Beside Redraft, a bare client takes each trial through the same calls by itself, with no ledger and no Prefect.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import time
from pathlib import Path

import aiohttp

from benchmarks.workload import REDRAFT, scratch_home, stand_in, write_suite

WORKLOADS = [(400, 64, 0.5), (1500, 64, 0.5), (2000, 500, 2.0)]
REPAIRED = 0.3


def redraft_seconds(suite: Path, cases: int, in_flight: int) -> float:
    command = [*REDRAFT, "run", str(suite), "--concurrency", str(in_flight), "--json"]
    began = time.perf_counter()
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert summary["outcomes"]["accepted"] == cases, summary
    return time.perf_counter() - began


async def bare_seconds(url: str, cases: Path, in_flight: int) -> float:
    slots = asyncio.Semaphore(in_flight)

    async def ask(model: str, prompt: str) -> str:
        body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
        async with slots, session.post(f"{url}/v1/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    async def trial(question: str) -> None:
        if "42" not in await ask("writer", question):
            await ask("writer", f"{question} It had these problems.")
        await ask("grader", question)

    questions = [json.loads(line)["question"] for line in cases.read_text().splitlines()]  # noqa: ASYNC240
    began = time.perf_counter()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*map(trial, questions))
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="each with its own seed for the replies' times")
    parser.add_argument("--only", type=int, nargs="+", default=[cases for cases, _, _ in WORKLOADS])
    arguments = parser.parse_args()
    with scratch_home() as home:
        folder = home.folder.parent
        with stand_in(0) as url:  # starts the servers
            redraft_seconds(write_suite(folder, url, 1), 1, 1)
        for cases, in_flight, usual in (each for each in WORKLOADS if each[0] in arguments.only):
            ours, bare = [], []
            for seed in range(arguments.repeats):
                with stand_in(usual, "--stragglers", f"--seed={seed}") as url:
                    suite = write_suite(folder, url, cases, 1 / REPAIRED)
                    # It only waits, so it can share the machine.
                    loop = asyncio.new_event_loop()
                    timed = loop.run_in_executor(None, redraft_seconds, suite, cases, in_flight)
                    bare.append(loop.run_until_complete(bare_seconds(url, folder / "cases.jsonl", in_flight)))
                    ours.append(loop.run_until_complete(timed))
            print(f"{cases:,} cases, {in_flight} in flight, {usual:g} s:")
            for name, times in (("Redraft", ours), ("bare client", bare)):
                each = ", ".join(f"{seconds:.1f}" for seconds in times)
                print(f"  {name}: {statistics.median(times):.1f} s ({each})", flush=True)


if __name__ == "__main__":
    main()
