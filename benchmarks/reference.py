"""Times the reference workload as a whole process: `uv run python -m benchmarks.reference`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.workload import REDRAFT, counted_by, scratch_home, stand_in, write_suite
from redraft.ledger.home import Address

IN_FLIGHT = 64


def timed_run(folder: Path, cases: int, median_seconds: float, repair_every: int = 0) -> tuple[float, float, float]:
    """Seconds, peak megabytes, and the floor: all reply time divided among the slots."""
    with stand_in(median_seconds) as url:
        suite = write_suite(folder, url, cases, repair_every)
        began = time.perf_counter()
        command = [*REDRAFT, "run", str(suite), "--concurrency", str(IN_FLIGHT), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdout
            summary = json.load(run.stdout)
            peak = os.wait4(run.pid, 0)[2].ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        seconds, count = time.perf_counter() - began, counted_by(url)
    assert summary["outcomes"]["accepted"] == cases, summary
    assert summary["spend"]["calls"] == count["requests"], (summary, count)
    return seconds, peak, count["reply_seconds"] / IN_FLIGHT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--repair-every", type=int, default=0, help="make every Nth case need a repair")
    arguments = parser.parse_args()
    with scratch_home() as home:
        folder = home.folder.parent
        print(f"first run, one case, nothing up: {timed_run(folder, 1, 0)[0]:.1f} s", flush=True)
        workloads = (
            ("one case", 1, 0),
            ("instant replies", arguments.cases, 0),
            ("slow replies", arguments.cases, 0.5),
        )
        for name, cases, median in workloads:
            runs = [timed_run(folder, cases, median, arguments.repair_every) for _ in range(arguments.repeats)]
            seconds, peaks, floors = zip(*runs, strict=True)
            spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
            print(
                f"{name}: {statistics.median(seconds):.1f} s ({spread}), {max(peaks):.0f} MB, floor {floors[0]:.1f} s",
                flush=True,
            )
        for name, path in (("home server", home.server_file), ("Prefect server", home.prefect_file)):
            if (address := Address.read(path)) and (process := address.process.find()):
                print(f"{name}: {process.memory_info().rss / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
