"""What `Loop` and `guard` add to a request, beside Instructor: `uv run python -m benchmarks.inline`."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import peers
from benchmarks.workload import counted_by, scratch_home, stand_in
from redraft.ledger.client import HomeClient
from redraft.ledger.home import Address

CALLERS = Path(__file__).with_name("inline_callers.py")
INSTRUCTOR = ("instructor==1.18.0", "openai[aiohttp]==3.76.1")
# Each way's title, and the way that does the same work with nothing round it.
WAYS = {
    "http": ("aiohttp alone", None),
    "loop": ("Loop, with a model step", "http"),
    "sdk": ("The OpenAI SDK alone", None),
    "guard": ("guard round the SDK", "sdk"),
    "metered": ("guard round the metered SDK", "sdk"),
    "instructor": ("Instructor round the SDK", "sdk"),
}


class Cost(NamedTuple):
    """Milliseconds for one request."""

    cpu: float
    server_cpu: float
    median: float
    p99: float


def measured(python: object, way: str, url: str, server: psutil.Process, load: argparse.Namespace) -> Cost:
    command = [python, CALLERS, way, f"{url}/v1", load.at_once, load.reply_seconds, load.rounds]
    requests, seen = load.at_once * (load.rounds + 1), counted_by(url)["requests"]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert run.stdout
        run.stdout.readline()
        before = sum(server.cpu_times()[:2])
        printed = run.stdout.readline()
        server_cpu = sum(server.cpu_times()[:2]) - before
        errors = run.communicate()[1]
    assert printed and counted_by(url)["requests"] - seen == requests + 1, errors
    if way in ("loop", "guard", "metered"):
        with HomeClient() as client:
            query = "SELECT count(*) AS n FROM trials JOIN runs ON id = run WHERE suite = $way AND outcome = 'accepted'"
            assert client.rows(query, {"way": way}) == [{"n": requests + 1}], errors
    else:
        server_cpu = 0
    figures = json.loads(printed)
    return Cost(
        *(1000 * each for each in (figures["cpu"] / requests, server_cpu / requests, figures["median"], figures["p99"]))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--at-once", type=int, default=200)
    parser.add_argument("--reply-seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=2, help="timed requests from each caller")
    parser.add_argument("--environment", type=Path, help="a folder in which to keep Instructor between runs")
    load = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with scratch_home() as home, stand_in(load.reply_seconds, "--steady") as url:
        environment = load.environment or home.folder.parent / "peers"
        peer = peers.installed(environment, INSTRUCTOR) if "instructor" in load.only else None
        with HomeClient() as client:
            client.connect()
        server, costs = Address.read(home.server_file).process.find(), {}
        print(f"{load.at_once} at once, with replies after {load.reply_seconds:g} s. In ms for each request:")
        for way in (way for way in WAYS if way in load.only or any(WAYS[each][1] == way for each in load.only)):
            title, base = WAYS[way]
            cost = costs[way] = measured(peer if way == "instructor" else sys.executable, way, url, server, load)
            if base is None:
                print(f"  {title}: CPU {cost.cpu:.2f}; latency {cost.median:.1f}, and {cost.p99:.1f} at p99")
                continue
            added = Cost(*(mine - theirs for mine, theirs in zip(cost, costs[base], strict=True)))
            print(
                f"  {title} adds: CPU {added.cpu + added.server_cpu:.2f} ({added.server_cpu:.2f} of it the home "
                f"server's); latency {added.median:.1f}, and {added.p99:.1f} at p99"
            )


if __name__ == "__main__":
    main()
