"""Kills a run or one of its servers at a random moment, resumes, and compares the ledger with the provider.

uv run python -m benchmarks.kills [--kills 100]
"""

import argparse
import json
import random
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.workload import REDRAFT, counted_by, scratch_home, stand_in, write_suite
from redraft.ledger.home import Address, Home

CASES, IN_FLIGHT = 600, 16
KILLS_PER_RUN = 10
VICTIMS = {"run": 5, "home server": 4, "Prefect server": 1}


def start(*words: object) -> "subprocess.Popen[str]":
    command = [*REDRAFT, *map(str, words), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def kill(victim: str, run: "subprocess.Popen[str]", home: Home) -> bool:
    if victim == "run":
        run.kill()
        run.communicate()
        return True
    address = Address.read(home.server_file if victim == "home server" else home.prefect_file)
    process = address.process.find() if address else None
    if process:
        process.kill()
    return process is not None


def survive(home: Home, folder: Path, chance: random.Random, kills: int) -> tuple[Counter[str], dict[str, Any]]:
    """One run, from its start to its end, through up to `kills` kills."""
    killed: Counter[str] = Counter()
    with stand_in(0.05) as url:
        run = start("run", write_suite(folder, url, CASES, repair_every=5), "--concurrency", IN_FLIGHT)
        while True:
            # Each kill waits for new requests, so that it hits a run at work, and then for a random moment.
            seen = counted_by(url)["requests"]
            while killed.total() < kills and run.poll() is None and counted_by(url)["requests"] == seen:
                time.sleep(0.02)
            time.sleep(chance.uniform(0, 0.5))
            if killed.total() < kills and run.poll() is None:
                (victim,) = chance.choices(list(VICTIMS), list(VICTIMS.values()))
                killed[victim] += kill(victim, run, home)
                run = start("resume", "last") if victim == "run" else run
            elif (out := run.communicate()[0]) and (summary := json.loads(out))["status"] == "finished":
                break
            else:
                run = start("resume", "last")
        return killed, {**summary, "provider": counted_by(url)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    wanted, chance = parser.parse_args().kills, random.Random(0)
    killed: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    with scratch_home() as home:
        while killed.total() < wanted:
            these, summary = survive(home, home.folder.parent, chance, min(KILLS_PER_RUN, wanted - killed.total()))
            spend, provider = summary["spend"], summary["provider"]
            billed = (provider["input_tokens"] + 4 * provider["output_tokens"]) / 1e6
            needed = CASES * 2 + CASES // 5
            assert summary["outcomes"]["accepted"] == CASES, summary
            assert spend["calls"] - spend["uncertain_calls"] == needed, summary
            assert provider["requests"] - needed <= spend["uncertain_calls"] <= IN_FLIGHT * these.total(), summary
            assert spend["usd"] - spend["uncertain_usd"] - 1e-9 <= billed <= spend["usd"] + 1e-9, summary
            assert spend["held_usd"] == 0, summary
            killed += these
            totals.update(
                runs=1, needed=needed, sent_again=provider["requests"] - needed, uncertain=spend["uncertain_calls"]
            )
            print(dict(killed), dict(totals), flush=True)


if __name__ == "__main__":
    main()
